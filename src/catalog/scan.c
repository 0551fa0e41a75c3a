/* Turns a directory into a listing: stat each name, read what has changed, group, and sort. */
#include "config.h"

#include "catalog/scan.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/blobs.h"
#include "format/identify.h"

#define MOST_TRIES 4

/* Unpacking one model takes finding its files first. */
static bool finds_models(const struct tfs_scan *scan)
{
	return !scan->request->plain && (!scan->request->unpack || scan->request->focus);
}

static int stat_item(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_scan *scan = arg;
	struct tfs_item *item = &scan->items[index];

	item->path = item->name;
	item->failure = tfs_scan_stat(scan, item->name, &item->info, ctx);
	if (item->failure)
		item->info = (struct tfs_file_info){0};
	return item->failure == -ENOMEM ? -ENOMEM : 0;
}

/* Compressing the blobs of a cache leaves each link to them dangling. */
static int find_packed_targets(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];
		char path[PATH_MAX];
		struct tfs_file_info info;

		if (item->failure != -ENOLINK)
			continue;
		snprintf(path, sizeof(path), "%s", item->name);
		if (tfs_find_packed(scan->request->disk, scan->request->directory, path, &info,
				    ctx))
			continue;
		*item = (struct tfs_item){.name = item->name,
					  .path = tfs_arena_string(&scan->listing->arena, path),
					  .info = info};
		if (!item->path)
			return tfs_no_memory(ctx);
	}
	return 0;
}

/* A link to nothing under a model's name stays, as a model whose file is missing. */
static void drop_unusable_items(struct tfs_scan *scan)
{
	size_t kept = 0;

	for (size_t i = 0; i < scan->item_count; i++) {
		const struct tfs_item *item = &scan->items[i];

		if (item->info.kind == TFS_FILE_REGULAR || item->info.kind == TFS_FILE_DIRECTORY ||
		    tfs_item_is_unreachable(item) ||
		    (item->failure == -ENOLINK && finds_models(scan) &&
		     tfs_format_promised(tfs_text_of(item->name))))
			scan->items[kept++] = *item;
	}
	scan->item_count = kept;
}

/* These hold second copies of models, or empty files under models' names. */
static bool hides_models(const struct tfs_scan *scan, const char *name)
{
	struct tfs_memo *memo = scan->request->memo;

	if (strcmp(name, "blobs") == 0)
		return tfs_memo_has(memo, "manifests") || tfs_memo_has(memo, "snapshots") ||
		       tfs_memo_has(memo, "refs") || tfs_memo_has_prefix(memo, "models--") ||
		       tfs_memo_has_prefix(memo, "datasets--") ||
		       tfs_memo_has_prefix(memo, "spaces--") ||
		       tfs_memo_has_prefix(memo, "kernels--");
	return strcmp(name, ".git") == 0 || strcmp(name, ".no_exist") == 0 ||
	       strcmp(name, ".locks") == 0;
}

static int probe_item(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_scan *scan = arg;
	struct tfs_item *item = &scan->items[index];

	/* Files that were skipped are grouped as they were the last time. */
	if (item->failure == -ETIMEDOUT &&
	    tfs_memo_recall(scan->request->memo, item->name, false, 0, &item->probed))
		return tfs_buf_check(&item->probed.names, ctx);
	return item->entry_plus_one || item->failure ? 0 : tfs_probe_item(scan, item, ctx);
}

static int add_directory(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	bool plain = scan->request->plain || hides_models(scan, item->name);
	struct tfs_entry *entry;
	char marker[PATH_MAX];
	struct tfs_file_info info;
	int rc = tfs_entry_add(scan, item->name, plain ? TFS_ENTRY_PLAIN_FOLDER : TFS_ENTRY_FOLDER,
			       &entry, ctx);

	if (rc)
		return rc;
	tfs_entry_claim(scan, entry, item);
	entry->inode = item->info.id;
	if (plain || !entry->format)
		return 0;
	entry->kind = TFS_ENTRY_MODEL;
	entry->is_directory = true;
	/* Its files are as open as its marker, to those who can both list it and pass it. */
	entry->access = tfs_access_inside(entry->access);
	snprintf(marker, sizeof(marker), "%s/%s", item->name, item->probed.marker);
	if (!tfs_scan_stat(scan, marker, &info, ctx))
		tfs_entry_count(entry, &info);
	/* A new chunk changes the directory but not the model, which watches its own files. */
	entry->signature = tfs_access_hash(entry->access, entry->inode);
	return 0;
}

