/* Builds the entries of a listing. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/download.h"
#include "catalog/marks.h"
#include "catalog/scan.h"
#include "format/identify.h"

int tfs_scan_locate(const struct tfs_scan *scan, const char *name, struct tfs_location *location,
		    struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	struct tfs_folder folder = tfs_scan_folder(scan);
	struct tfs_storage_call call;
	int rc = tfs_storage_call_begin(request, &call, name, ctx);

	if (rc)
		return rc;
	rc = tfs_locate(&folder, name, location, NULL, ctx);
	tfs_storage_call_end(request->stalls, &call);
	return rc;
}

static int item_by_name(const void *name, const void *item)
{
	return strcmp(name, ((const struct tfs_item *)item)->name);
}

struct tfs_item *tfs_scan_find(const struct tfs_scan *scan, const char *name)
{
	return bsearch(name, scan->items, scan->item_count, sizeof(*scan->items), item_by_name);
}

struct tfs_item *tfs_scan_find_file(const struct tfs_scan *scan, const char *name)
{
	struct tfs_item *item = NULL;
	char spelled[PATH_MAX];

	for (size_t i = 0; !item && tfs_spell_compressed(name, i, spelled); i++)
		item = tfs_scan_find(scan, spelled);
	return item && item->info.kind != TFS_FILE_DIRECTORY ? item : NULL;
}

int tfs_entry_add(struct tfs_scan *scan, const char *name, enum tfs_entry_kind kind,
		  struct tfs_entry **entry, struct tfs_ctx *ctx)
{
	name = tfs_arena_string(&scan->listing->arena, name);
	*entry = name ? TFS_PUSH(&scan->listing->entries) : NULL;
	if (!*entry)
		return tfs_no_memory(ctx);
	(*entry)->name = name;
	(*entry)->kind = kind;
	/* What a link to nothing shows. */
	(*entry)->access =
		(struct tfs_access){.mode = TFS_ALL_READ, .uid = (uid_t)-1, .gid = (gid_t)-1};
	return 0;
}

static struct timespec later(struct timespec a, struct timespec b)
{
	return a.tv_sec > b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec > b.tv_nsec) ? a : b;
}

static void sign(struct tfs_entry *entry, const char *text)
{
	entry->signature = tfs_hash(text, strlen(text), entry->signature);
}

void tfs_entry_count(struct tfs_entry *entry, const struct tfs_file_info *info)
{
	bool first = entry->access.uid == (uid_t)-1;

	if (info->kind == TFS_FILE_NONE)
		return;
	if (first)
		entry->access = info->access;
	tfs_access_narrow(&entry->access, info->access);
	entry->atime = first ? info->atime : later(entry->atime, info->atime);
	entry->mtime = first ? info->mtime : later(entry->mtime, info->mtime);
	entry->ctime = first ? info->ctime : later(entry->ctime, info->ctime);
	entry->position = first ? info->position : tfs_min(entry->position, info->position);
	entry->size += info->size;
	entry->stamp = info->stamp;
	/* A directory on the way to a file can change its access, and not its stamp. */
	entry->signature = tfs_access_hash(
		entry->access, tfs_hash(&info->stamp, sizeof(info->stamp), entry->signature));
}

struct tfs_entry tfs_folder_entry(const struct tfs_file_info *info)
{
	struct tfs_entry entry = {
		.kind = TFS_ENTRY_FOLDER, .access.uid = (uid_t)-1, .inode = info->id};

	tfs_entry_count(&entry, info);
	return entry;
}

void tfs_entry_claim(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *item)
{
	item->entry_plus_one = (size_t)(entry - scan->listing->entries.items) + 1;
	tfs_entry_count(entry, &item->info);
	entry->unreachable |= tfs_item_is_unreachable(item);
	if (!entry->format)
		entry->format = item->probed.format;
}

int tfs_entry_add_file(struct tfs_scan *scan, struct tfs_entry *entry,
		       const struct tfs_entry_file *listed, struct tfs_ctx *ctx)
{
	struct tfs_folder folder = tfs_scan_folder(scan);
	struct tfs_arena *arena = &scan->listing->arena;
	struct tfs_entry_file *copy = tfs_arena_copy(arena, listed, sizeof(*listed));

	if (!copy)
		return tfs_no_memory(ctx);
	if (!scan->knows_depth)
		scan->download_depth = tfs_download_depth(&folder);
	scan->knows_depth = true;
	copy->download_depth = scan->download_depth;
	copy->name = tfs_arena_string(arena, listed->name);
	copy->layer = listed->layer ? tfs_arena_string(arena, listed->layer) : NULL;
	copy->paths = tfs_arena_alloc(arena, listed->path_count * sizeof(char *));
	if (!copy->name || !copy->paths || (listed->layer && !copy->layer))
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < listed->path_count; i++) {
		copy->paths[i] = tfs_arena_string(arena, listed->paths[i]);
		if (!copy->paths[i])
			return tfs_no_memory(ctx);
	}
	*(entry->files ? &entry->last_file->next : &entry->files) = copy;
	entry->last_file = copy;
	entry->file_count++;
	sign(entry, listed->name);
	return 0;
}

