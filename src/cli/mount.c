#include "config.h"

#include "cli/mount.h"

#include "mount/unmount.h"

enum exit_status mount_source(struct options *options, struct tfs_mount_config config,
			      struct tfs_ctx *ctx)
{
	char mount_point[PATH_MAX] = "";
	struct tfs_tree *tree = NULL;
	enum exit_status status;
	bool readable = true;
	int rc = tfs_mount_prepare(config.mount_point, mount_point, ctx);

	config.mount_point = mount_point;
	config.fuse_options = tfs_buf_text(&options->fuse_options);
	options->tree.mount_point = mount_point;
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

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	struct tfs_mount_config config = {.mount_point = options->operands[1],
					  .foreground = options->flags & FLAG_FOREGROUND};

	return mount_source(options, config, ctx);
}

static enum exit_status run_umount(struct options *options, struct tfs_ctx *ctx)
{
	return report(tfs_unmount(options->operands[0], ctx), ctx);
}

const struct command umount_command = {
	.name = "umount",
	.synopsis = "umount MOUNTPOINT",
	.help = "Unmounts a tensorfs mount, even if its daemon is dead. It leaves any other alone.\n",
	.example = "umount mnt",
	.required_operands = 1,
	.most_operands = 1,
	.run = run_umount,
};

const struct command mount_command = {
	.name = "mount",
	.synopsis = "mount [-f] [-o SETTINGS] SOURCE MOUNTPOINT",
	.help = "Mounts a folder of models, or one model, and shows each tensor as a file.\n"
		"Settings that are not listed here, such as allow_other, go to FUSE.\n"
		"\n"
		"  -f                   stay in the foreground, and log to stderr\n",
	.example = "mount models mnt",
	.flags = FLAG_FOREGROUND,
	.required_operands = 2,
	.most_operands = 2,
	.mounts = true,
	.run = run,
};
