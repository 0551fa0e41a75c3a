#include "config.h"

#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/directories.h"
#include "catalog/neighbour.h"
#include "cli/cli.h"
#include "cli/output_file.h"
#include "view/name.h"
#include "view/view.h"

struct extraction {
	struct visit visit;
	const struct tfs_view *view;
	const struct tfs_dtype *dtype; /* of the export's floats, or NULL */
	int root_fd;		       /* made when the first file is written */
	struct tfs_buf path;
	size_t folder_len;			      /* the part of `path` that is the model's */
	TFS_ARRAY(const struct tfs_tensor *) written; /* of this model */
	size_t matched;
};

static int open_root(struct extraction *extraction, struct tfs_ctx *ctx)
{
	const char *root = extraction->visit.options->operands[1];
	int rc;

	if (extraction->root_fd < 0 && tfs_make_directories(root, ACCESSPERMS))
		extraction->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (extraction->root_fd >= 0)
		return tfs_buf_check(&extraction->path, ctx);
	rc = tfs_fail_errno(ctx, "make the directory");
	tfs_error_set_file(ctx, root);
	return rc;
}

/* A damaged tensor or a file in the way spoils only itself. Anything else ends the command. */
static int write_source(struct extraction *extraction, struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_source *source,
			struct tfs_ctx *ctx)
{
	struct tfs_readahead readahead;
	bool unwritable;
	int rc = open_root(extraction, ctx);

	if (rc)
		return rc;
	tfs_model_read_ahead(&readahead, model,
			     tensor && extraction->view->holds_values ? tensor : NULL, source);
	rc = write_output_file(extraction->root_fd, extraction->path.data,
			       extraction->visit.options->flags & FLAG_FORCE, &readahead,
			       &unwritable, ctx);
	tfs_readahead_end(&readahead);
	if (!rc && tensor) {
		const struct tfs_tensor **written = TFS_PUSH(&extraction->written);

		if (!written)
			return tfs_no_memory(ctx);
		*written = tensor;
	}
	if (rc != -EEXIST)
		return unwritable ? rc : tfs_model_absorb(model, rc, ctx);
	extraction->visit.status = report(rc, ctx);
	return 0;
}

static int write_tensor(struct extraction *extraction, struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct tfs_source *source = NULL;
	int rc = extraction->view->open(model, (size_t)(tensor - model->tensors.items), &source,
					ctx);

	if (!rc)
		rc = write_source(extraction, model, tensor, source, ctx);
	tfs_source_put(source);
	return rc;
}

static void set_path(struct extraction *extraction, const struct tfs_tensor *tensor)
{
	tfs_buf_truncate(&extraction->path, extraction->folder_len);
	tfs_buf_escaped(&extraction->path, tensor->name, extraction->view->suffix);
}

/* A checksum at the end of a stream can fail for tensors that were written before it was met. */
static int remove_corrupt(struct extraction *extraction, struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < extraction->written.count; i++) {
		const struct tfs_tensor *tensor = extraction->written.items[i];
		struct tfs_source *source = NULL;
		int rc = extraction->view->open(model, (size_t)(tensor - model->tensors.items),
						&source, ctx);
		char last;

		if (source && source->size)
			rc = tfs_source_read(source, &last, 1, source->size - 1, ctx);
		tfs_source_put(source);
		set_path(extraction, tensor);
		if (tfs_ends_request(rc) || extraction->path.failed)
			return rc ? rc : tfs_no_memory(ctx);
		if (tfs_is_damage(rc))
			remove_output_file(extraction->root_fd, extraction->path.data);
	}
	return 0;
}

static int extract_tensors(struct extraction *extraction, struct tfs_model *model,
			   struct tfs_ctx *ctx)
{
	const struct tfs_view *view = extraction->view;
	unsigned faults_before = model->fault_count;
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		if (!matches(extraction->visit.options->operands[2], tensor))
			continue;
		if (!tfs_view_shows(view, model, i)) {
			report(tfs_fail_usage(ctx, "tensor %.*s has no %s view, and is left out",
					      TFS_QUOTE(tensor->name), view->name),
			       ctx);
			continue;
		}
		extraction->matched++;
		if (view->holds_values && model->opened_with_faults &&
		    !tfs_tensor_is_present(model, tensor))
			continue;
		set_path(extraction, tensor);
		rc = write_tensor(extraction, model, tensor, ctx);
	}
	return rc || model->fault_count == faults_before ? rc
							 : remove_corrupt(extraction, model, ctx);
}

static bool is_at_destination(const struct extraction *extraction)
{
	struct stat status;

	return fstatat(extraction->root_fd, tfs_buf_text(&extraction->path), &status,
		       AT_SYMLINK_NOFOLLOW) == 0;
}

/* The item is made from `origin`, and its faults are the model's. */
static int write_export_item(struct extraction *extraction, struct tfs_model *model,
			     struct tfs_model *origin, size_t item, struct tfs_ctx *ctx)
{
	struct tfs_source *source = NULL;
	int rc;

