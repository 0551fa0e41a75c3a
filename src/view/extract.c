#include "config.h"

#include "view/extract.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "catalog/neighbour.h"
#include "view/destination.h"
#include "view/excerpt.h"
#include "view/export.h"
#include "view/name.h"
#include "view/origin.h"

/* The work on one model. */
struct job {
	struct tfs_extraction *extraction;
	const char *folder;
	struct tfs_model *model;
	struct tfs_model *selection; /* what is copied: the model itself, or one derived from it */
	struct tfs_quant_map *quant_map; /* NULL where nothing depends on it */
	bool *spoiled;			 /* for each of the model's files */
	struct tfs_destination destination;
	bool unwritable; /* the last failure was the destination's */
};

/* A file on its way to the destination. */
struct pending {
	struct tfs_buf path;
	struct tfs_output output;
	bool is_open;
};

/* Tells of the error in `ctx`, and lets the rest go on. */
static void leave_out(struct job *job, struct tfs_ctx *ctx)
{
	if (job->folder[0])
		tfs_error_set_file(ctx, job->folder);
	job->extraction->left_out(job->extraction->arg, -ctx->error.code, ctx);
}

/* A failure spoils only its own file, unless the destination cannot be written at all. */
static int settle(struct job *job, int rc, struct tfs_ctx *ctx)
{
	if (!rc || tfs_ends_request(rc) || (job->unwritable && rc != -EEXIST))
		return rc;
	if (!job->unwritable && rc != -EINVAL)
		return tfs_model_absorb(job->model, rc, ctx);
	job->unwritable = false;
	leave_out(job, ctx);
	return 0;
}

static void set_path(const struct job *job, struct pending *file, struct tfs_text name,
		     const char *suffix)
{
	tfs_buf_printf(&file->path, "%s%s", job->folder, job->folder[0] ? "/" : "");
	tfs_buf_escaped(&file->path, name, suffix);
}

static int start(struct job *job, struct pending *file, struct tfs_ctx *ctx)
{
	int rc = tfs_buf_check(&file->path, ctx);

	if (rc)
		return rc;
	rc = tfs_destination_open(&job->destination, file->path.data, &file->output, ctx);
	file->is_open = true;
	job->unwritable = rc != 0;
	return rc;
}

static int fill(struct job *job, struct pending *file, size_t item, struct tfs_ctx *ctx)
{
	const struct tfs_view *view = job->extraction->view;
	struct tfs_model *selection = job->selection;
	struct tfs_source *source = NULL;
	struct tfs_readahead readahead;
	int rc = view->open(selection, item, &source, ctx);

	if (rc)
		return rc;
	tfs_model_read_ahead(&readahead, selection,
			     view->holds_values ? &selection->tensors.items[item] : NULL, source);
	rc = tfs_write_source(file->output.fd, &readahead, &job->unwritable, ctx);
	if (job->unwritable)
		tfs_error_set_file(ctx, file->path.data);
	tfs_readahead_end(&readahead);
	tfs_source_put(source);
	return rc;
}

static int commit(struct job *job, struct pending *file, struct tfs_ctx *ctx)
{
	int rc = tfs_destination_commit(&job->destination, file->path.data, &file->output, ctx);

	job->unwritable = rc != 0;
	return rc;
}

static void discard(struct pending *file)
{
	if (file->is_open)
		tfs_destination_close(&file->output);
	tfs_buf_free(&file->path);
}

static int write_tensor(struct job *job, size_t item, struct tfs_ctx *ctx)
{
	struct pending file = {0};
	int rc;

	set_path(job, &file, job->selection->tensors.items[item].name,
		 job->extraction->view->suffix);
	rc = start(job, &file, ctx);
	if (!rc)
		rc = fill(job, &file, item, ctx);
	if (!rc)
		rc = commit(job, &file, ctx);
	discard(&file);
	return rc;
}

static int write_tensors(struct job *job, struct tfs_ctx *ctx)
{
	const struct tfs_view *view = job->extraction->view;
	const struct tfs_model *selection = job->selection;
	int rc = view == &tfs_meta_view
			 ? 0
			 : tfs_origin_verify(selection, job->model, job->spoiled, ctx);

	for (size_t i = 0; !rc && i < selection->tensors.count; i++) {
		const struct tfs_tensor *tensor = &selection->tensors.items[i];

		if (!tfs_view_shows(view, selection, i)) {
			tfs_error_set(ctx, TFS_EUNSUPPORTED,
				      "tensor %.*s has no %s view, and is left out",
				      TFS_QUOTE(tensor->name), view->name);
			ctx->error.cure = NULL;
			leave_out(job, ctx);
		} else if (!tfs_origin_is_spoiled(selection, tensor, job->spoiled) &&
			   !(view->holds_values && selection->opened_with_faults &&
			     !tfs_tensor_is_present(selection, tensor))) {
			rc = settle(job, write_tensor(job, i, ctx), ctx);
		}
	}
	return rc;
}

