#include "config.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "cli/cli.h"
#include "disk/output.h"
#include "mount/mount.h"
#include "tensor/convert.h"
#include "view/excerpt.h"
#include "view/text.h"
#include "view/view.h"

#define PIPE_BYTES (1024 * 1024)
#define SNIFFED_BYTES 4096
#define TENSOR_FLAGS (FLAG_DTYPE | FLAG_TRANSPOSE | FLAG_DEQUANTIZE | FLAG_FORMAT)

static int refuse_terminal(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "binary output is not written to a terminal"),
			"redirect it, or see the values with tensorfs show or --format csv");
}

/* On a terminal the output would run into the line of progress, so that shows only for the pass. */
static int await_first_byte(const char *name, struct tfs_runtime *runtime,
			    struct tfs_source *source, struct tfs_ctx *ctx)
{
	int rc = 0;

	show_progress("reading", name, runtime, 0);
	if (!isatty(STDOUT_FILENO))
		return 0;
	if (source->size)
		rc = tfs_source_read(source, &(char){0}, 1, 0, ctx);
	end_progress();
	return rc;
}

static int print_range(const struct options *options, struct tfs_runtime *runtime,
		       struct tfs_source *file, struct tfs_ctx *ctx)
{
	uint64_t offset = tfs_min(options->offset, file->size);
	struct tfs_source *range =
		tfs_slice_new(file, offset, tfs_min(options->length, file->size - offset));
	struct tfs_readahead readahead;
	int rc;

	if (!range)
		return tfs_no_memory(ctx);
	fcntl(STDOUT_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
	tfs_readahead_init(&readahead, runtime, range);
	rc = tfs_write_source(STDOUT_FILENO, &readahead, &(bool){false}, ctx);
	tfs_readahead_end(&readahead);
	tfs_source_put(range);
	return rc;
}

static bool has_format(const struct options *options, const char *format)
{
	return strcmp(options->format ? options->format : "raw", format) == 0;
}

/* Without --dtype, a type that the format cannot hold becomes float32. */
static const struct tfs_dtype *default_dtype(const struct options *options,
					     const struct tfs_tensor *tensor)
{
	const struct tfs_dtype *dtype = tfs_tensor_element_type(tensor);

	if (!dtype->numpy && (has_format(options, "npy") || has_format(options, "csv")))
		return &tfs_dtypes[TFS_F32];
	return dtype;
}

/* Widening the 16-bit scales of a layer takes nothing from them. Any other cast of a part does. */
static int check_cast(const struct options *options, const struct tfs_model *model,
		      const struct tfs_tensor *tensor, const struct tfs_dtype *dtype,
		      struct tfs_ctx *ctx)
{
	struct tfs_quant_map *map;
	int rc;

