#include "config.h"

#include "view/destination.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/directories.h"
#include "catalog/folder.h"

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Leaves only those who may pass each folder from the root of the disk down to the model's. */
static void narrow_by_folders(struct tfs_access *access, struct tfs_folder folder)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "./%s", folder.directory);
	for (char *slash = strchr(path, '\0'); slash; slash = strrchr(path, '/')) {
		struct tfs_file_info info = {0};

		*slash = '\0';
		tfs_disk_stat(folder.disk, "", path, &info, &(struct tfs_ctx){0});
		tfs_access_narrow(access, tfs_access_map(info.access, S_IXOTH, S_IROTH));
	}
}

/* The names of a private model's tensors are private too, and so is a private folder's copy. */
static mode_t directory_mode(struct tfs_destination *destination)
{
	struct tfs_store *store = destination->model->store;
	struct tfs_access access = tfs_store_access(store);
	struct tfs_access ours = {.mode = TFS_ALL_READ, .uid = geteuid(), .gid = getegid()};
	struct stat status;
	mode_t readers;

	if (destination->directory_mode)
		return destination->directory_mode;
	if (stat(destination->source, &status) == 0 && S_ISDIR(status.st_mode))
		narrow_by_folders(&access, tfs_store_folder(store));
	readers = tfs_access_common(ours, access);
	return destination->directory_mode = S_IRWXU | readers | readers >> 1 | readers >> 2;
}

static int open_root(struct tfs_destination *destination, struct tfs_ctx *ctx)
{
	const char *root = destination->directory;
	int rc;

	if (!destination->is_open && tfs_make_directories(root, directory_mode(destination))) {
		destination->root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
		destination->is_open = destination->root_fd >= 0;
	}
	if (destination->is_open)
		return 0;
	rc = tfs_cure(ctx, tfs_fail_errno(ctx, "make the directory"), NULL);
	tfs_error_set_file(ctx, root);
	return rc;
}

/* Opens the directory that holds the path's last name, making it if need be; or returns -1. */
static int open_parent(struct tfs_destination *destination, const char **path)
{
	int fd = openat(destination->root_fd, ".", DIRECTORY_FLAGS);

	for (const char *slash; fd >= 0 && (slash = strchr(*path, '/')); *path = slash + 1) {
		char name[NAME_MAX + 1];
		int inner = -1;

		snprintf(name, sizeof(name), "%.*s", (int)(slash - *path), *path);
		if (mkdirat(fd, name, directory_mode(destination)) == 0 || errno == EEXIST)
			inner = openat(fd, name, DIRECTORY_FLAGS);
		close(fd);
		fd = inner;
	}
	return fd;
}

/* Of a file in the model's folder, or all zeros. */
static struct tfs_file_info info_of(const struct tfs_model *model, const char *name)
{
	struct tfs_folder folder = tfs_store_folder(model->store);
	struct tfs_file_info info;

	return tfs_disk_stat(folder.disk, folder.directory, name, &info, &(struct tfs_ctx){0})
		       ? (struct tfs_file_info){0}
		       : info;
}

/* The model's files, then those that it watches, of which there can be more later. NULL ends them.
 */
static const char *input_name(const struct tfs_model *model, size_t index)
{
	if (index < model->files.count)
		return model->files.items[index].name;
	index -= model->files.count;
	if (model->parent && index < model->parent->watches.count)
		return model->parent->watches.items[index].name;
	index -= model->parent ? model->parent->watches.count : 0;
	return index < model->watches.count ? model->watches.items[index].name : NULL;
}

static int fail_input(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EEXIST, "is a file of the model itself"),
			"choose another directory");
}