static int open_settings(struct job *job, const char *name, struct tfs_source **file,
			 struct tfs_ctx *ctx)
{
	struct tfs_model *model = job->model;
	int rc;

	*file = NULL;
	if (model->parent) { /* dequantised: its config.json has lost the settings already */
		if (model->config && strcmp(name, TFS_CONFIG_NAME) == 0)
			*file = tfs_source_get(model->config);
		return 0;
	}
	rc = tfs_neighbour_open(model, name, model, file, ctx);
	return rc == -ENOLINK ? 0
			      : rc; /* a link to nothing is left out, as it is from the folder */
}

/* Sets *found to whether the export has a file of settings with this name. */
static int load_settings(struct job *job, const char *name, struct tfs_buf *bytes, bool *found,
			 struct tfs_ctx *ctx)
{
	bool is_config = strcmp(name, TFS_CONFIG_NAME) == 0;
	bool wanted =
		is_config ? tfs_export_takes_config(job->model) : tfs_is_quantized(job->quant_map);
	struct tfs_source *file, *whole = NULL;
	struct tfs_buf stored = {0};
	int rc = open_settings(job, name, &file, ctx);

	*found = file && wanted;
	if (file && !wanted && is_config)
		job->extraction->note(
			job->folder,
			"config.json is not copied, since it may not describe the tensors under these names");
	if (*found)
		rc = tfs_export_open_settings(file, name, &whole, ctx);
	if (whole)
		rc = tfs_source_load_all(
			whole, is_config && job->extraction->dtype ? &stored : bytes, ctx);
	if (!rc && whole && is_config && job->extraction->dtype)
		rc = tfs_export_retype_config(tfs_text_in(&stored), job->extraction->dtype, bytes,
					      ctx);
	tfs_buf_free(&stored);
	tfs_source_put(whole);
	tfs_source_put(file);
	return wanted || tfs_ends_request(rc) ? rc : 0;
}

/* Leaves `file` closed if there is nothing to write. */
static int prepare_settings(struct job *job, struct pending *file, const char *name,
			    struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	enum tfs_presence there = TFS_FILE_ABSENT;
	bool found;
	int rc = load_settings(job, name, &bytes, &found, ctx);

	set_path(job, file, tfs_text_of(name), "");
	if (!rc && !(rc = tfs_buf_check(&file->path, ctx)))
		there = tfs_destination_compare(&job->destination, file->path.data,
						tfs_text_in(&bytes));
	if (!rc && !found && there != TFS_FILE_ABSENT) {
		rc = tfs_cure(
			ctx,
			tfs_fail(ctx, EEXIST, "is not this export's, and would be loaded with it"),
			"move it away, or choose another directory");
		job->unwritable = true;
	} else if (!rc && found && there != TFS_FILE_SAME && !(rc = start(job, file, ctx))) {
		rc = tfs_write_all(file->output.fd, bytes.data, bytes.len, ctx);
		fsync(file->output.fd); /* now, so that its commit follows that of the weights at
					   once */
		job->unwritable = rc != 0;
	}
	if (rc && job->unwritable)
		tfs_error_set_file(ctx, file->path.data);
	tfs_buf_free(&bytes);
	return rc;
}

/* Nothing is put in place until the weights and all their settings are ready. */
static int write_export(struct job *job, struct tfs_ctx *ctx)
{
	struct pending *files; /* the weights, then the settings */
	size_t count = 1;
	int rc;

	while (tfs_settings_files[count - 1])
		count++;
	files = calloc(count, sizeof(*files));
	if (!files)
		return tfs_no_memory(ctx);
	set_path(job, files, tfs_text_of(TFS_EXPORT_NAME), "");
	rc = start(job, files, ctx);
	for (size_t i = 1; !rc && i < count; i++)
		rc = prepare_settings(job, &files[i], tfs_settings_files[i - 1], ctx);
	if (!rc)
		rc = tfs_origin_verify(job->selection, job->model, job->spoiled, ctx);
	if (!rc && !job->model->fault_count)
		rc = fill(job, files, TFS_EXPORT_TENSORS, ctx);
	for (size_t i = 0; i < count; i++) {
		if (!rc && !job->model->fault_count && files[i].is_open)
			rc = commit(job, &files[i], ctx);
		discard(&files[i]);
	}
	free(files);
	return rc;
}

/* Codes without their scales would be loaded as weights. */
static int check_whole_layers(const struct job *job, struct tfs_ctx *ctx)
{
	const struct tfs_model *selection = job->selection;

	for (size_t i = 0; selection != job->model && i < selection->tensors.count; i++) {
		const struct tfs_tensor *tensor = &selection->tensors.items[i], *part = NULL;

		while ((part = tfs_quant_next_part(job->quant_map, tensor, part)))
			if (!tfs_model_find(selection, part->name))
				return tfs_cure(ctx,
						tfs_fail(ctx, EINVAL,
							 "tensor %.*s means nothing without %.*s",
							 TFS_QUOTE(tensor->name),
							 TFS_QUOTE(part->name)),
						"widen GLOB, or add --dequantize");
	}
	return 0;
}

