/*
 * Sets of shards. Their numbering groups them first, so a shard that the index omits is not lost.
 * Then each index joins the set whose files it names, and adds those that have no number.
 */
#include "config.h"

#include <stdio.h>

#include "catalog/marks.h"
#include "catalog/scan.h"
#include "format/identify.h"

/* The index's name of a shard after `name`, or its first after NULL; NULL after the last. */
static const char *next_name(const struct tfs_item *index, const char *name)
{
	const struct tfs_buf *names = &index->probed.names;
	size_t at = name ? (size_t)(name - names->data) + strlen(name) + 1 : 0;

	return at < names->len ? names->data + at : NULL;
}

/* wget saves a second download of X as X.1. */
static bool is_second_download(const struct tfs_scan *scan, const struct tfs_series *series)
{
	for (size_t i = 0; i < series->count; i++) {
		const char *name = series->files[i].item->name, *dot = strrchr(name, '.');
		char original[NAME_MAX + 1];

		if (!dot || !tfs_text_to_u64(tfs_text_of(dot + 1), &(uint64_t){0}))
			return false;
		snprintf(original, sizeof(original), "%.*s", (int)(dot - name), name);
		if (!tfs_memo_has(scan->request->memo, original))
			return false;
	}
	return true;
}

static int group_series(struct tfs_scan *scan, const struct tfs_series *series, struct tfs_ctx *ctx)
{
	const struct tfs_format *format = NULL;
	struct tfs_entry *entry;
	uint64_t from = series->first.number > 0;
	int rc;

	for (size_t i = 0; !format && i < series->count; i++)
		format = tfs_item_format(series->files[i].item);
	if (!format)
		return 0;
	rc = tfs_entry_add(scan, series->first.whole, TFS_ENTRY_MODEL, &entry, ctx);
	if (!rc)
		entry->format = format;
	for (size_t i = 0; !rc && i < series->count; i++)
		rc = tfs_entry_add_item(scan, entry, series->files[i].item, TFS_ROLE_TENSORS, ctx);
	if (!rc && series->count < series->first.total && is_second_download(scan, series)) {
		tfs_error_set(ctx, EEXIST, "a second download of a shard, not a whole model");
		ctx->error.cure = NULL;
		return tfs_entry_report(scan, entry, series->files[0].item->name, ctx);
	}
	/* A set that counts from 0 may end at its total or one before. */
	return rc ? rc
		  : tfs_series_report_gaps(scan, entry, series, from,
					   series->first.total - 1 + from, ctx);
}

static bool is_reported(const struct tfs_entry *entry, const char *file)
{
	for (const struct tfs_diagnostic *diagnostic = entry->diagnostics; diagnostic;
	     diagnostic = diagnostic->next)
		if (tfs_text_starts(tfs_text_of(diagnostic->file), file))
			return true;
	return false;
}

static bool has_index(const struct tfs_entry *entry)
{
	return entry->last_file && entry->last_file->role != TFS_ROLE_TENSORS;
}

/* A shard in a subfolder is no item of this scan, and still shows in its own folder. */
static int add_distant_shard(struct tfs_scan *scan, struct tfs_entry *entry, const char *name,
			     struct tfs_ctx *ctx)
{
	struct tfs_entry_file listed = {.name = name, .paths = &name, .path_count = 1};
	struct tfs_location location, control;
	int rc = tfs_scan_locate(scan, name, &location, ctx);

	for (const char *const *suffix = tfs_control_suffixes; !rc && *suffix; suffix++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s%s", name, *suffix);
		if (!tfs_scan_locate(scan, path, &control, ctx) &&
		    tfs_is_control_file(&control.info))
			rc = tfs_fail_unfinished(ctx);
	}
	if (rc)
		return tfs_entry_report(scan, entry, name, ctx);
	tfs_entry_count(entry, &location.info);
	return tfs_entry_add_file(scan, entry, &listed, ctx);
}

static int add_shard(struct tfs_scan *scan, struct tfs_entry *entry, const struct tfs_item *index,
		     const char *name, struct tfs_ctx *ctx)
{
	struct tfs_item *item;

	if (tfs_store_check_name(name, ctx))
		return tfs_entry_report(scan, entry, index->name, ctx);
	item = tfs_scan_find_file(scan, name);
	if (item)
		return tfs_scan_owner(scan, item) == entry || item == index
			       ? 0
			       : tfs_entry_add_item(scan, entry, item, TFS_ROLE_TENSORS, ctx);
	if (strchr(name, '/'))
		return add_distant_shard(scan, entry, name, ctx);
	if (!tfs_entry_takes_diagnostics(entry) || is_reported(entry, name))
		return 0;
	return tfs_entry_report_missing(scan, entry, name, ctx);
}

