/* A SOURCE that stands for exactly one model. */
#include "config.h"

#include "cli/cli.h"

/* A model that is shown beside its file counts only where there is no other kind. */
static int take_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct operand *operand = arg;

	(void)path;
	if (operand->model && (*model)->is_beside) {
		operand->ambiguous = operand->model->is_beside;
		return 0;
	}
	if (operand->model && !operand->model->is_beside)
		return tfs_fail(ctx, EINVAL, "holds several models");
	tfs_model_free(operand->model);
	operand->ambiguous = false;
	operand->model = *model;
	*model = NULL;
	return 0;
}

static void note_unreadable(void *arg, struct tfs_ctx *ctx)
{
	((struct operand *)arg)->unreadable = true;
	report(-ctx->error.code, ctx);
}

int open_operand(struct options *options, const char *source, struct operand *operand,
		 struct tfs_ctx *ctx)
{
	int rc = open_tree(options, source, &operand->tree, ctx);

	if (rc)
		return rc;
	rc = tfs_tree_visit(operand->tree,
			    &(struct tfs_visitor){.model = take_model,
						  .unreadable = note_unreadable,
						  .arg = operand},
			    ctx);
	if (!rc && (!operand->model || operand->ambiguous))
		rc = tfs_fail(ctx, EINVAL, "holds %s",
			      operand->model ? "several models" : "no model");
	if (rc == -EINVAL)
		ctx->error.cure = "name one that tensorfs ls shows";
	if (rc)
		tfs_error_set_file(ctx, source);
	else if (options->flags & (FLAG_DEQUANTIZE | FLAG_MATCH))
		rc = dequantize(operand->model, &operand->dequantized, ctx);
	return rc;
}

/* A worker may still hold a tensor of the rearranged model, which borrows the name of its file. */
void close_operand(struct operand *operand)
{
	if (operand->rearranged)
		tfs_pool_drain(operand->rearranged->runtime->pool);
	tfs_model_free(operand->rearranged);
	tfs_model_free(operand->dequantized);
	tfs_model_free(operand->model);
	tfs_tree_free(operand->tree);
}
