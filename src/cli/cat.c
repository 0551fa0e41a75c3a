#include "config.h"

#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "mount/mount.h"

#define PIPE_BYTES (1024 * 1024)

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
	rc = copy_source(&readahead, STDOUT_FILENO, &(bool){false}, ctx);
	tfs_readahead_end(&readahead);
	tfs_source_put(range);
	return rc;
}

static atomic_bool heard_of_damage;

static void log_fault(struct tfs_text lines)
{
	heard_of_damage = true;
	erase_progress();
	tfs_mount_log(lines);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	const char *path = options->operands[1];
	struct tfs_handle *handle = NULL;
	enum exit_status status;
	struct tfs_tree *tree;
	int rc;

	options->tree.log = log_fault;
	options->tree.unpack = options->plain_layout;
	rc = open_tree(options, options->operands[0], &tree, ctx);
	if (rc)
		return report(rc, ctx);
	show_progress("reading", path, tfs_tree_runtime(tree), 0);
	rc = tfs_handle_open_path(tree, path, &handle, ctx);
	end_progress();
	if (rc == -ENOENT || rc == -EISDIR || rc == -ENOTDIR)
		ctx->error.cure =
			"give a path as in the mount, such as raw/NAME.bin; model.json warns of tensors that are left out";
	if (!rc)
		rc = print_range(options, tfs_tree_runtime(tree), tfs_handle_source(handle), ctx);
	if (rc)
		tfs_error_set_file(ctx, path);
	/* A damaged file that did not open has just been logged. */
	status = !handle && heard_of_damage && tfs_is_damage(rc) ? EXIT_DAMAGED : report(rc, ctx);
	if (rc == -ENOENT && heard_of_damage)
		status = EXIT_DAMAGED;
	tfs_handle_close(handle);
	tfs_tree_free(tree);
	return status;
}

const struct command cat_command = {
	.name = "cat",
	.synopsis = "cat [--offset N] [--length N] SOURCE PATH",
	.help = "Writes the file that a mount of SOURCE would have at PATH to standard output.\n"
		"\n"
		"  --offset N           start at this byte\n"
		"  --length N           write at most this many bytes\n",
	.example = "cat model.safetensors png/wpe.weight.png > wpe.png",
	.flags = FLAG_OFFSET | FLAG_LENGTH,
	.required_operands = 2,
	.most_operands = 2,
	.run = run,
};
