/* The files that the ranks of a training job write, in which no file holds a whole tensor. */
#include "config.h"

#include <stdio.h>

#include "base/limits.h"
#include "catalog/scan.h"
#include "format/dcp/names.h"
#include "format/identify.h"

static struct tfs_text plain_name(const struct tfs_item *item)
{
	return tfs_without_compression(tfs_text_of(item->name));
}

static bool is_data_name(struct tfs_text name)
{
	return tfs_text_ends(name, TFS_DCP_DATA_EXTENSION) && !tfs_is_sidecar(name);
}

/* Whether the file is here a second time, uncompressed or under another compression. */
static bool is_copy(const struct tfs_scan *scan, const struct tfs_item *item)
{
	struct tfs_text plain = plain_name(item);
	char name[NAME_MAX + 1];

	snprintf(name, sizeof(name), "%.*s", (int)plain.len, plain.data);
	return tfs_scan_find_file(scan, name) != item;
}

static int check_file_count(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_ctx *ctx)
{
	if (entry->file_count <= TFS_MAX_SHARDS)
		return 0;
	tfs_fail_too_many(ctx, "shards", TFS_MAX_SHARDS);
	entry->files = NULL;
	entry->file_count = 0;
	return tfs_entry_report(scan, entry, entry->name, ctx);
}

/* Other programs write a .metadata too, so that alone makes a checkpoint only by its content. */
static int find_checkpoint(struct tfs_scan *scan, bool *found, struct tfs_ctx *ctx)
{
	int rc = 0;

	*found = false;
	for (size_t i = 0; !*found && i < scan->item_count; i++)
		*found = tfs_item_is_free_file(&scan->items[i]) &&
			 tfs_dcp_is_rank_data(plain_name(&scan->items[i]));
	for (size_t i = 0; !rc && !*found && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (!tfs_item_is_free_file(item) || !tfs_dcp_is_metadata(plain_name(item)))
			continue;
		rc = tfs_probe_item(scan, item, ctx);
		*found = item->probed.format == &tfs_dcp;
		tfs_probe_result_free(&item->probed);
	}
	return rc;
}

static int add_to_checkpoint(struct tfs_scan *scan, struct tfs_entry *entry, struct tfs_item *item,
			     struct tfs_ctx *ctx)
{
	if (is_data_name(plain_name(item))) {
		entry->is_beside = false;
		return tfs_entry_add_item(scan, entry, item,
					  is_copy(scan, item) ? TFS_ROLE_COPY : TFS_ROLE_DATA, ctx);
	}
	if (!tfs_dcp_is_metadata(plain_name(item)))
		return 0;
	item->stays = true;
	return tfs_entry_add_item(scan, entry, item,
				  is_copy(scan, item) ? TFS_ROLE_COPY : TFS_ROLE_OTHER, ctx);
}

int tfs_group_checkpoint(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	struct tfs_entry *entry;
	bool found;
	int rc = find_checkpoint(scan, &found, ctx);

	if (!rc && found)
		rc = tfs_entry_add(scan, TFS_CHECKPOINT_NAME, TFS_ENTRY_MODEL, &entry, ctx);
	if (rc || !found)
		return rc;
	entry->format = &tfs_dcp;
	entry->is_beside = true; /* until it has a data file */
	for (size_t i = 0; !rc && i < scan->item_count; i++)
		if (tfs_item_is_free_file(&scan->items[i]))
			rc = add_to_checkpoint(scan, entry, &scan->items[i], ctx);
	return rc ? rc : check_file_count(scan, entry, ctx);
}

/* A damaged file belongs to the set by its name alone. Another number of parts is another save. */
static int add_slices(struct tfs_scan *scan, const struct tfs_item *first, struct tfs_ctx *ctx)
{
	struct tfs_slice_name wanted, parsed;
	struct tfs_entry *entry;
	char name[NAME_MAX + 1];
	int rc;

	if (!tfs_dcp_parse_slice_name(plain_name(first), &wanted))
		return 0;
	snprintf(name, sizeof(name), TFS_SLICES_NAME "%s", first->name + plain_name(first).len);
	rc = tfs_entry_add(scan, name, TFS_ENTRY_MODEL, &entry, ctx);
	if (rc)
		return rc;
	entry->format = &tfs_safetensors_slices;
	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (tfs_item_is_free_file(item) &&
		    tfs_dcp_parse_slice_name(plain_name(item), &parsed) &&
		    parsed.parts == wanted.parts)
			rc = tfs_entry_add_item(
				scan, entry, item,
				is_copy(scan, item) ? TFS_ROLE_COPY : TFS_ROLE_OTHER, ctx);
	}
	return rc ? rc : check_file_count(scan, entry, ctx);
}

int tfs_group_slices(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++)
		if (tfs_item_is_free_file(&scan->items[i]) &&
		    scan->items[i].probed.format == &tfs_safetensors_slices)
			rc = add_slices(scan, &scan->items[i], ctx);
	return rc;
}
