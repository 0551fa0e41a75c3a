/* What each hub needs to find its files. */
#include "config.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "hub/hubs.h"

void tfs_hub_glob(const char *folder, const char *pattern, int flags, struct tfs_buf *paths)
{
	struct tfs_buf escaped = {0};
	glob_t found = {0};

	for (; *folder; folder++)
		tfs_buf_printf(&escaped, strchr("\\*?[", *folder) ? "\\%c" : "%c", *folder);
	tfs_buf_printf(&escaped, "/%s", pattern);
	paths->failed |= escaped.failed || glob(escaped.data, flags, NULL, &found) == GLOB_NOSPACE;
	for (size_t i = 0; i < found.gl_pathc; i++)
		tfs_buf_add(paths, found.gl_pathv[i], strlen(found.gl_pathv[i]) + 1);
	globfree(&found);
	tfs_buf_free(&escaped);
}

static const char *home_of(const char *user)
{
	const struct passwd *account;

	if (!user[0] && getenv("HOME"))
		return getenv("HOME");
	account = user[0] ? getpwnam(user) : getpwuid(getuid());
	return account ? account->pw_dir : NULL;
}

void tfs_expand_home(const char *path, struct tfs_buf *out)
{
	size_t len = strcspn(path, "/");
	char word[NAME_MAX + 1];
	const char *home;

	snprintf(word, sizeof(word), "%.*s", (int)len, path);
	home = word[0] == '~' ? home_of(word + 1) : NULL;
	tfs_buf_printf(out, "%s%s", home ? home : "", home ? path + len : path);
}
