#include "config.h"

#include "view/extract.h"

#include "cli/cli.h"
#include "mount/unmount.h"
#include "tensor/convert.h"

struct extracting {
	struct visit visit;
	struct tfs_extraction extraction;
};

static void left_out(void *arg, int rc, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;

	visit->status = worse(visit->status, report(rc, ctx));
}

static int extract_model(struct visit *visit, const char *path, struct tfs_model *model,
			 struct tfs_ctx *ctx)
{
	struct tfs_extraction *extraction = &((struct extracting *)visit)->extraction;
	int rc;

	show_progress("extracting", path, model->runtime,
		      extraction->pattern ? 0 : model->stored_bytes);
	rc = tfs_extract(extraction, path, model, ctx);
	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (report_refusals(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	return rc;
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	const struct tfs_extraction *extraction = &((struct extracting *)visit)->extraction;

	if (extraction->pattern && !extraction->matched && !visit->status)
		return tfs_fail_usage(ctx, "no tensor matches");
	return 0;
}

static bool can_extract(const struct tfs_view *view)
{
	return view->items == TFS_ITEMS_TENSORS || view->items == TFS_ITEMS_EXPORT;
}

static int fail_view(struct tfs_ctx *ctx)
{
	struct tfs_buf names = {0};
	int rc;

	tfs_buf_view_names(&names, can_extract, " or ");
	rc = tfs_fail_usage(ctx, "--view takes %s", tfs_buf_text(&names));
	tfs_buf_free(&names);
	return rc;
}

static int choose_form(const struct options *options, struct tfs_extraction *extraction,
		       struct tfs_ctx *ctx)
{
	const char *name = options->view ? options->view : tfs_raw_view.name;
	int found = tfs_view_find(tfs_text_of(name));
	const struct tfs_view *view = found < 0 ? NULL : tfs_views[found];

	if (!view || !can_extract(view))
		return fail_view(ctx);
	extraction->view = view;
	if (!options->dtype)
		return 0;
	if (view != &tfs_raw_view && view != &tfs_npy_view && view != &tfs_export_view)
		return tfs_fail_usage(ctx, "--dtype goes with --view raw, npy or export");
	return tfs_float_type_choose(options->dtype, view == &tfs_npy_view, &extraction->dtype,
				     ctx);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct extracting extracting = {
		.visit = {.model = extract_model, .visitor.verifies = true, .end = end},
		.extraction = {.source = options->operands[0],
			       .directory = options->operands[1],
			       .pattern = options->operands[2],
			       .force = options->flags & FLAG_FORCE,
			       .through_mount = tfs_is_in_mount(options->operands[0]),
			       .left_out = left_out,
			       .note = print_note,
			       .arg = &extracting.visit},
	};
	int rc = choose_form(options, &extracting.extraction, ctx);

	if (rc)
		return report(rc, ctx);
	catch_signals();
	return visit_models(options, &extracting.visit, ctx);
}

const struct command extract_command = {
	.name = "extract",
	.synopsis = "extract [--view V] [--dequantize] [--dtype T] [--force] SOURCE DIR [GLOB]",
	.help = "Copies the tensors that match GLOB into DIR, under their names in the mount.\n"
		"\n"
		"  --view V             raw, meta, npy, f32, f16, bf16, png, stats or export (raw)\n"
		"  --dequantize         copy the weights that quantised layers stand for\n"
		"  --dtype T            convert floats to f16, bf16, f32 or f64\n"
		"  --force              replace files that exist\n",
	.example = "extract --view npy model.safetensors out 'h.0.*'",
	.flags = FLAG_VIEW | FLAG_DEQUANTIZE | FLAG_DTYPE | FLAG_FORCE,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
