/* Entries that show a compressed or split file as the one file that it would be unpacked to. */
#include "config.h"

#include <stdio.h>

#include "catalog/scan.h"
#include "format/identify.h"
#include "hub/blobs.h"

/* False if the name has no compression's suffix, or nothing else. */
static bool drop_suffix(const char *name, char bare[NAME_MAX + 1])
{
	struct tfs_text whole = tfs_text_of(name), stem = tfs_without_compression(whole);
	bool dropped = stem.len && stem.len < whole.len && !tfs_is_only_dots(stem);

	snprintf(bare, NAME_MAX + 1, "%.*s", (int)(dropped ? stem.len : whole.len), name);
	return dropped;
}

/* The file is named by its path, since its faults are listed with those of all other folders. */
static int add_only_file(struct tfs_scan *scan, struct tfs_entry *entry,
			 struct tfs_entry_file listed, struct tfs_ctx *ctx)
{
	const char *directory = scan->request->directory;
	char name[2 * PATH_MAX];

	snprintf(name, sizeof(name), "%s%s%s", directory, directory[0] ? "/" : "", listed.name);
	listed.name = name;
	listed.next = NULL;
	entry->format = &tfs_no_format;
	entry->is_unpacked = true;
	return listed.path_count ? tfs_entry_add_file(scan, entry, &listed, ctx) : 0;
}

int tfs_entry_add_unpacked(struct tfs_scan *scan, struct tfs_item *item, const char *name,
			   struct tfs_ctx *ctx)
{
	struct tfs_entry *entry;
	int rc = tfs_entry_add(scan, name, TFS_ENTRY_FILE, &entry, ctx);

	if (rc)
		return rc;
	tfs_entry_claim(scan, entry, item);
	return add_only_file(scan, entry,
			     (struct tfs_entry_file){.name = item->name,
						     .role = TFS_ROLE_PACKED,
						     .paths = &item->name,
						     .path_count = 1},
			     ctx);
}

/* Adds the model again as this file of it. A set that lacks a part gives no file at all. */
static int add_file_of(struct tfs_scan *scan, struct tfs_entry model, struct tfs_entry_file listed,
		       struct tfs_ctx *ctx)
{
	const struct tfs_item *stored = tfs_scan_find(scan, listed.name);
	char name[NAME_MAX + 1];
	struct tfs_entry *entry;
	int rc;

	/* Only the model's own header can tell that a part is short or the last missing. */
	if (drop_suffix(basename(listed.name), name))
		listed.role = TFS_ROLE_PACKED;
	else
		listed.role = model.is_joined ? TFS_ROLE_TENSORS : TFS_ROLE_OTHER;
	rc = tfs_entry_add(scan, name, TFS_ENTRY_FILE, &entry, ctx);
	if (rc)
		return rc;
	model.name = entry->name;
	model.kind = entry->kind;
	if (!model.is_joined && model.file_count)
		model.diagnostics = NULL;
	model.files = model.last_file = NULL;
	model.file_count = 0;
	model.is_beside = false;
	*entry = model;
	rc = add_only_file(scan, entry, listed, ctx);
	if (!rc && !model.is_joined && stored && !stored->is_dead_link &&
	    strcmp(stored->name, name) != 0)
		rc = tfs_entry_add_stored(scan, stored, ctx);
	return rc;
}

/* The files that only reading the model tells of, such as the external data of ONNX. */
static int find_neighbours(struct tfs_scan *scan, const struct tfs_entry *entry,
			   struct tfs_probe_result *found, struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	struct tfs_model *model;
	int rc;

	if (tfs_memo_recall(request->memo, entry->files->name, true, entry->signature, found))
		return tfs_buf_check(&found->names, ctx);
	rc = tfs_model_load(request->runtime, request->disk, request->directory, entry, &model,
			    ctx);
	if (rc)
		return rc;
	for (size_t i = entry->file_count; i < model->files.count; i++) {
		struct tfs_text name = tfs_text_of(model->files.items[i].shown_name);

		tfs_buf_add(&found->names, name.data, name.len + 1);
	}
	found->key = model->fault_count || found->names.failed ? 0 : entry->signature;
	tfs_model_free(model);
	tfs_memo_keep(request->memo, entry->files->name, true, found);
	return tfs_buf_check(&found->names, ctx);
}