/* Fails if `name` in `parent` leads to a file of the model. */
static int refuse_input(struct tfs_destination *destination, const char *path, int parent,
			const char *name, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = destination->model;
	const char *input;
	struct stat status;
	bool is_beside;
	uint64_t id, mtime_ns;

	if (fstatat(parent, name, &status, 0) &&
	    fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
		return 0;
	id = tfs_info_of(&status).id;
	mtime_ns = tfs_info_of(&status).version.mtime_ns;
	if (!stat(destination->source, &status) && tfs_info_of(&status).id == id)
		return fail_input(ctx);
	if (model->is_directory && info_of(model, path).id == id) /* it does not list its files */
		return fail_input(ctx);
	/* There the name counts too, since a link to a blob that was compressed leads to nothing.
	 */
	is_beside = !fstat(parent, &status) && tfs_info_of(&status).id == info_of(model, ".").id;
	for (size_t i = 0; (input = input_name(model, i)); i++) {
		if (i == destination->input_ids.count) {
			struct tfs_file_info info = info_of(model, input);

			if (!TFS_PUSH(&destination->input_ids))
				return tfs_no_memory(ctx);
			destination->input_ids.items[i] = info.id;
			destination->latest_input_ns =
				tfs_max(destination->latest_input_ns, info.version.mtime_ns);
		}
		if (destination->input_ids.items[i] == id || (is_beside && !strcmp(input, name)))
			return fail_input(ctx);
	}
	/* A mount hides which files it is made from, but shows the time of the latest. */
	if (destination->through_mount && destination->force &&
	    mtime_ns <= destination->latest_input_ns)
		return tfs_cure(ctx, tfs_fail(ctx, EEXIST, "may be a file that the mount shows"),
				"choose another directory, or name the model's source");
	return 0;
}

static int name_file(const char *path, int rc, struct tfs_ctx *ctx)
{
	if (rc)
		tfs_error_set_file(ctx, path);
	return rc == -EEXIST ? tfs_cure(ctx, rc, "use --force to replace it") : rc;
}

int tfs_destination_open(struct tfs_destination *destination, const char *path,
			 struct tfs_output *output, struct tfs_ctx *ctx)
{
	const char *name = path;
	int rc = open_root(destination, ctx), parent;

	*output = (struct tfs_output){.fd = -1, .directory_fd = -1};
	if (rc)
		return rc;
	parent = output->directory_fd = open_parent(destination, &name);
	if (parent < 0)
		return name_file(path, tfs_cure(ctx, tfs_fail_errno(ctx, "write"), NULL), ctx);
	rc = refuse_input(destination, path, parent, name, ctx);
	if (rc) {
		tfs_error_set_file(ctx, path);
		return rc;
	}
	rc = tfs_output_open(output, parent, name, destination->force ? TFS_OUTPUT_REPLACE : 0,
			     ctx);
	return name_file(path, rc, ctx);
}

int tfs_destination_commit(const struct tfs_destination *destination, const char *path,
			   struct tfs_output *output, struct tfs_ctx *ctx)
{
	tfs_output_share(output, tfs_store_access(destination->model->store));
	return name_file(path, tfs_output_commit(output, ctx), ctx);
}

void tfs_destination_close(struct tfs_output *output)
{
	tfs_output_close(output);
	if (output->directory_fd >= 0)
		close(output->directory_fd);
	output->directory_fd = -1;
}

enum tfs_presence tfs_destination_compare(const struct tfs_destination *destination,
					  const char *path, struct tfs_text bytes)
{
	int fd = openat(destination->root_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char *found;
	bool same;

	if (fd < 0)
		return errno == ENOENT ? TFS_FILE_ABSENT : TFS_FILE_DIFFERENT;
	found = malloc(bytes.len + 1);
	same = found && read(fd, found, bytes.len + 1) == (ssize_t)bytes.len &&
	       memcmp(found, bytes.data, bytes.len) == 0;
	free(found);
	close(fd);
	return same ? TFS_FILE_SAME : TFS_FILE_DIFFERENT;
}

void tfs_destination_end(struct tfs_destination *destination)
{
	if (destination->is_open)
		close(destination->root_fd);
	free(destination->input_ids.items);
}
