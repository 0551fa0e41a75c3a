/* Files that stay ordinary files, with their models beside them as NAME.tensors. */
#include "config.h"

#include <stdio.h>

#include "catalog/scan.h"

static int add_beside(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	char name[NAME_MAX + sizeof(TFS_BESIDE_SUFFIX)];
	struct tfs_entry *entry;
	int rc;

	snprintf(name, sizeof(name), "%s" TFS_BESIDE_SUFFIX, item->name);
	/* Zeros may stand for bytes that have not arrived. The root of a mount needs no name. */
	if (tfs_unfinished_suffix(tfs_text_of(item->name)) ||
	    (strlen(name) > NAME_MAX && !scan->request->focus)) {
		item->probed.format = NULL;
		return 0;
	}
	rc = tfs_entry_add(scan, name, TFS_ENTRY_MODEL, &entry, ctx);
	if (rc)
		return rc;
	entry->is_beside = item->stays = true;
	return tfs_entry_add_item(scan, entry, item, TFS_ROLE_TENSORS, ctx);
}

int tfs_group_beside(struct tfs_scan *scan, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < scan->item_count; i++) {
		struct tfs_item *item = &scan->items[i];

		if (tfs_item_is_free_file(item) && item->probed.format &&
		    item->probed.format->shown_beside)
			rc = add_beside(scan, item, ctx);
	}
	return rc;
}
