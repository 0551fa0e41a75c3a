#include "config.h"

#include "mount/mount.h"

#include <stdlib.h>

#include "cli/cli.h"

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	char mount_point[PATH_MAX] = "", source[PATH_MAX];
	struct tfs_mount_config config = {
		.source = options->operands[0],
		.mount_point = mount_point,
		.fuse_options = tfs_buf_text(&options->fuse_options),
		.foreground = options->flags & FLAG_FOREGROUND,
	};
	struct tfs_tree *tree = NULL;
	enum exit_status status;
	bool readable = true;
	int rc = 0;

	/* A SOURCE that is not there is reported, with no mount point made for it. */
	if (!realpath(config.source, source) && errno != ENOTCONN) {
		rc = open_tree(options, config.source, &tree, ctx);
		tfs_tree_free(tree);
		tree = NULL;
	}
	if (!rc)
		rc = tfs_mount_prepare(options->operands[1], mount_point, ctx);
	options->tree.mount_point = mount_point;
	config.source = realpath(config.source, source) ? source : config.source;
	options->tree.log = tfs_mount_log;
	options->tree.unpack = options->plain_layout;
	if (!rc)
		rc = open_tree(options, options->operands[0], &tree, ctx);
	if (!rc) {
		show_progress("reading", options->operands[0], tfs_tree_runtime(tree),
			      tfs_tree_stored_bytes(tree));
		rc = tfs_tree_preload(tree, &readable, ctx);
		end_progress();
	}
	if (!rc && readable)
		rc = tfs_mount_serve(tree, &config, ctx);
	status = rc || readable ? report(rc, ctx) : EXIT_DAMAGED;
	tfs_tree_free(tree);
	return status;
}

const struct command mount_command = {
	.synopsis = "[-f] [-o SETTINGS] SOURCE MOUNTPOINT",
	.help = "Mounts a directory of models, or one model, and shows each tensor as a file.\n"
		"Unmount with: fusermount3 -u MOUNTPOINT. The commands need no mount; see\n"
		"tensorfs help COMMAND. Other settings, such as allow_other, go to FUSE.\n"
		"\n"
		"  -f                   stay in the foreground, and log to stderr\n",
	.example = "models mnt",
	.flags = FLAG_FOREGROUND,
	.required_operands = 2,
	.most_operands = 2,
	.mounts = true,
	.run = run,
};
