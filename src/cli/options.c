/* The settings that follow -o. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/cpus.h"
#include "base/limits.h"
#include "cli/arguments.h"
#include "view/view.h"

#define DEFAULT_CACHE_BYTES (256 * TFS_MIB)
#define DEFAULT_MODEL_BYTES (64 * TFS_MIB)
#define DEFAULT_SPILL_BYTES (8 * TFS_GIB)
#define MAX_THREADS 1024
#define SHORTEST_TYPO 4 /* a shorter word is near to anything, and may be FUSE's */

static bool is_optional(const struct tfs_view *view)
{
	return view->optional;
}

void print_settings_help(void)
{
	struct tfs_buf views = {0};

	tfs_buf_view_names(&views, is_optional, ", ");
	printf("Settings, given as -o NAME=VALUE,...:\n"
	       "  layout=tensors|plain models as tensors, or all files as if unpacked (tensors)\n"
	       "  cache_size=SIZE      memory for decoded chunks (256M)\n"
	       "  model_memory=SIZE    memory for the headers of idle models (64M)\n"
	       "  cache_dir=DIR        for seek indexes and spill, or none (~/.cache/tensorfs)\n"
	       "  spill_size=SIZE      disk for data that is costly to decode again (8G)\n"
	       "  threads=N            decode threads (the CPUs that we may use)\n"
	       "  views=A:B:...|all    which views exist (all but f16 and bf16), out of\n"
	       "                       %s\n"
	       "  verify=first|end     when the checksum of a compressed frame must pass (first)\n"
	       "  symlinks=all|inside  which links to follow (all; inside with allow_other)\n",
	       tfs_buf_text(&views));
	tfs_buf_free(&views);
}

/* mount(8) and fstab pass these. They mean nothing here, and libfuse would refuse some. */
static const char *const ignored_words[] = {
	"defaults", "ro",	  "rw",		 "dev",		  "nodev",    "suid",
	"nosuid",   "auto",	  "noauto",	 "nofail",	  "user",     "users",
	"nouser",   "_netdev",	  "atime",	 "noatime",	  "diratime", "nodiratime",
	"relatime", "norelatime", "strictatime", "nostrictatime", "lazytime", "nolazytime",
	"",
};

bool parse_size(const char *text, uint64_t *size)
{
	static const char *const units[] = {"", "K", "M", "G", "T"};
	struct tfs_text digits = {text, strspn(text, "0123456789")};
	const char *unit = text + digits.len;

	for (size_t i = 0; i < TFS_COUNT(units); i++) {
		const char *rest = unit + strlen(units[i]);

		if (strncasecmp(unit, units[i], strlen(units[i])) == 0 &&
		    (!*rest || strcasecmp(rest, "B") == 0 || (i && strcasecmp(rest, "iB") == 0)))
			return tfs_text_to_u64(digits, size) &&
			       tfs_mul(*size, UINT64_C(1) << (10 * i), size);
	}
	return false;
}

/* The daemon leaves its working directory, so the path is made absolute now. */
static bool set_cache_dir(struct options *options, const char *base, const char *rest)
{
	char here[PATH_MAX] = "";
	int len;

	if (!base[0] || (base[0] != '/' && !getcwd(here, sizeof(here))))
		return false;
	len = snprintf(options->cache_dir, sizeof(options->cache_dir), "%s%s%s%s", here,
		       here[0] ? "/" : "", base, rest);
	options->tree.runtime.cache_dir = len < PATH_MAX - NAME_MAX ? options->cache_dir : NULL;
	return options->tree.runtime.cache_dir != NULL;
}

void set_defaults(struct options *options)
{
	const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

	*options = (struct options){.tree.views = tfs_default_views(), .length = UINT64_MAX};
	options->tree.runtime.cache_bytes = DEFAULT_CACHE_BYTES;
	options->tree.runtime.model_bytes = DEFAULT_MODEL_BYTES;
	options->tree.runtime.spill_bytes = DEFAULT_SPILL_BYTES;
	options->tree.runtime.threads = (unsigned)tfs_min(tfs_usable_cpus(), MAX_THREADS);
	if (caches && caches[0] == '/')
		set_cache_dir(options, caches, "/tensorfs");
	else if (home && home[0] == '/')
		set_cache_dir(options, home, "/.cache/tensorfs");
}

static bool parse_cache_size(struct options *options, const char *value)
{
	return parse_size(value, &options->tree.runtime.cache_bytes);
}

static bool parse_model_memory(struct options *options, const char *value)
{
	return parse_size(value, &options->tree.runtime.model_bytes);
}

static bool parse_spill_size(struct options *options, const char *value)
{
	return parse_size(value, &options->tree.runtime.spill_bytes);
}

static bool parse_cache_dir(struct options *options, const char *value)
{
	options->tree.runtime.cache_dir = NULL;
	return strcmp(value, "none") == 0 || set_cache_dir(options, value, "");
}

static bool parse_threads(struct options *options, const char *value)
{
	uint64_t count;

	if (!tfs_text_to_u64(tfs_text_of(value), &count) || !count || count > MAX_THREADS)
		return false;
	options->tree.runtime.threads = (unsigned)count;
	return true;
}

