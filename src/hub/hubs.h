/* Each hub's part of names.h. The names that these take lack their prefix. */
#ifndef TFS_HUB_HUBS_H
#define TFS_HUB_HUBS_H

#include <glob.h>

#include "hub/names.h"

struct tfs_hub {
	const char *prefix;

	/* Appends the path, which on failure is where it was looked for. */
	int (*find)(const char *name, struct tfs_buf *path, struct tfs_ctx *ctx);

	/* May have appended part of a name if it returns false. */
	bool (*name_of)(const char *path, struct tfs_buf *name);

	/* Appends paths among which are those whose names start so, with a NUL after each. */
	void (*list)(const char *start, struct tfs_buf *paths);
};

extern const struct tfs_hub tfs_hugging_face, tfs_ollama;

/* Appends, with a NUL after each, the paths under `folder` that match the pattern. */
void tfs_hub_glob(const char *folder, const char *pattern, int flags, struct tfs_buf *paths);

/* Appends the path with a leading ~ or ~USER expanded. */
void tfs_expand_home(const char *path, struct tfs_buf *out);

#endif