	if (dtype == tensor->dtype || (!options->dtype && tensor->dtype->id == TFS_BF16))
		return 0;
	rc = tfs_quant_map_new(model, &map, ctx);
	if (!rc)
		rc = tfs_refuse_codes(map, tensor, ctx);
	tfs_quant_map_free(map);
	return rc;
}

static int print_excerpt(const struct options *options, struct tfs_runtime *runtime,
			 const struct tfs_tensor *excerpt, struct tfs_ctx *ctx)
{
	struct tfs_source *file;
	int rc;

	if (has_format(options, "csv")) {
		rc = tfs_write_csv(STDOUT_FILENO, excerpt, runtime, ctx);
		if (rc == -EPIPE)
			raise(SIGPIPE); /* which the worker that wrote had blocked */
		return rc;
	}
	if (has_format(options, "npy"))
		file = tfs_npy_new(excerpt, excerpt->source);
	else if (has_format(options, "hex"))
		file = tfs_hex_new(excerpt->source, excerpt->dtype->block_bytes);
	else
		file = tfs_source_get(excerpt->source);
	rc = file ? print_range(options, runtime, file, ctx) : tfs_no_memory(ctx);
	tfs_source_put(file);
	return rc;
}

static int print_tensor(const struct options *options, const struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct tfs_excerpt_request request = {.slice = options->operands[2],
					      .dtype = default_dtype(options, tensor),
					      .transpose = options->flags & FLAG_TRANSPOSE};
	struct tfs_excerpt excerpt = {0};
	int rc = options->dtype ? tfs_float_type_choose(options->dtype, has_format(options, "npy"),
							&request.dtype, ctx)
				: 0;

	if (!request.slice && !has_format(options, "raw"))
		request.slice = ""; /* which refuses a tensor whose elements are unknown */
	if (!rc)
		rc = check_cast(options, model, tensor, request.dtype, ctx);
	if (!rc)
		rc = tfs_excerpt_open(&excerpt, model, tensor, request, ctx);
	if (!rc && isatty(STDOUT_FILENO) &&
	    (has_format(options, "raw") || has_format(options, "npy")))
		rc = refuse_terminal(ctx);
	if (!rc)
		rc = await_first_byte(options->operands[1], model->runtime, excerpt.tensor.source,
				      ctx);
	if (!rc)
		rc = print_excerpt(options, model->runtime, &excerpt.tensor, ctx);
	tfs_excerpt_close(&excerpt);
	return rc;
}

/* `no_path` says why the name is no path in the tree. It is NULL if the name cannot be meant so. */
static enum exit_status cat_tensor(struct options *options, const struct tfs_error *no_path,
				   struct tfs_ctx *ctx)
{
	const char *name = options->operands[1];
	const struct tfs_tensor *tensor = NULL;
	struct operand operand = {0};
	enum exit_status status = EXIT_FINE, reported;
	int rc = open_operand(options, options->operands[0], &operand, ctx);

	end_progress();
	if (!rc) {
		struct tfs_model *model = model_of(&operand);
		bool damaged = no_path ? model->fault_count : report_faults("", model);

		tensor = tfs_model_find(model, tfs_text_of(name));
		if (report_refusals("", model) || (damaged && !tensor))
			status = EXIT_DAMAGED;
		rc = tensor ? print_tensor(options, model, tensor, ctx)
			    : fail_with_nearest(model, name, ctx);
		end_progress();
	}
	/* A name that does not look like a path is better answered with the nearest tensors. */
	if (!tensor && no_path && !tfs_ends_request(rc) &&
	    (rc != -ENOENT || no_path->code != ENOENT || strchr(name, '/')))
		rc = tfs_fail_with(ctx, no_path);
	reported = report(rc, ctx);
	if (rc != -ENOENT || !status) /* damage explains a missing name */
		status = worse(status, reported);
	if (operand.model)
		tfs_pool_drain(operand.model->runtime->pool); /* a worker may hold the excerpt */
	close_operand(&operand);
	return status;
}

static atomic_bool heard_of_damage;

static void log_fault(struct tfs_text lines)
{
	heard_of_damage = true;
	erase_progress();
	tfs_mount_log(lines);
}

/* Only text may go to a terminal. */
static int check_text(const char *path, struct tfs_source *file, struct tfs_ctx *ctx)
{
	char head[SNIFFED_BYTES];
	size_t len = tfs_min(file->size, sizeof(head));
	int rc = tfs_text_ends(tfs_text_of(path), tfs_raw_view.suffix)
			 ? refuse_terminal(ctx)
			 : tfs_source_read(file, head, len, 0, ctx);

	for (size_t at = 0; !rc && at < len; at++)
		if ((unsigned char)head[at] < ' ' && head[at] != '\t' && head[at] != '\n' &&
		    head[at] != '\r')
			rc = refuse_terminal(ctx);
	return rc;
}

static int print_file(const struct options *options, struct tfs_tree *tree, bool *opened,
		      struct tfs_ctx *ctx)
{
	const char *path = options->operands[1];
	struct tfs_handle *handle = NULL;
	int rc;

