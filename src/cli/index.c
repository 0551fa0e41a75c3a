#include "config.h"

#include "cli/cli.h"
#include "stream/stream.h"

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

static int index_model(struct visit *visit, const char *path, struct tfs_model *model,
		       struct tfs_ctx *ctx)
{
	int rc;

	show_progress("indexing", path, model->runtime, model->stored_bytes);
	rc = tfs_pool_for_each(model->runtime->pool, model->files.count, index_file, model, ctx);
	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	return rc;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	if (!options->tree.runtime.cache_dir)
		return report(tfs_cure(ctx,
				       tfs_fail(ctx, EINVAL, "there is nowhere to keep an index"),
				       "set -o cache_dir=DIR"),
			      ctx);
	options->tree.runtime.indexing = true;
	return visit_models(options, &(struct visit){.model = index_model}, ctx);
}

const struct command index_command = {
	.name = "index",
	.synopsis = "index SOURCE",
	.help = "Decodes and verifies each compressed model once, and saves its seek index in\n"
		"cache_dir, so that the first reads of a later mount are fast.\n",
	.required_operands = 1,
	.most_operands = 1,
	.run = run,
};