static bool parse_views(struct options *options, const char *value)
{
	options->tree.views = 0;
	do {
		struct tfs_text name = {value, strcspn(value, ":")};
		int view = tfs_view_find(name);

		if (view >= 0 && is_optional(tfs_views[view]))
			options->tree.views |= 1U << view;
		else if (tfs_text_is(name, "all"))
			options->tree.views |= TFS_ALL_VIEWS;
		else
			return false;
		value += name.len;
	} while (*value++);
	return true;
}

static bool parse_symlinks(struct options *options, const char *value)
{
	options->links_chosen = true;
	options->tree.links_inside_only = strcmp(value, "inside") == 0;
	return options->tree.links_inside_only || strcmp(value, "all") == 0;
}

static bool parse_layout(struct options *options, const char *value)
{
	options->plain_layout = strcmp(value, "plain") == 0;
	return options->plain_layout || strcmp(value, "tensors") == 0;
}

static bool parse_verify(struct options *options, const char *value)
{
	options->tree.runtime.verify_at_end = strcmp(value, "end") == 0;
	return options->tree.runtime.verify_at_end || strcmp(value, "first") == 0;
}

const struct setting settings[] = {
	{"layout", parse_layout, "tensors or plain", "tensors|plain"},
	{"cache_size", parse_cache_size, "a size such as 512M", NULL},
	{"model_memory", parse_model_memory, "a size such as 64M", NULL},
	{"cache_dir", parse_cache_dir, "a directory or none", "none"},
	{"spill_size", parse_spill_size, "a size such as 8G", NULL},
	{"threads", parse_threads, "a number from 1 to 1024", NULL},
	{"views", parse_views, "some of the views that --help lists, joined by colons", "all"},
	{"verify", parse_verify, "first or end", "first|end"},
	{"symlinks", parse_symlinks, "all or inside", "all|inside"},
	{0},
};

/* We set the size of requests ourselves, and libfuse would abort a mount with another max_read. */
static bool is_ignored(const char *word)
{
	for (size_t i = 0; i < TFS_COUNT(ignored_words); i++)
		if (strcmp(word, ignored_words[i]) == 0)
			return true;
	return tfs_text_starts(tfs_text_of(word), "x-") ||
	       tfs_text_starts(tfs_text_of(word), "comment=") ||
	       tfs_text_starts(tfs_text_of(word), "max_read=");
}

/* `written` is the word with its backslashes, as FUSE wants it. */
static int apply_word(struct options *options, const char *word, struct tfs_text written,
		      bool mounting, struct tfs_ctx *ctx)
{
	struct tfs_text name = {word, strcspn(word, "=")};
	struct nearest nearest = {.wanted = name};

	for (size_t i = 0; settings[i].name; i++) {
		offer_word(&nearest, settings[i].name);
		if (!tfs_text_is(name, settings[i].name))
			continue;
		if (word[name.len] && settings[i].parse(options, word + name.len + 1))
			return 0;
		return tfs_fail(ctx, EINVAL, "-o %.120s: %s takes %s", word, settings[i].name,
				settings[i].expected);
	}
	if (is_ignored(word))
		return 0;
	if (tfs_view_find(tfs_text_of(word)) >= 0)
		return tfs_fail(ctx, EINVAL,
				"unknown setting %s; join views by colons, as in views=raw:%s",
				word, word);
	if (mounting)
		offer_word(&nearest, "allow_other");
	if (nearest.word && nearest.distance && name.len >= SHORTEST_TYPO)
		return tfs_fail(ctx, EINVAL, "unknown setting %.*s; the nearest is %s",
				TFS_QUOTE(name), nearest.word);
	if (!mounting)
		return tfs_fail(ctx, EINVAL, "unknown setting %.*s; tensorfs --help lists them",
				TFS_QUOTE(name));
	if (options->fuse_options.len)
		tfs_buf_putc(&options->fuse_options, ',');
	tfs_buf_add(&options->fuse_options, written.data, written.len);
	if (strcmp(word, "allow_other") == 0 || strcmp(word, "allow_root") == 0) {
		tfs_buf_puts(&options->fuse_options, ",default_permissions");
		options->tree.shared = true;
		options->tree.links_inside_only |= !options->links_chosen;
	}
	return tfs_buf_check(&options->fuse_options, ctx);
}

int apply_settings(struct options *options, const char *list, bool mounting, struct tfs_ctx *ctx)
{
	struct tfs_buf word = {0};
	int rc;

	do {
		const char *start = list;

		tfs_buf_truncate(&word, 0);
		for (; *list && *list != ','; list++) {
			list += list[0] == '\\' && list[1];
			tfs_buf_putc(&word, *list);
		}
		rc = tfs_buf_check(&word, ctx);
		if (!rc)
			rc = apply_word(options, tfs_buf_text(&word),
					(struct tfs_text){start, (size_t)(list - start)}, mounting,
					ctx);
	} while (!rc && *list++);
	tfs_buf_free(&word);
	return rc;
}
