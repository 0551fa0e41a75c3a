/* The walk over models that most commands are. */
#include "config.h"

#include "cli/cli.h"

int open_tree(struct options *options, const char *source, struct tfs_tree **tree,
	      struct tfs_ctx *ctx)
{
	options->tree.source = source;
	return tfs_tree_new(&options->tree, tree, ctx);
}

static int on_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;
	struct tfs_model *dequantized = NULL;
	int rc =
		visit->options->flags & FLAG_DEQUANTIZE ? dequantize(*model, &dequantized, ctx) : 0;

	if (!rc)
		rc = visit->model(visit, path, dequantized ? dequantized : *model, ctx);
	tfs_model_free(dequantized);
	show_progress("reading", "", (*model)->runtime, 0);
	return rc;
}

static int on_download(void *arg, const char *path, struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;

	return visit->download(visit, path, model, ctx);
}

static void on_unreadable(void *arg, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;

	visit->status = worse(visit->status, report(-ctx->error.code, ctx));
}

static bool on_wants(void *arg, const char *path)
{
	struct visit *visit = arg;

	return !visit->wants || visit->wants(visit, path);
}

enum exit_status visit_models(struct options *options, struct visit *visit, struct tfs_ctx *ctx)
{
	struct tfs_visitor visitor = {on_model, visit->download ? on_download : NULL, on_unreadable,
				      on_wants, visit};
	struct tfs_tree *tree;
	int rc = open_tree(options, options->operands[0], &tree, ctx);

	if (rc)
		return report(rc, ctx);
	visit->options = options;
	visit->is_model = tfs_tree_is_model(tree);
	if (visit->begin)
		visit->begin(visit);
	show_progress("reading", "", tfs_tree_runtime(tree), 0);
	rc = tfs_tree_visit(tree, &visitor, ctx);
	end_progress();
	if (!rc && visit->end)
		rc = visit->end(visit, ctx);
	visit->status = worse(visit->status, report(rc, ctx));
	tfs_tree_free(tree);
	return visit->status;
}