static int export(struct job *job, struct tfs_ctx *ctx)
{
	int rc;

	/* The caller tells of faults, and of layers that cannot be dequantised. */
	if (job->model->fault_count || job->selection->skipped_count)
		return 0;
	if (tfs_export_check(job->selection, ctx)) {
		leave_out(job, ctx);
		return 0;
	}
	rc = check_whole_layers(job, ctx);
	return rc ? rc : write_export(job, ctx);
}

/* Integers and complex numbers stay as they are, as they do when torch converts a model. */
static int select_tensor(struct job *job, const struct tfs_tensor *stored, struct tfs_ctx *ctx)
{
	const struct tfs_dtype *dtype = job->extraction->dtype;
	struct tfs_excerpt cast;
	int rc = dtype ? tfs_refuse_codes(job->quant_map, stored, ctx) : 0;

	if (rc)
		return rc;
	if (!dtype || dtype == stored->dtype || tfs_dtype_is_integer(stored->dtype) ||
	    tfs_dtype_is_complex(stored->dtype) || !tfs_tensor_is_present(job->model, stored))
		return tfs_model_add_tensor(job->selection, stored, ctx);
	rc = tfs_excerpt_open(&cast, job->model, stored,
			      (struct tfs_excerpt_request){.dtype = dtype}, ctx);
	if (!rc)
		rc = tfs_model_add_tensor(job->selection, &cast.tensor, ctx);
	tfs_excerpt_close(&cast);
	return rc;
}

static int select_tensors(struct job *job, struct tfs_ctx *ctx)
{
	const char *pattern = job->extraction->pattern;
	struct tfs_model *model = job->model;
	int rc = tfs_model_derive(model, model->store, true, &job->selection, ctx);

	if (!rc && pattern)
		job->selection->skipped_count = 0;
	for (size_t i = 0; !rc && i < model->tensors.count; i++)
		if (!pattern || fnmatch(pattern, model->tensors.items[i].name.data, 0) == 0)
			rc = select_tensor(job, &model->tensors.items[i], ctx);
	return rc;
}

/* Layers that cannot be dequantised count as skipped too, but are the caller's to tell of. */
static void tell_of_skipped(struct job *job, struct tfs_ctx *ctx)
{
	const struct tfs_model *stored = job->model->parent ? job->model->parent : job->model;
	const char *pattern = job->extraction->pattern;

	if (!stored->skipped_count || stored->opened_with_faults ||
	    (pattern && tfs_model_find(job->model, tfs_text_of(pattern))))
		return;
	for (size_t i = 0; i < stored->warnings.count; i++)
		job->extraction->note(job->folder, stored->warnings.items[i]);
	tfs_error_set(ctx, TFS_EUNSUPPORTED, "%" PRIu64 " of its tensors cannot be read",
		      stored->skipped_count);
	ctx->error.cure = job->extraction->view == &tfs_export_view && !pattern
				  ? "give a GLOB, such as '*', to export the rest"
				  : NULL;
	leave_out(job, ctx);
}

static int run_job(struct job *job, struct tfs_ctx *ctx)
{
	struct tfs_extraction *extraction = job->extraction;
	bool exports = extraction->view == &tfs_export_view;
	int rc = exports || extraction->dtype ? tfs_quant_map_new(job->model, &job->quant_map, ctx)
					      : 0;

	if (!rc && (extraction->pattern || extraction->dtype))
		rc = select_tensors(job, ctx);
	if (rc)
		return rc;
	tell_of_skipped(job, ctx);
	extraction->matched += job->selection->tensors.count;
	if (extraction->pattern && !job->selection->tensors.count)
		return 0;
	return exports ? export(job, ctx) : write_tensors(job, ctx);
}

int tfs_extract(struct tfs_extraction *extraction, const char *path, struct tfs_model *model,
		struct tfs_ctx *ctx)
{
	struct job job = {
		.extraction = extraction,
		.folder = path,
		.model = model,
		.selection = model,
		.spoiled = calloc(model->files.count + 1, sizeof(bool)),
		.destination = {.directory = extraction->directory,
				.source = extraction->source,
				.force = extraction->force,
				.through_mount = extraction->through_mount,
				.model = model},
	};
	int rc = job.spoiled ? run_job(&job, ctx) : tfs_no_memory(ctx);

	rc = settle(&job, rc, ctx);
	if (job.selection != model) {
		tfs_pool_drain(
			model->runtime->pool); /* a worker may still hold one of its tensors */
		tfs_model_free(job.selection);
	}
	tfs_quant_map_free(job.quant_map);
	tfs_destination_end(&job.destination);
	free(job.spoiled);
	return rc;
}
