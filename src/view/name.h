/* A true name as a path: the same on every mount, and never the same for two names. */
#ifndef TFS_VIEW_NAME_H
#define TFS_VIEW_NAME_H

#include "base/text.h"

#define TFS_COMPONENT_BYTES 240

struct tfs_component {
	char text[TFS_COMPONENT_BYTES + 1];
	size_t len;
};

/* Escapes what lies between two slashes. */
void tfs_escape_component(struct tfs_text raw, bool is_directory, struct tfs_component *escaped);

/* Appends a whole name, with its slashes and the suffix, which may be empty. */
void tfs_buf_escaped(struct tfs_buf *buf, struct tfs_text name, const char *suffix);

#endif
