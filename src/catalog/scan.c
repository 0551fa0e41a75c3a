/* Turns a directory into a listing: stat each name, read what has changed, group, and sort. */
#include "config.h"

#include "catalog/scan.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/marks.h"
#include "format/identify.h"
#include "hub/blobs.h"
#include "hub/manifest.h"

#define MOST_TRIES 4

/* Unpacking one model takes finding its files first. */
static bool finds_models(const struct tfs_scan *scan)
{
	return !scan->request->plain && (!scan->request->unpack || scan->request->focus);
}

static int locate_item(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_scan *scan = arg;
	struct tfs_item *item = &scan->items[index];
	struct tfs_location location;

	item->failure = tfs_scan_locate(scan, item->name, &location, ctx);
	if (!item->failure) {
		item->info = location.info;
		item->is_dead_link = location.compression != NULL;
	}
	return item->failure == -ENOMEM ? -ENOMEM : 0;
}

/* A link to nothing stays if it has a model's name, as a model whose file is missing. */
static void drop_unusable_items(struct tfs_scan *scan)
{
	size_t kept = 0;

	for (size_t i = 0; i < scan->item_count; i++) {
		const struct tfs_item *item = &scan->items[i];

		if (item->info.kind == TFS_FILE_REGULAR || item->info.kind == TFS_FILE_DIRECTORY ||
		    tfs_item_is_unreachable(item) ||
		    (item->failure == -ENOLINK && finds_models(scan) &&
		     (tfs_item_likely_format(item) || tfs_is_place_of_tag(scan, item->name))))
			scan->items[kept++] = *item;
	}
	scan->item_count = kept;
}

/* A control file marks the file whose name it extends. Either may have been compressed since. */
static void mark_unfinished(struct tfs_scan *scan, struct tfs_item *item)
{
	struct tfs_text name = tfs_without_compression(tfs_text_of(item->name));

	item->is_unfinished |= tfs_unfinished_suffix(tfs_text_of(item->name)) > 0;
	for (const char *const *suffix = tfs_control_suffixes; *suffix; suffix++) {
		char marked_name[NAME_MAX + 1];
		struct tfs_item *marked;

		if (!tfs_text_ends(name, *suffix) || !tfs_is_control_file(&item->info))
			continue;
		snprintf(marked_name, sizeof(marked_name), "%.*s",
			 (int)(name.len - strlen(*suffix)), name.data);
		marked = tfs_scan_find_file(scan, marked_name);
		if (marked)
			marked->is_unfinished = true;
	}
}

static bool is_cache(struct tfs_memo *memo)
{
	for (const char *const *mark = tfs_marks_of_cache; *mark; mark++)
		if (tfs_text_ends(tfs_text_of(*mark), "--") ? tfs_memo_has_prefix(memo, *mark)
							    : tfs_memo_has(memo, *mark))
			return true;
	return false;
}

/* These hold second copies of models, or empty files under models' names. */
static bool hides_models(const struct tfs_scan *scan, const char *name)
{
	if (strcmp(name, TFS_BLOBS) == 0)
		return is_cache(scan->request->memo);
	return strcmp(name, ".git") == 0 || strcmp(name, ".no_exist") == 0 ||
	       strcmp(name, ".locks") == 0;
}

static int probe_item(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	/* Files that were skipped are grouped as they were the last time. */
	if (item->failure == -ETIMEDOUT &&
	    tfs_memo_recall(scan->request->memo, item->name, false, 0, &item->probed))
		return tfs_buf_check(&item->probed.names, ctx);
	if (item->entry_plus_one || item->failure ||
	    tfs_text_starts(tfs_text_of(item->name), TFS_OUTPUT_PREFIX))
		return 0;
	return tfs_probe_item(scan, item, ctx);
}

static int add_directory(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	bool plain = scan->request->plain || hides_models(scan, item->name);
	struct tfs_entry *entry;
	char marker[PATH_MAX];
	struct tfs_location location;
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
	if (!tfs_scan_locate(scan, marker, &location, ctx))
		tfs_entry_count(entry, &location.info);
	/* A new chunk changes the directory but not the model, which watches its own files. */
	entry->signature = tfs_access_hash(entry->access, entry->inode);
	return 0;
}

static int add_file(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	const struct tfs_format *format = finds_models(scan) ? tfs_item_format(item) : NULL;
	struct tfs_entry *entry;
	int rc;

	if (!format && item->is_dead_link)
		return tfs_entry_add_unpacked(scan, item, item->name, ctx);
	rc = tfs_entry_add(scan, item->name, format ? TFS_ENTRY_MODEL : TFS_ENTRY_FILE, &entry,
			   ctx);
	if (rc)
		return rc;
	entry->format = format;
	if (format)
		return tfs_entry_add_item(scan, entry, item, TFS_ROLE_TENSORS, ctx);
	tfs_entry_claim(scan, entry, item);
	return 0;
}

