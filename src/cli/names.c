/* Finds models by the names that other tools know them by. Nothing is downloaded. */
#include "config.h"

#include <dirent.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cli/cli.h"

#define HUB_PREFIX "hf:"
#define OLLAMA_PREFIX "ollama:"
#define OLLAMA_SERVICE_MODELS "/usr/share/ollama/.ollama/models"
#define COMMIT_HEX_BYTES 40

/* A place that an environment variable names. */
struct place {
	const char *variable, *rest;
};

/* In the order of huggingface_hub. */
static const struct place hub_places[] = {
	{"HF_HUB_CACHE", ""},
	{"HUGGINGFACE_HUB_CACHE", ""},
	{"HF_HOME", "/hub"},
	{"XDG_CACHE_HOME", "/huggingface/hub"},
	{"HOME", "/.cache/huggingface/hub"},
	{0},
};

static const struct place ollama_places[] = {
	{"OLLAMA_MODELS", ""}, {"HOME", "/.ollama/models"}, {0}};

/* Appends the first place whose variable is set, and returns it. */
static const struct place *add_place(struct tfs_buf *path, const struct place *place)
{
	const char *home = getenv("HOME");

	for (; place->variable; place++) {
		const char *value = getenv(place->variable);

		if (!value || !value[0])
			continue;
		if (home && value[0] == '~' && (!value[1] || value[1] == '/')) {
			tfs_buf_puts(path, home);
			value++;
		}
		tfs_buf_printf(path, "%s%s", value, place->rest);
		break;
	}
	return place;
}

static bool exists(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0;
}

/* Reads the commit that a branch or tag stands for. False if there is no such file. */
static bool read_ref(const char *repository, const char *revision,
		     char commit[COMMIT_HEX_BYTES + 1])
{
	char path[2 * PATH_MAX];
	FILE *file;
	bool found;

	snprintf(path, sizeof(path), "%s/refs/%s", repository, revision);
	file = fopen(path, "re");
	found = file && fgets(commit, COMMIT_HEX_BYTES + 1, file);
	if (file)
		fclose(file);
	if (found)
		commit[strspn(commit, "0123456789abcdef")] = '\0';
	return found && commit[0];
}

/* ORG/NAME[@REVISION] is models--ORG--NAME/snapshots/COMMIT. */
static bool find_in_hub(const char *name, struct tfs_buf *path)
{
	size_t len = strcspn(name, "@");
	const char *revision = name[len] ? name + len + 1 : "main";
	char commit[COMMIT_HEX_BYTES + 1];

	add_place(path, hub_places);
	tfs_buf_puts(path, "/models--");
	for (size_t i = 0; i < len; i++)
		tfs_buf_add(path, name[i] == '/' ? "--" : name + i, name[i] == '/' ? 2 : 1);
	if (read_ref(tfs_buf_text(path), revision, commit))
		revision = commit;
	tfs_buf_printf(path, "/snapshots/%s", revision);
	return revision[0] && revision[0] != '.' && !strchr(revision, '/') &&
	       exists(tfs_buf_text(path));
}

/* Appends the name in the directory so far that is this one, in any case, as Ollama does. */
static bool add_component(struct tfs_buf *path, struct tfs_text name)
{
	DIR *directory = opendir(tfs_buf_text(path));
	size_t before = path->len;
	const struct dirent *entry;
	bool found;

	tfs_buf_printf(path, "/%.*s", (int)name.len, name.data);
	found = exists(tfs_buf_text(path));
	while (!found && directory && (entry = readdir(directory))) {
		found = strlen(entry->d_name) == name.len &&
			strncasecmp(entry->d_name, name.data, name.len) == 0;
		if (found) {
			tfs_buf_truncate(path, before + 1);
			tfs_buf_puts(path, entry->d_name);
		}
	}
	if (directory)
		closedir(directory);
	return found && name.len && name.data[0] != '.';
}

/* [[HOST/]NAMESPACE/]MODEL[:TAG] is manifests/HOST/NAMESPACE/MODEL/TAG. */
static bool find_manifest(const char *name, struct tfs_buf *path)
{
	struct tfs_text parts[] = {tfs_text_of("registry.ollama.ai"),
				   tfs_text_of("library"),
				   {0},
				   tfs_text_of("latest")};
	const char *end = name + strlen(name), *colon = strrchr(name, ':');
	bool found = true;

	if (colon && !strchr(colon, '/')) {
		parts[3] = tfs_text_of(colon + 1);
		end = colon;
	}
	for (size_t i = 3; i-- && end > name;) {
		const char *slash = i ? memrchr(name, '/', (size_t)(end - name)) : NULL;
		const char *start = slash ? slash + 1 : name;

		parts[i] = (struct tfs_text){start, (size_t)(end - start)};
		end = slash ? slash : name;
	}
	tfs_buf_puts(path, "/manifests");
	for (size_t i = 0; i < TFS_COUNT(parts); i++)
		found &= parts[i].len && add_component(path, parts[i]);
	return found;
}

/* On Linux, Ollama usually runs as a service with a home of its own. */
static bool find_in_ollama(const char *name, struct tfs_buf *path)
{
	bool chosen = add_place(path, ollama_places) == ollama_places;

	if (find_manifest(name, path))
		return true;
	if (chosen || !exists(OLLAMA_SERVICE_MODELS))
		return false;
	tfs_buf_truncate(path, 0);
	tfs_buf_puts(path, OLLAMA_SERVICE_MODELS);
	return find_manifest(name, path);
}

int resolve_name(const char **source, char room[PATH_MAX], struct tfs_ctx *ctx)
{
	bool in_hub = tfs_text_starts(tfs_text_of(*source), HUB_PREFIX), found;
	struct tfs_buf path = {0};
	int rc;

	if (!(in_hub || tfs_text_starts(tfs_text_of(*source), OLLAMA_PREFIX)) || exists(*source))
		return 0;
	found = in_hub ? find_in_hub(*source + strlen(HUB_PREFIX), &path)
		       : find_in_ollama(*source + strlen(OLLAMA_PREFIX), &path);
	rc = tfs_buf_check(&path, ctx);
	if (!rc && (!found || path.len >= PATH_MAX)) {
		rc = tfs_fail(ctx, ENOENT, "not in the local cache, as %s", tfs_buf_text(&path));
		ctx->error.cure = in_hub ? "get it with hf download" : "get it with ollama pull";
		tfs_error_set_file(ctx, *source);
	}
	if (!rc)
		*source = memcpy(room, path.data, path.len + 1);
	tfs_buf_free(&path);
	return rc;
}

static bool holds(const char *directory, const char *name, char path[PATH_MAX])
{
	return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX && exists(path);
}

void resolve_mounted_model(const char **source, char room[PATH_MAX])
{
	struct statfs filesystem;

	if (statfs(*source, &filesystem) == 0 && filesystem.f_type == FUSE_SUPER_MAGIC &&
	    holds(*source, "model.json", room) && holds(*source, "tensors.tsv", room) &&
	    (holds(*source, "files", room) || holds(*source, "export", room)))
		*source = room;
}