	tfs_buf_truncate(&extraction->path, extraction->folder_len);
	tfs_buf_puts(&extraction->path,
		     tfs_item_name(origin, TFS_ITEMS_EXPORT, item, &(bool){false}).data);
	if (item == TFS_EXPORT_CONFIG && is_at_destination(extraction))
		return 0;
	rc = extraction->view->open(origin, item, &source, ctx);
	rc = rc ? tfs_model_absorb(model, rc, ctx)
		: write_source(extraction, model, NULL, source, ctx);
	tfs_source_put(source);
	return rc;
}

static int write_export(struct extraction *extraction, struct tfs_model *model,
			struct tfs_model *selection, struct tfs_ctx *ctx)
{
	int rc = write_export_item(extraction, model, selection, TFS_EXPORT_TENSORS, ctx);

	if (!rc && !model->parent)
		rc = tfs_model_find_config(model, ctx);
	if (!rc && model->config && !model->fault_count)
		rc = write_export_item(extraction, model, model, TFS_EXPORT_CONFIG, ctx);
	return rc;
}

static int extract_export(struct extraction *extraction, const char *path, struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	const char *pattern = extraction->visit.options->operands[2];
	struct tfs_model *selection = NULL;
	int rc = 0;

	if (!tfs_view_exists(extraction->view, model))
		return 0;
	if (extraction->dtype)
		rc = note_stored_values(path, model, pattern, ctx);
	if (!rc && (pattern || extraction->dtype))
		rc = select_tensors(model, pattern, extraction->dtype, &selection, ctx);
	if (!rc && (!pattern || selection->tensors.count)) {
		extraction->matched++;
		rc = write_export(extraction, model, selection ? selection : model, ctx);
	}
	tfs_model_free(selection);
	return rc;
}

static int extract_model(struct visit *visit, const char *path, struct tfs_model *model,
			 struct tfs_ctx *ctx)
{
	struct extraction *extraction = (struct extraction *)visit;
	int rc;

	show_progress("extracting", path, model->runtime,
		      visit->options->operands[2] ? 0 : model->stored_bytes);
	tfs_buf_truncate(&extraction->path, 0);
	tfs_buf_printf(&extraction->path, "%s%s", path, path[0] ? "/" : "");
	extraction->folder_len = extraction->path.len;
	extraction->written.count = 0;
	rc = extraction->view->items == TFS_ITEMS_TENSORS
		     ? extract_tensors(extraction, model, ctx)
		     : extract_export(extraction, path, model, ctx);
	if (report_faults(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	if (report_refusals(path, model))
		visit->status = worse(visit->status, EXIT_DAMAGED);
	return rc;
}

static int end(struct visit *visit, struct tfs_ctx *ctx)
{
	bool found = ((struct extraction *)visit)->matched || visit->status;

	return found || !visit->options->operands[2] ? 0 : tfs_fail_usage(ctx, "no tensor matches");
}

static bool can_extract(const struct tfs_view *view)
{
	return view->items == TFS_ITEMS_TENSORS || view->items == TFS_ITEMS_EXPORT;
}

static int fail_view(struct tfs_ctx *ctx)
{
	struct tfs_buf cause = {0};
	int rc;

	tfs_buf_puts(&cause, "--view takes ");
	tfs_buf_view_names(&cause, can_extract, " or ");
	rc = tfs_fail_usage(ctx, "%s", tfs_buf_text(&cause));
	tfs_buf_free(&cause);
	return rc;
}

static const struct tfs_dtype *float_type_named(const char *name)
{
	static const enum tfs_dtype_id ids[] = {TFS_BF16, TFS_F16, TFS_F32};

	for (size_t i = 0; i < TFS_COUNT(ids); i++)
		if (strcasecmp(name, tfs_dtypes[ids[i]].name) == 0)
			return &tfs_dtypes[ids[i]];
	return NULL;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct extraction extraction = {.visit = {.model = extract_model, .end = end},
					.root_fd = -1};
	int view = tfs_view_find(tfs_text_of(options->view ? options->view : tfs_raw_view.name));
	enum exit_status status;

	if (view < 0 || !can_extract(tfs_views[view]))
		return report(fail_view(ctx), ctx);
	extraction.view = tfs_views[view];
	extraction.dtype = options->dtype ? float_type_named(options->dtype) : NULL;
	if (options->dtype && (!extraction.dtype || extraction.view != &tfs_export_view))
		return report(
			tfs_fail_usage(ctx, "--dtype takes bf16, f16 or f32, with --view export"),
			ctx);
	catch_signals();
	status = visit_models(options, &extraction.visit, ctx);
	if (extraction.root_fd >= 0)
		close(extraction.root_fd);
	tfs_buf_free(&extraction.path);
	free(extraction.written.items);
	return status;
}

const struct command extract_command = {
	.name = "extract",
	.synopsis = "extract [--view V] [--dequantize] [--dtype T] [--force] SOURCE DIR [GLOB]",
	.help = "Copies the tensors that match GLOB into DIR, under their names in the mount.\n"
		"\n"
		"  --view V             raw, meta, npy, f32, png, stats or export (raw)\n"
		"  --dequantize         copy the weights that quantised layers stand for\n"
		"  --dtype T            round the export's floats to bf16, f16 or f32\n"
		"  --force              replace files that exist\n",
	.example = "extract --view npy model.safetensors out 'h.0.*'",
	.flags = FLAG_VIEW | FLAG_DEQUANTIZE | FLAG_DTYPE | FLAG_FORCE,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