/* The file stays an ordinary file, with its model beside it as NAME.tensors. */
static int add_beside(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	char name[NAME_MAX + sizeof(TFS_BESIDE_SUFFIX)];
	struct tfs_entry *entry;
	int rc;

	snprintf(name, sizeof(name), "%s" TFS_BESIDE_SUFFIX, item->name);
	/* The root of a mount needs no name. */
	if (strlen(name) > NAME_MAX && !scan->request->focus) {
		item->probed.format = NULL;
		return 0;
	}
	rc = tfs_entry_add(scan, name, TFS_ENTRY_MODEL, &entry, ctx);
	if (rc)
		return rc;
	entry->format = tfs_item_format(item);
	entry->is_beside = item->stays = true;
	return tfs_entry_add_item(scan, entry, item, TFS_ROLE_TENSORS, ctx);
}

static int group_beside(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];
		const struct tfs_format *format = tfs_item_format(item);

		if (tfs_item_is_free_file(item) && !item->failure && format && format->shown_beside)
			rc = add_beside(scan, item, ctx);
	}
	return rc;
}

static int probe_item_at(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_scan *scan = arg;

	return probe_item(scan, &scan->items[index], ctx);
}

static int by_position(const void *a, const void *b)
{
	return tfs_compare((*(struct tfs_item *const *)a)->info.position,
			   (*(struct tfs_item *const *)b)->info.position);
}

/* A compressed archive is decoded only once if its members are read one by one, in its order. */
static int probe_items(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_item **order;
	bool in_archive = false;
	int rc = 0;

	for (size_t i = 0; i < scan->item_count; i++)
		in_archive |= scan->items[i].info.position > 0;
	if (!in_archive)
		return tfs_pool_for_each(scan->request->runtime->pool, scan->item_count,
					 probe_item_at, scan, ctx);
	order = calloc(scan->item_count, sizeof(struct tfs_item *));
	if (!order)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < scan->item_count; i++)
		order[i] = &scan->items[i];
	qsort(order, scan->item_count, sizeof(struct tfs_item *), by_position);
	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = probe_item(scan, order[i], ctx);
	}
	free(order);
	return rc;
}

/* Byte ranges and the files of ranks are grouped before the probe, which would misread them. */
static int group_models(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	static int (*const steps[])(struct tfs_scan *, struct tfs_ctx *) = {
		tfs_group_parts, tfs_group_checkpoint, probe_items,	    tfs_group_slices,
		group_beside,	 tfs_group_shards,     tfs_group_manifests,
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
	bool keeps_tag = scan->request->whole_tag && item && item->probed.is_manifest;

	if (!entries)
		return;
	while (!item && found < count && strcmp(entries[found].name, scan->request->focus) != 0)
		found++;
	scan->listing->entries.count = found < count && entries[found].kind == TFS_ENTRY_MODEL;
	if (scan->listing->entries.count)
		entries[0] = entries[found];
	for (size_t i = found + 1; keeps_tag && i < count; i++) {
		struct tfs_text name = tfs_text_of(entries[i].name);

		name.len -= tfs_manifest_suffix(name);
		if (entries[i].kind == TFS_ENTRY_MODEL && tfs_text_is(name, item->name))
			entries[scan->listing->entries.count++] = entries[i];
	}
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
		struct tfs_item copy = {.name = item->name, .info = item->info};

		if (item->stays)
			rc = item->is_dead_link
				     ? tfs_entry_add_unpacked(scan, &copy, item->name, ctx)
				     : tfs_entry_add_stored(scan, item, ctx);
		else if (!item->entry_plus_one)
			rc = item->info.kind == TFS_FILE_DIRECTORY ? add_directory(scan, item, ctx)
								   : add_file(scan, item, ctx);
	}
	return rc;
}

/* A file that could not be probed goes by its name alone. With a focus, that is no answer. */
static int report_unprobed(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		const struct tfs_item *item = &scan->items[i];
		struct tfs_entry *entry = tfs_scan_owner(scan, item);

		if (item->lacked_memory)
			rc = tfs_fail(ctx, ENOMEM, "out of memory while looking for a model in it");
		else if (item->probed.is_unreadable && item->probed.fault &&
			 entry->kind == TFS_ENTRY_FILE && !entry->is_unpacked)
			rc = tfs_fail_with(ctx, item->probed.fault);
		if (rc && !scan->request->focus)
			rc = tfs_entry_report(scan, entry, item->name, ctx);
	}
	return rc;
}

static int scan_items(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	int rc =
		tfs_pool_for_each(request->runtime->pool, scan->item_count, locate_item, scan, ctx);
	size_t set_count = 0;

	drop_unusable_items(scan);
	for (size_t i = 0; i < scan->item_count; i++)
		mark_unfinished(scan, &scan->items[i]);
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
		rc = report_unprobed(scan, ctx);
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