	show_progress("reading", path, tfs_tree_runtime(tree), 0);
	rc = tfs_handle_open_path(tree, path, &handle, ctx);
	*opened = !rc;
	if (!rc)
		rc = await_first_byte(path, tfs_tree_runtime(tree), tfs_handle_source(handle), ctx);
	if (!rc && isatty(STDOUT_FILENO))
		rc = check_text(path, tfs_handle_source(handle), ctx);
	if (!rc)
		rc = print_range(options, tfs_tree_runtime(tree), tfs_handle_source(handle), ctx);
	end_progress();
	if (rc)
		tfs_error_set_file(ctx, path);
	tfs_handle_close(handle);
	return rc;
}

/* In a model's directory, each file with no slash in its path is a view. */
static bool may_be_path(const struct options *options, const struct tfs_tree *tree)
{
	const char *path = options->operands[1];

	return options->plain_layout || !tfs_tree_is_model(tree) || strchr(path, '/') ||
	       tfs_view_find(tfs_text_of(path)) >= 0;
}

static enum exit_status cat_path(struct options *options, struct tfs_ctx *ctx)
{
	struct options logging = *options;
	struct tfs_error no_path;
	struct tfs_tree *tree;
	bool opened = false, tried, is_model;
	enum exit_status status;
	int rc;

	logging.tree.log = log_fault;
	logging.tree.unpack = options->plain_layout;
	logging.tree.views = TFS_ALL_VIEWS;
	rc = open_tree(&logging, options->operands[0], &tree, ctx);
	if (rc)
		return report(rc, ctx);
	is_model = tfs_tree_is_model(tree);
	tried = may_be_path(options, tree);
	rc = tried ? print_file(options, tree, &opened, ctx) : 0;
	tfs_tree_free(tree);
	if (!tried)
		return cat_tensor(options, NULL, ctx);
	if (opened || (rc != -ENOENT && rc != -EISDIR && rc != -ENOTDIR))
		/* A damaged file that did not open has just been logged. */
		return !opened && heard_of_damage && tfs_is_damage(rc) ? EXIT_DAMAGED
								       : report(rc, ctx);
	no_path = ctx->error;
	no_path.cure = "give a tensor's name, or a path as in the mount, such as raw/NAME.bin";
	/* Damage to an archive has been logged, and explains a missing name. */
	if (!options->plain_layout && (is_model || !heard_of_damage))
		return cat_tensor(options, &no_path, ctx);
	status = report(rc, ctx);
	return rc == -ENOENT && heard_of_damage ? EXIT_DAMAGED : status;
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	if (has_format(options, "csv") && options->flags & (FLAG_OFFSET | FLAG_LENGTH))
		return report(
			tfs_fail_usage(ctx, "--format csv takes a SLICE, not --offset or --length"),
			ctx);
	catch_signals(); /* so that what has been indexed is saved */
	if (options->flags & TENSOR_FLAGS || options->operands[2])
		return cat_tensor(options, NULL, ctx);
	return cat_path(options, ctx);
}

const struct command cat_command = {
	.name = "cat",
	.synopsis =
		"cat [--dtype T] [--transpose] [--format F] [OPTIONS] SOURCE PATH|TENSOR [SLICE]",
	.help = "Writes a tensor, or the file that a mount of SOURCE would have at PATH, to standard\n"
		"output. SLICE is written as in NumPy, and then only that part is read.\n"
		"\n"
		"  --dtype T            convert the values to f16, bf16, f32 or f64\n"
		"  --transpose          swap the last two axes, after slicing\n"
		"  --dequantize         write the weights that a quantised layer stands for\n"
		"  --format F           raw, npy, csv or hex (raw)\n"
		"  --offset N           start at this byte of the output\n"
		"  --length N           write at most this many bytes\n",
	.example = "cat model.gguf blk.0.attn_q.weight 192:256,: --dtype f16 > head.bin",
	.flags = TENSOR_FLAGS | FLAG_OFFSET | FLAG_LENGTH,
	.required_operands = 2,
	.most_operands = 3,
	.run = run,
};
