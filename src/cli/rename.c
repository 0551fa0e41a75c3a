#include "config.h"

#include "cli/rename.h"

#include <ctype.h>
#include <stdlib.h>

#define GROUPS 10

int parse_rename(struct rename *rename, const char *rule, struct tfs_ctx *ctx)
{
	const char *equals = strrchr(rule, '=');
	char *pattern, cause[128] = "it is not REGEX=TEXT";
	int failure = 1;

	if (equals) {
		pattern = strndup(rule, (size_t)(equals - rule));
		if (!pattern)
			return tfs_no_memory(ctx);
		rename->replacement = equals + 1;
		failure = regcomp(&rename->pattern, pattern, REG_EXTENDED);
		if (failure)
			regerror(failure, &rename->pattern, cause, sizeof(cause));
		free(pattern);
	}
	return failure ? tfs_fail_usage(ctx, "--rename %.120s: %s", rule, cause) : 0;
}

bool apply_rename(const struct rename *rename, struct tfs_text name, struct tfs_buf *out)
{
	regmatch_t groups[GROUPS];

	if (regexec(&rename->pattern, name.data, GROUPS, groups, 0) != 0)
		return false;
	tfs_buf_add(out, name.data, (size_t)groups[0].rm_so);
	for (const char *at = rename->replacement; *at; at++) {
		regmatch_t group;

		if (at[0] != '\\' || !isdigit((unsigned char)at[1])) {
			at += at[0] == '\\' && at[1];
			tfs_buf_putc(out, *at);
			continue;
		}
		group = groups[*++at - '0'];
		if (group.rm_so >= 0)
			tfs_buf_add(out, name.data + group.rm_so,
				    (size_t)(group.rm_eo - group.rm_so));
	}
	tfs_buf_add(out, name.data + groups[0].rm_eo, name.len - (size_t)groups[0].rm_eo);
	return true;
}
