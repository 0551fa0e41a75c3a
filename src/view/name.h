/* A true name as a path: the same on every mount, and never the same for two names. */
#ifndef TFS_VIEW_NAME_H
#define TFS_VIEW_NAME_H

#include "base/text.h"

#define TFS_COMPONENT_BYTES 240

struct tfs_component {
	char text[TFS_COMPONENT_BYTES + sizeof("2E")];
	size_t len;
};

/* Escapes what lies between two slashes. */
void tfs_escape_component(struct tfs_text raw, bool is_directory, struct tfs_component *escaped);

/* In a view with this suffix, a directory whose name ends in it has that dot escaped too. */
void tfs_escape_suffix(struct tfs_component *directory, const char *suffix);

/* Undoes that. False if the name does not end so. */
bool tfs_unescape_suffix(struct tfs_text name, const char *suffix, struct tfs_component *directory);

/* Appends a whole name, with its slashes and the suffix, which may be empty. */
void tfs_buf_escaped(struct tfs_buf *buf, struct tfs_text name, const char *suffix);

#endif
