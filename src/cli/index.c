#include "config.h"

#include <unistd.h>

#include "cli/cli.h"
#include "stream/stream.h"

struct indexing {
	struct visit visit;
	size_t files;
};

/* An index that cannot be written ends the command. Damage spoils only its own file. */
static int index_file(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_model *model = arg;
	const struct tfs_model_file *file = &model->files.items[index];
	int rc = file->compression ? tfs_source_verify(file->source, ctx) : 0;

	if (rc) {
		tfs_error_set_file(ctx, file->name);
		return tfs_model_absorb(model, rc, ctx);
	}
	rc = file->compression ? tfs_stream_save_index(file->source, ctx) : 0;
	if (rc)
		tfs_error_set_file(ctx, file->name);
	return rc;
}

/* Scripts hear nothing but faults. */
static void tell(const char *path, struct tfs_buf *note)
{
	if (isatty(STDOUT_FILENO) || isatty(STDERR_FILENO))
		print_note(path, tfs_buf_text(note));
	tfs_buf_free(note);
}

static int index_model(struct visit *visit, const char *path, struct tfs_model *model,
		       struct tfs_ctx *ctx)
{
	struct tfs_buf note = {0};
	uint64_t bytes = 0;
	size_t files = 0;
	int rc;

	show_progress("indexing", path, model->runtime, model->stored_bytes);
	rc = tfs_pool_for_each(model->runtime->pool, model->files.count, index_file, model, ctx);
	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	for (size_t i = 0; !rc && !model->fault_count && i < model->files.count; i++) {
		files += model->files.items[i].compression != NULL;
		bytes += model->files.items[i].compression ? model->files.items[i].source->size : 0;
	}
	if (!files)
		return rc;
	((struct indexing *)visit)->files += files;
	tfs_buf_printf(&note, "verified and indexed %zu file%s, %s decoded", files,
		       files == 1 ? "" : "s", tfs_size_text(bytes).text);
	tell(path[0] ? path : visit->options->operands[0], &note);
	return 0;
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	struct tfs_buf note = {0};

	(void)ctx;
	if (((struct indexing *)visit)->files)
		tfs_buf_printf(&note, "the indexes are in %s", visit->options->cache_dir);
	else
		tfs_buf_puts(&note, visit->status
					    ? "no model was indexed"
					    : "no model is compressed, so none needs an index");
	tell("", &note);
	return 0;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	if (options->urls[0])
		return report(tfs_cure(ctx, tfs_fail(ctx, EINVAL, "no index is kept for a URL"),
				       "download the model first"),
			      ctx);
	if (!options->tree.runtime.cache_dir)
		return report(tfs_cure(ctx,
				       tfs_fail(ctx, EINVAL, "there is nowhere to keep an index"),
				       "set -o cache_dir=DIR"),
			      ctx);
	options->tree.runtime.indexing = true;
	catch_signals();
	return visit_models(options,
			    &(struct indexing){.visit = {.model = index_model, .end = end}}.visit,
			    ctx);
}

const struct command index_command = {
	.name = "index",
	.synopsis = "index SOURCE",
	.help = "Decodes and verifies each compressed model once, and saves its seek index in\n"
		"cache_dir, so that the first reads of a later mount are fast.\n",
	.example = "index -o cache_dir=/srv/models/.indexes /srv/models",
	.required_operands = 1,
	.most_operands = 1,
	.run = run,
};