static bool same_but_for_compression(const char *name, const char *plain)
{
	return tfs_text_is(tfs_without_compression(tfs_text_of(name)), plain);
}

/* An index that matches nothing is only stale if its model is whole without it. */
static int find_whole_model(struct tfs_scan *scan, const char *whole, struct tfs_entry **entry,
			    struct tfs_ctx *ctx)
{
	struct tfs_item *single = tfs_scan_find_file(scan, whole);
	int rc;

	for (size_t i = 0; i < scan->listing->entries.count; i++) {
		*entry = &scan->listing->entries.items[i];
		if (!(*entry)->diagnostics && same_but_for_compression((*entry)->name, whole))
			return 0;
	}
	*entry = NULL;
	if (!single || single->entry_plus_one || !tfs_item_format(single))
		return 0;
	rc = tfs_entry_add(scan, single->name, TFS_ENTRY_MODEL, entry, ctx);
	return rc ? rc : tfs_entry_add_item(scan, *entry, single, TFS_ROLE_TENSORS, ctx);
}

static int add_unusable_index(struct tfs_scan *scan, struct tfs_entry *entry,
			      struct tfs_item *index, bool harmless, struct tfs_ctx *ctx)
{
	int rc = tfs_entry_add_item(scan, entry, index, TFS_ROLE_OTHER, ctx);

	if (rc)
		return rc;
	if (index->probed.fault)
		ctx->error = *index->probed.fault;
	else
		tfs_error_set(ctx, TFS_ECORRUPT,
			      "a stale index: none of the shards that it names is here");
	if (!index->probed.fault)
		ctx->error.cure = TFS_CURE_JSON;
	if (harmless && tfs_is_damage(-ctx->error.code))
		ctx->error.cure = NULL;
	return tfs_entry_report(scan, entry, index->name, ctx);
}

struct match {
	struct tfs_entry *set; /* the first that has a file of the index */
	struct tfs_item *first;
	size_t names;
	bool distant; /* some name is not that of a file in this folder */
};

static struct match match_index(const struct tfs_scan *scan, const struct tfs_item *index)
{
	struct match match = {0};

	for (const char *name = NULL; (name = next_name(index, name));) {
		struct tfs_item *item = tfs_scan_find_file(scan, name);

		match.set = match.set ? match.set : tfs_scan_owner(scan, item);
		match.first = match.first ? match.first : item;
		match.distant |= strchr(name, '/') || strcmp(name, "..") == 0;
		match.names++;
	}
	return match;
}

static int group_index(struct tfs_scan *scan, struct tfs_item *index, const char *whole,
		       struct tfs_ctx *ctx)
{
	struct match match = match_index(scan, index);
	struct tfs_entry *entry = match.set;
	int rc = match.first || match.distant ? 0 : find_whole_model(scan, whole, &entry, ctx);

	if (!rc && entry && !match.set)
		return add_unusable_index(scan, entry, index, true, ctx);
	if (!rc && entry && has_index(entry))
		return tfs_entry_add_item(scan, entry, index, TFS_ROLE_OTHER, ctx);
	if (!rc && !entry)
		rc = tfs_entry_add(scan,
				   match.first && match.names == 1 ? match.first->name : whole,
				   TFS_ENTRY_MODEL, &entry, ctx);
	if (!rc && !match.names)
		return add_unusable_index(scan, entry, index, false, ctx);
	for (const char *name = NULL; !rc && (name = next_name(index, name));)
		rc = add_shard(scan, entry, index, name, ctx);
	return rc ? rc : tfs_entry_add_item(scan, entry, index, TFS_ROLE_INDEX, ctx);
}

int tfs_group_shards(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = tfs_for_each_series(scan, TFS_SHARD, group_series, ctx);

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];
		char whole[NAME_MAX + 1];

		if (tfs_item_is_free_file(item) && !item->probed.format &&
		    tfs_parse_index_name(item->name, whole))
			rc = group_index(scan, item, whole, ctx);
	}
	return rc;
}
