#include "config.h"

#include <stdio.h>

#include "base/math.h"
#include "base/text.h"
#include "hub/hubs.h"

static const struct tfs_hub *const hubs[] = {&tfs_hugging_face, &tfs_ollama};

static const struct tfs_hub *hub_of(const char *name)
{
	for (size_t i = 0; i < TFS_COUNT(hubs); i++)
		if (tfs_text_starts(tfs_text_of(name), hubs[i]->prefix) &&
		    strncmp(name + strlen(hubs[i]->prefix), "//", 2) != 0)
			return hubs[i];
	return NULL;
}

bool tfs_hub_is_name(const char *source)
{
	return hub_of(source) != NULL;
}

int tfs_hub_resolve(const char *name, char path[PATH_MAX], struct tfs_ctx *ctx)
{
	const struct tfs_hub *hub = hub_of(name);
	struct tfs_buf found = {0};
	int rc = hub ? hub->find(name + strlen(hub->prefix), &found, ctx)
		     : tfs_fail_usage(ctx, "not an hf: or ollama: name");

	if (found.failed)
		rc = tfs_no_memory(ctx);
	if (!rc && snprintf(path, PATH_MAX, "%s", tfs_buf_text(&found)) >= PATH_MAX)
		rc = tfs_fail_usage(ctx, "the name is longer than any path");
	if (rc)
		tfs_error_set_file(ctx, name);
	tfs_buf_free(&found);
	return rc;
}

bool tfs_hub_name_of(const char *path, struct tfs_buf *name)
{
	size_t before = name->len;

	for (size_t i = 0; i < TFS_COUNT(hubs); i++) {
		tfs_buf_puts(name, hubs[i]->prefix);
		if (hubs[i]->name_of(path, name))
			return true;
		tfs_buf_truncate(name, before);
	}
	return false;
}

static void add_names(const struct tfs_buf *paths, const char *prefix, struct tfs_buf *names)
{
	for (size_t at = 0; at < paths->len; at += strlen(paths->data + at) + 1) {
		size_t before = names->len;

		if (tfs_hub_name_of(paths->data + at, names) && !names->failed &&
		    tfs_text_starts(tfs_text_of(names->data + before), prefix))
			tfs_buf_putc(names, '\0');
		else
			tfs_buf_truncate(names, before);
	}
}

void tfs_hub_list_names(const char *prefix, struct tfs_buf *names)
{
	for (size_t i = 0; i < TFS_COUNT(hubs); i++) {
		size_t shared = tfs_min(strlen(prefix), strlen(hubs[i]->prefix));
		struct tfs_buf paths = {0};

		if (strncmp(prefix, hubs[i]->prefix, shared) == 0)
			hubs[i]->list(prefix + shared, &paths);
		add_names(&paths, prefix, names);
		names->failed |= paths.failed;
		tfs_buf_free(&paths);
	}
}
