#include "config.h"

#include "cli/mounted.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "http/url.h"
#include "mount/unmount.h"

#define STATS_PATH ".tensorfs/stats.json"

static bool holds(const char *directory, const char *name, char path[PATH_MAX])
{
	return snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX &&
	       access(path, F_OK) == 0;
}

static bool is_model_directory(const char *directory)
{
	char path[PATH_MAX];

	return holds(directory, "model.json", path) && holds(directory, "tensors.tsv", path);
}

bool is_mounted_model(const char *path)
{
	return !tfs_is_url(path) && is_model_directory(path) && tfs_is_in_mount(path);
}

/* Appends nothing if there is no such file. */
static int read_text(const char *directory, const char *name, struct tfs_buf *text,
		     struct tfs_ctx *ctx)
{
	char path[PATH_MAX], block[BUFSIZ];
	FILE *file;
	int rc;

	if (!holds(directory, name, path))
		return 0;
	file = fopen(path, "re");
	for (size_t len; file && (len = fread(block, 1, sizeof(block), file));)
		tfs_buf_add(text, block, len);
	rc = !file || ferror(file) ? tfs_fail_errno(ctx, "read") : tfs_buf_check(text, ctx);
	if (file)
		fclose(file);
	return rc;
}

/* Cuts a canonical path down to the root of its mount. False if it lies inside a model. */
static bool cut_to_root(char *path)
{
	char stats[PATH_MAX];

	while (!holds(path, STATS_PATH, stats)) {
		char *slash = strrchr(path, '/');

		if (!slash)
			return false;
		*slash = '\0';
		if (is_model_directory(path))
			return false;
	}
	return true;
}

/* The mount may hide its source, or a container may have another file under that path. */
static bool find_source(const char *root, struct tfs_buf *source, struct stat *status)
{
	struct tfs_buf text = {0};
	struct tfs_ctx ctx = {0};
	struct tfs_json stats;
	uint64_t device, inode;
	bool found = !read_text(root, STATS_PATH, &text, &ctx) &&
		     !tfs_json_parse(tfs_text_in(&text), &stats, &ctx) &&
		     tfs_json_is(tfs_json_get(stats, "layout"), "tensors") &&
		     tfs_json_u64(tfs_json_get(stats, "source_device"), &device) &&
		     tfs_json_u64(tfs_json_get(stats, "source_inode"), &inode) &&
		     !tfs_json_string(tfs_json_get(stats, "source"), source, &ctx) &&
		     stat(tfs_buf_text(source), status) == 0 && status->st_dev == device &&
		     status->st_ino == inode;

	tfs_buf_free(&text);
	return found;
}

const char *source_behind_mount(struct options *options, const char *path)
{
	char whole[PATH_MAX], root[PATH_MAX];
	struct tfs_buf source = {0};
	const char *behind = NULL;
	struct stat status;

	if (tfs_is_url(path) || !tfs_is_in_mount(path) || !realpath(path, whole))
		return path;
	memcpy(root, whole, sizeof(root));
	/* A folder inside an archive cannot be SOURCE. */
	if (cut_to_root(root) && find_source(root, &source, &status) &&
	    (S_ISDIR(status.st_mode) || !whole[strlen(root)] || is_model_directory(whole))) {
		tfs_buf_puts(&source, whole + strlen(root));
		behind = source.failed ? NULL : tfs_arena_string(&options->arena, source.data);
	}
	tfs_buf_free(&source);
	return behind ? behind : path;
}

/* The settings of a model lie beside it, so files/ lacks them, and export/ has only config.json. */
int choose_mounted_view(struct options *options, const char **directory, const char **source,
			struct tfs_ctx *ctx)
{
	bool dequantizes = options->flags & (FLAG_DEQUANTIZE | FLAG_MATCH);
	bool exports = options->view && strcmp(options->view, "export") == 0;
	char path[PATH_MAX];
	bool is_quantized = holds(*directory, "dequantized", path), takes_export;

	if (is_quantized && dequantizes && !(*directory = tfs_arena_string(&options->arena, path)))
		return tfs_no_memory(ctx);
	if (is_quantized && !dequantizes && (exports || options->dtype))
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "is quantised"),
				"add --dequantize, or name the model's source instead");
	takes_export = (exports || options->flags & FLAG_DEQUANTIZE) &&
		       holds(*directory, "export/" TFS_CONFIG_NAME, path);
	if ((takes_export || !holds(*directory, "files", path)) &&
	    !holds(*directory, "export", path))
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "has neither files/ nor export/"),
				"name the model's source instead");
	*source = tfs_arena_string(&options->arena, path);
	return *source ? 0 : tfs_no_memory(ctx);
}

int adopt_mounted_state(const char *directory, struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_buf summary = {0}, errors = {0};
	uint64_t shown = 0, skipped = 0;
	struct tfs_json root = {0};
	struct tfs_text line;
	int rc = read_text(directory, "model.json", &summary, ctx);

	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&summary), &root, ctx);
	if (!rc && tfs_json_u64(tfs_json_get(root, "tensor_count"), &shown) &&
	    tfs_json_u64(tfs_json_get(root, "skipped_count"), &skipped))
		model->skipped_count = skipped + shown - tfs_min(shown, model->tensors.count);
	if (!rc && !model->fault_count)
		rc = read_text(directory, "errors.txt", &errors, ctx);
	for (struct tfs_text rest = tfs_text_in(&errors); !rc && tfs_take_line(&rest, &line);) {
		tfs_error_set(ctx, TFS_ECORRUPT, "%.*s", (int)line.len, line.data);
		tfs_error_set_file(ctx, "errors.txt");
		ctx->error.cure = NULL;
		tfs_model_fault(model, &ctx->error);
	}
	tfs_buf_free(&summary);
	tfs_buf_free(&errors);
	return rc;
}

/* A read of the export's values waits for that. */
void have_mount_verify(const char *directory)
{
	char path[PATH_MAX];
	FILE *file = holds(directory, "export/model.safetensors", path) ? fopen(path, "re") : NULL;

	if (file && fseek(file, -1, SEEK_END) == 0)
		fgetc(file);
	if (file)
		fclose(file);
}