int tfs_entry_add_item(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *item,
		       enum tfs_file_role role, struct tfs_ctx *ctx)
{
	struct tfs_entry_file listed = {
		.name = item->name, .role = role, .paths = &item->name, .path_count = 1};

	tfs_entry_claim(scan, entry, item);
	if (!item->is_unfinished)
		return tfs_entry_add_file(scan, entry, &listed, ctx);
	tfs_fail_unfinished(ctx);
	return tfs_entry_report(scan, entry, item->name, ctx);
}

int tfs_entry_add_stored(struct tfs_scan *scan, const struct tfs_item *item, struct tfs_ctx *ctx)
{
	struct tfs_entry *entry;
	int rc = tfs_entry_add(scan, item->name, TFS_ENTRY_FILE, &entry, ctx);

	if (rc)
		return rc;
	tfs_entry_count(entry, &item->info);
	entry->unreachable = tfs_item_is_unreachable(item);
	entry->unlisted = scan->request->unpack;
	return 0;
}

int tfs_entry_report(struct tfs_scan *scan, struct tfs_entry *entry, const char *file,
		     struct tfs_ctx *ctx)
{
	struct tfs_diagnostic diagnostic = {.code = ctx->error.code, .cure = ctx->error.cure},
			      *copy;

	if (!tfs_entry_takes_diagnostics(entry))
		return 0;
	diagnostic.file = tfs_arena_string(&scan->listing->arena, file);
	diagnostic.cause = tfs_arena_string(&scan->listing->arena, ctx->error.cause);
	copy = diagnostic.file && diagnostic.cause
		       ? tfs_arena_copy(&scan->listing->arena, &diagnostic, sizeof(diagnostic))
		       : NULL;
	if (!copy)
		return tfs_no_memory(ctx);
	*(entry->diagnostics ? &entry->last_diagnostic->next : &entry->diagnostics) = copy;
	entry->last_diagnostic = copy;
	entry->diagnostic_count++;
	sign(entry, diagnostic.cause);
	return 0;
}

int tfs_fail_diagnosed(struct tfs_ctx *ctx, const struct tfs_diagnostic *diagnostic,
		       const char *file)
{
	tfs_error_set(ctx, diagnostic->code, "%s", diagnostic->cause);
	tfs_error_set_file(ctx, file);
	return tfs_cure(ctx, -diagnostic->code, diagnostic->cure);
}

int tfs_entry_report_missing(struct tfs_scan *scan, struct tfs_entry *entry, const char *file,
			     struct tfs_ctx *ctx)
{
	tfs_error_set(ctx, ENOENT, "missing");
	return tfs_entry_report(scan, entry, file, ctx);
}

static int entry_named(const void *name, const void *entry)
{
	return strcmp(name, ((const struct tfs_entry *)entry)->name);
}

const struct tfs_entry *tfs_listing_find(const struct tfs_listing *listing, const char *name)
{
	return listing->entries.count
		       ? bsearch(name, listing->entries.items, listing->entries.count,
				 sizeof(struct tfs_entry), entry_named)
		       : NULL;
}

struct tfs_listing *tfs_listing_get(struct tfs_listing *listing)
{
	listing->refs++;
	return listing;
}

void tfs_listing_put(struct tfs_listing *listing)
{
	if (!listing || --listing->refs)
		return;
	free(listing->entries.items);
	tfs_arena_free(&listing->arena);
	free(listing);
}

const struct tfs_format *tfs_item_likely_format(const struct tfs_item *item)
{
	struct tfs_text name = tfs_text_of(item->name);

	name.len -= tfs_unfinished_suffix(name);
	return tfs_format_likely(name);
}

const struct tfs_format *tfs_item_format(const struct tfs_item *item)
{
	if (item->probed.format)
		return item->probed.format;
	return item->is_unfinished || item->failure == -ENOLINK
		       ? tfs_item_likely_format(item)
		       : tfs_format_promised(tfs_text_of(item->name));
}