static int add_file(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	struct tfs_text name = tfs_text_of(item->name);
	size_t unfinished = tfs_unfinished_suffix(name);
	const struct tfs_format *format = item->probed.format;
	struct tfs_entry *entry;
	int rc;

	if (!format && finds_models(scan))
		format = tfs_format_promised((struct tfs_text){name.data, name.len - unfinished});
	if (!format && item->path != item->name)
		return tfs_entry_add_unpacked(scan, item, item->name, ctx);
	rc = tfs_entry_add(scan, item->name, format ? TFS_ENTRY_MODEL : TFS_ENTRY_FILE, &entry,
			   ctx);
	if (rc)
		return rc;
	entry->format = format;
	if (format && !unfinished)
		return tfs_entry_add_item(scan, entry, item, TFS_ROLE_TENSORS, ctx);
	tfs_entry_claim(scan, entry, item);
	if (!format)
		return 0;
	/* A downloader may have made it full size already, with zeros for what has not arrived. */
	tfs_fail_unfinished(ctx);
	return tfs_entry_report(scan, entry, item->name, ctx);
}

static int probe_items(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	return tfs_pool_for_each(scan->request->runtime->pool, scan->item_count, probe_item, scan,
				 ctx);
}

/* Byte ranges and the files of ranks are grouped before the probe, which would misread them. */
static int group_models(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	static int (*const steps[])(struct tfs_scan *, struct tfs_ctx *) = {
		tfs_group_parts,  tfs_group_checkpoint, probe_items,	     tfs_group_slices,
		tfs_group_beside, tfs_group_shards,	tfs_group_manifests,
	};
	int rc = 0;

	ctx->listing = true;
	for (size_t i = 0; !rc && i < TFS_COUNT(steps); i++)
		rc = steps[i](scan, ctx);
	ctx->listing = false;
	return rc;
}

static int entry_by_name(const void *left, const void *right)
{
	const struct tfs_entry *a = left, *b = right;
	int order = strcmp(a->name, b->name);

	if (!order)
		order = tfs_compare(a->is_beside, b->is_beside);
	return order ? order : tfs_compare(a->signature, b->signature);
}

/* A set whose name is taken, by a file or by a set before it, takes that of its first file. */
static int rename_sets(struct tfs_scan *scan, size_t set_count, struct tfs_ctx *ctx)
{
	struct tfs_entry *entries = scan->listing->entries.items;
	struct tfs_hash_table taken = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		const struct tfs_item *item = &scan->items[i], *namesake;
		size_t set = item->entry_plus_one - 1, other;
		struct tfs_hash_search search = {0};
		bool clashes;

		if (set >= set_count || item->stays)
			continue;
		namesake = tfs_scan_find(scan, entries[set].name);
		clashes = namesake && namesake->entry_plus_one != item->entry_plus_one;
		search.hash = tfs_hash(entries[set].name, strlen(entries[set].name), 0);
		other = SIZE_MAX;
		while (other != set && tfs_hash_next(&taken, &search, &other))
			clashes |=
				other != set && strcmp(entries[other].name, entries[set].name) == 0;
		if (clashes)
			entries[set].name = tfs_arena_string(&scan->listing->arena, item->name);
		if (!entries[set].name ||
		    (!clashes && other != set && !tfs_hash_add(&taken, search.hash, set)))
			rc = tfs_no_memory(ctx);
	}
	tfs_hash_free(&taken);
	return rc;
}

static void keep_only_focus(struct tfs_scan *scan)
{
	const struct tfs_item *item = tfs_scan_find(scan, scan->request->focus);
	struct tfs_entry *entries = scan->listing->entries.items;
	size_t count = scan->listing->entries.count, found = item ? item->entry_plus_one - 1 : 0;

	if (!entries)
		return;
	while (!item && found < count && strcmp(entries[found].name, scan->request->focus) != 0)
		found++;
	scan->listing->entries.count = found < count && entries[found].kind == TFS_ENTRY_MODEL &&
				       !entries[found].is_unpacked;
	if (scan->listing->entries.count)
		entries[0] = entries[found];
}

static void sort_entries(struct tfs_listing *listing)
{
	struct tfs_entry *entries = listing->entries.items;
	size_t kept = 0;

	if (!entries)
		return;
	qsort(entries, listing->entries.count, sizeof(*entries), entry_by_name);
	/* TAG.projector and NAME.tensors have no other name to take. */
	for (size_t i = 0; i < listing->entries.count; i++)
		if (!kept || strcmp(entries[kept - 1].name, entries[i].name) != 0)
			entries[kept++] = entries[i];
	listing->entries.count = kept;
}

static int add_free_items(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (item->stays)
			rc = item->path == item->name
				     ? tfs_entry_add_stored(scan, item, ctx)
				     : tfs_entry_add_unpacked(
					       scan,
					       &(struct tfs_item){.name = item->name,
								  .path = item->path,
								  .info = item->info},
					       item->name, ctx);
		else if (!item->entry_plus_one)
			rc = item->info.kind == TFS_FILE_DIRECTORY ? add_directory(scan, item, ctx)
								   : add_file(scan, item, ctx);
	}
	return rc;
}

