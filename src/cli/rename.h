/* The rules of diff --rename. */
#ifndef TFS_CLI_RENAME_H
#define TFS_CLI_RENAME_H

#include <regex.h>

#include "base/text.h"

struct rename {
	regex_t pattern;
	const char *replacement; /* borrowed; \0 to \9 stand for what matched */
};

/* From "REGEX=TEXT". After a success, free the pattern with regfree(). */
int parse_rename(struct rename *rename, const char *rule, struct tfs_ctx *ctx);

/* Appends the name, which ends in a NUL, with its first match replaced. False if there is none. */
bool apply_rename(const struct rename *rename, struct tfs_text name, struct tfs_buf *out);

#endif