static int add_neighbours(struct tfs_scan *scan, struct tfs_entry model, struct tfs_ctx *ctx)
{
	struct tfs_probe_result found = {0};
	int rc = find_neighbours(scan, &model, &found, ctx);

	for (size_t at = 0; !rc && at < found.names.len; at += strlen(found.names.data + at) + 1) {
		const char *name = found.names.data + at;
		struct tfs_entry_file listed = {.name = name, .paths = &name, .path_count = 1};
		struct tfs_entry with_file = model;
		struct tfs_location location;

		if (strchr(name, '/') || tfs_scan_locate(scan, name, &location, ctx))
			continue;
		tfs_entry_count(&with_file, &location.info);
		rc = add_file_of(scan, with_file, listed, ctx);
	}
	tfs_probe_result_free(&found);
	return rc;
}

int tfs_unpack_models(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_listing *listing = scan->listing;
	size_t count = listing->entries.count;
	int rc = 0;

	for (size_t i = 0; !rc && i < count; i++) {
		struct tfs_entry model = listing->entries.items[i];

		if (!model.files)
			rc = add_file_of(scan, model, (struct tfs_entry_file){.name = model.name},
					 ctx);
		for (const struct tfs_entry_file *file = model.files; !rc && file;
		     file = file->next)
			rc = file->role == TFS_ROLE_CHECKED ? 0
							    : add_file_of(scan, model, *file, ctx);
		if (!rc && model.files && model.format && model.format->shown_beside)
			rc = add_neighbours(scan, model, ctx);
	}
	listing->entries.count -= count;
	if (count)
		memmove(listing->entries.items, listing->entries.items + count,
			listing->entries.count * sizeof(struct tfs_entry));
	return rc;
}

/* Of several files that would unpack to one name, the first in this order has it. */
static bool is_name_taken(const struct tfs_scan *scan, const char *name,
			  const struct tfs_item *item)
{
	const struct tfs_item *first = tfs_scan_find(scan, name);
	char packed[PATH_MAX];

	for (size_t i = 1; !first && tfs_spell_compressed(name, i, packed); i++) {
		first = tfs_scan_find(scan, packed);
		if (first && first->info.kind == TFS_FILE_DIRECTORY)
			first = NULL;
	}
	return first != item;
}

/* Parts whose whole is there too are left as they are. */
static int join_parts(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_listing *listing = scan->listing;
	size_t count, kept = 0;
	char name[NAME_MAX + 1];
	int rc;

	ctx->listing = true;
	rc = tfs_group_parts(scan, ctx);
	ctx->listing = false;
	count = listing->entries.count;
	for (size_t i = 0; i < count; i++) {
		drop_suffix(listing->entries.items[i].name, name);
		if (!is_name_taken(scan, name, NULL)) {
			listing->entries.items[kept++] = listing->entries.items[i];
			continue;
		}
		for (size_t k = 0; k < scan->item_count; k++)
			if (scan->items[k].entry_plus_one == i + 1)
				scan->items[k].entry_plus_one = 0;
	}
	listing->entries.count = kept;
	return rc ? rc : tfs_unpack_models(scan, ctx);
}

int tfs_group_unpacked(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	bool all = scan->request->unpack;
	int rc = all ? join_parts(scan, ctx) : 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];
		char name[NAME_MAX + 1];

		if (tfs_item_is_free_file(item) && !item->is_dead_link &&
		    (all || tfs_is_blob_name(item->name)) && drop_suffix(item->name, name) &&
		    !is_name_taken(scan, name, item))
			rc = tfs_entry_add_unpacked(scan, item, name, ctx);
		if (!rc && item->entry_plus_one && !item->is_dead_link)
			rc = tfs_entry_add_stored(scan, item, ctx);
	}
	return rc;
}