/* What such a file is shown as goes by its name alone. With a focus, that is no answer. */
static int report_lack_of_memory(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		const struct tfs_item *item = &scan->items[i];

		if (!item->lacked_memory)
			continue;
		rc = tfs_fail(ctx, ENOMEM, "out of memory while looking for a model in it");
		if (!scan->request->focus)
			rc = tfs_entry_report(scan, tfs_scan_owner(scan, item), item->name, ctx);
	}
	return rc;
}

static int scan_items(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	int rc = tfs_pool_for_each(request->runtime->pool, scan->item_count, stat_item, scan, ctx);
	size_t set_count = 0;

	if (!rc)
		rc = find_packed_targets(scan, ctx);
	drop_unusable_items(scan);
	if (!rc && finds_models(scan)) {
		rc = group_models(scan, ctx);
		set_count = scan->listing->entries.count;
	} else if (!rc) {
		rc = tfs_group_unpacked(scan, ctx);
	}
	if (!rc)
		rc = add_free_items(scan, ctx);
	if (!rc)
		rc = rename_sets(scan, set_count, ctx);
	if (!rc)
		rc = report_lack_of_memory(scan, ctx);
	if (!rc && request->focus)
		keep_only_focus(scan);
	if (!rc && request->focus && request->unpack)
		rc = tfs_unpack_models(scan, ctx);
	if (!rc)
		sort_entries(scan->listing);
	return rc;
}

static int scan_names(const struct tfs_scan_request *request, const struct tfs_names *names,
		      struct tfs_listing **listing, struct tfs_ctx *ctx)
{
	struct tfs_scan scan = {.request = request, .listing = calloc(1, sizeof(*scan.listing))};
	int rc;

	if (!scan.listing)
		return tfs_no_memory(ctx);
	scan.listing->refs = 1;
	scan.listing->directory = tfs_arena_string(&scan.listing->arena, request->directory);
	scan.items = calloc(names->list.count + 1, sizeof(*scan.items));
	for (; scan.items && scan.item_count < names->list.count; scan.item_count++)
		scan.items[scan.item_count].name = names->list.items[scan.item_count];
	rc = scan.items && scan.listing->directory ? scan_items(&scan, ctx) : tfs_no_memory(ctx);
	for (size_t i = 0; i < scan.item_count; i++)
		tfs_probe_result_free(&scan.items[i].probed);
	free(scan.items);
	if (rc)
		tfs_listing_put(scan.listing);
	*listing = rc ? NULL : scan.listing;
	return rc;
}

/* An entry that is missing or lacks files may be so only by names that are out of date. */
static bool is_in_doubt(const struct tfs_scan_request *request, const struct tfs_listing *listing)
{
	const struct tfs_entry *entry =
		request->name ? tfs_listing_find(listing, request->name) : listing->entries.items;

	return !listing->entries.count || !entry || entry->diagnostics;
}

/* Scans the names that matter to `wanted`, and again if that shows that others do too. */
static int scan_related(const struct tfs_scan_request *request, const char *wanted,
			struct tfs_listing **listing, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (unsigned tries = 1; !rc; tries++) {
		uint64_t version = tfs_memo_version(request->memo);
		struct tfs_names names = {0};
		bool closed;

		rc = tfs_memo_choose(request->memo, wanted, &names, &closed, ctx);
		if (!rc)
			rc = scan_names(request, &names, listing, ctx);
		tfs_names_free(&names);
		if (!rc)
			(*listing)->is_closed = closed && tries < MOST_TRIES;
		if (!rc && wanted && tries == 1 && is_in_doubt(request, *listing))
			rc = tfs_memo_list(request, TFS_RELIST_IF_OLD, ctx);
		if (!rc &&
		    (!wanted || tries == MOST_TRIES || version == tfs_memo_version(request->memo)))
			return 0;
		tfs_listing_put(*listing);
		*listing = NULL;
	}
	return rc;
}

int tfs_listing_scan(const struct tfs_scan_request *request, struct tfs_listing **listing,
		     struct tfs_ctx *ctx)
{
	const char *wanted = request->focus ? request->focus : request->name;
	char dot[] = ".";
	int rc;

	*listing = NULL;
	if (request->focus && strcmp(request->focus, dot) == 0)
		return scan_names(request, &(struct tfs_names){{(char *[]){dot}, 1, 1}}, listing,
				  ctx);
	rc = tfs_memo_list(request, wanted ? TFS_RELIST_IF_CHANGED : TFS_RELIST_ALWAYS, ctx);
	if (!rc && wanted)
		tfs_memo_check_indexes(request);
	return rc ? rc : scan_related(request, wanted, listing, ctx);
}
