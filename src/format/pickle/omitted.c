#include "config.h"

#include "format/pickle/omitted.h"

#include <stdio.h>

void tfs_omitted_add(struct tfs_omitted *list, struct tfs_text name, struct tfs_text class)
{
	if (list->count < TFS_OMITTED_NAMES)
		snprintf(list->names[list->count], sizeof(list->names[0]),
			 class.len ? "%.*s (%.*s)" : "%.*s%.*s", TFS_QUOTE(name), TFS_QUOTE(class));
	list->count++;
}

int tfs_omitted_warn(const struct tfs_omitted *list, const char *what, struct tfs_model *model,
		     struct tfs_ctx *ctx)
{
	struct tfs_buf names = {0};
	int rc;

	for (size_t i = 0; i < tfs_min(list->count, TFS_OMITTED_NAMES); i++)
		tfs_buf_printf(&names, "%s%s", i ? ", " : "", list->names[i]);
	if (list->count > TFS_OMITTED_NAMES)
		tfs_buf_printf(&names, " and %zu more", list->count - TFS_OMITTED_NAMES);
	rc = tfs_buf_check(&names, ctx);
	if (!rc && list->count)
		rc = tfs_model_warn(model, ctx, "%s are left out: %s", what, tfs_buf_text(&names));
	tfs_buf_free(&names);
	return rc;
}
