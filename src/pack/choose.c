/*
 * Finds the files to replace. For packing they are those that hold the tensors of sound models.
 * Unpacking must work whatever state a model is in, so in a folder it goes by names alone.
 */
#include "config.h"

#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "http/url.h"
#include "hub/shelter.h"
#include "pack/internal.h"

/* Samples may be out by this much, so a file that comes close is packed to see. */
#define ESTIMATE_MARGIN_PERCENT 2

#define LINK_REASON "a symbolic link leads to it, and only those to a cache's blobs are followed"

struct choice {
	struct tfs_pack_job *job;
	const char *root; /* canonical */
	size_t models;
};

static struct tfs_pack_file *find_file(const struct tfs_pack_job *job, struct tfs_text path)
{
	struct tfs_hash_search search = {.hash = tfs_hash(path.data, path.len, 0)};
	size_t at;

	while (tfs_hash_next(&job->paths, &search, &at))
		if (tfs_text_is(path, job->files.items[at].path))
			return &job->files.items[at];
	return NULL;
}

/* Takes over the file. Of two ways to one path, the first that allows the work counts. */
static int add_file(struct tfs_pack_job *job, struct tfs_pack_file *file, struct tfs_ctx *ctx)
{
	struct tfs_pack_file *slot = file->path ? find_file(job, tfs_text_of(file->path)) : NULL;
	int rc = 0;

	if (!slot) {
		slot = TFS_PUSH(&job->files);
		if (!slot ||
		    (file->path &&
		     !tfs_hash_add(&job->paths, tfs_hash(file->path, strlen(file->path), 0),
				   job->files.count - 1)))
			rc = tfs_no_memory(ctx);
	} else if (slot->outcome == TFS_PACK_PENDING || file->outcome != TFS_PACK_PENDING) {
		slot = NULL;
	}
	if (slot) {
		tfs_pack_file_free(slot);
		*slot = *file;
		*file = (struct tfs_pack_file){0};
	}
	tfs_pack_file_free(file);
	return rc;
}

/* Joins the two, and takes each ".." as a step back in the text, whatever links there are. */
static bool join_path(const char *root, const char *relative, char path[PATH_MAX])
{
	size_t len = strcmp(root, "/") == 0 ? 0 : strlen(root);

	memcpy(path, root, len);
	for (const char *rest = relative; *rest; rest += strspn(rest, "/")) {
		struct tfs_text name = {rest, strcspn(rest, "/")};

		rest += name.len;
		if (tfs_text_is(name, "..")) {
			while (len && path[--len] != '/')
				;
		} else if (name.len && !tfs_text_is(name, ".")) {
			if (len + 1 + name.len >= PATH_MAX)
				return false;
			path[len++] = '/';
			memcpy(path + len, name.data, name.len);
			len += name.len;
		}
	}
	path[len] = '\0';
	return len > 0;
}

static const char *name_under(const char *root, const char *path)
{
	size_t len = strlen(root);

	return strncmp(path, root, len) == 0 && path[len] == '/' ? path + len + 1 : path;
}

/* Whether no link lies on the way to a file, but for blobs/, which often leads to another disk. */
static bool is_reached_directly(const char *path)
{
	const char *name = basename(path), *blobs = strstr(path, "/" TFS_BLOBS "/");
	char folder[PATH_MAX], real[PATH_MAX];

	snprintf(folder, sizeof(folder), "%.*s",
		 (int)((blobs && tfs_is_blob_name(name) ? blobs : name - 1) - path), path);
	return !folder[0] || (realpath(folder, real) && strcmp(folder, real) == 0);
}

/* Writes where the file really is. False if it takes a link that may not be followed. */
static bool resolve(const char *path, char real[PATH_MAX])
{
	struct stat status;

	if (!is_reached_directly(path) || lstat(path, &status) != 0)
		return false;
	return S_ISLNK(status.st_mode) ? tfs_blob_of_link(path, real)
				       : realpath(path, real) != NULL;
}

/* Fills in a file from its absolute path, and gives it an outcome if it cannot be replaced. */
static int examine(const struct choice *choice, const char *path, struct tfs_pack_file *file,
		   struct tfs_ctx *ctx)
{
	char real[PATH_MAX];
	bool allowed = resolve(path, real);

	file->is_blob = allowed && tfs_is_blob_name(basename(real));
	file->path = strdup(allowed ? real : path);
	file->name = strdup(name_under(choice->root, path));
	if (!file->path || !file->name)
		return tfs_no_memory(ctx);
	if (!allowed)
		return tfs_pack_leave(file, TFS_PACK_REFUSED, ctx, LINK_REASON);
	if (lstat(real, &file->status) != 0 || !S_ISREG(file->status.st_mode))
		return tfs_pack_leave(file, TFS_PACK_REFUSED, ctx, "it is no regular file");
	if (file->status.st_nlink > 1)
		return tfs_pack_leave(file, TFS_PACK_REFUSED, ctx,
				      "it has other hard links, which would keep its space in use");
	return 0;
}

static bool is_packed_name(const char *path)
{
	return tfs_text_ends(tfs_text_of(path), TFS_TFZ_SUFFIX) &&
	       strlen(basename(path)) > strlen(TFS_TFZ_SUFFIX);
}

/* Finds the packed form of a file, in its shelter if it is there. */
static bool find_packed(const char *plain, char packed[PATH_MAX], struct stat *status)
{
	if (tfs_packed_path(plain, packed) && lstat(packed, status) == 0)
		return true;
	return snprintf(packed, PATH_MAX, "%s" TFS_TFZ_SUFFIX, plain) < PATH_MAX &&
	       lstat(packed, status) == 0;
}

/* For a packed file, the name that it had, or a link to that name: adds the packed file. */
static int add_packed(struct choice *choice, const char *path, struct tfs_ctx *ctx)
{
	struct tfs_pack_file file = {0};
	char plain[PATH_MAX], packed[PATH_MAX];
	bool is_link = !is_packed_name(path) && tfs_blob_of_link(path, plain);
	struct stat status;
	int rc;

	if (is_packed_name(path))
		tfs_unpacked_path(path, plain);
	else if (!is_link)
		snprintf(plain, sizeof(plain), "%s", path);
	if (!find_packed(plain, packed, &status) || S_ISDIR(status.st_mode))
		return 0;
	rc = examine(choice, packed, &file, ctx);
	if (!rc && S_ISLNK(status.st_mode))
		rc = tfs_pack_leave(&file, TFS_PACK_REFUSED, ctx, "it is a symbolic link");
	if (!rc && is_link) {
		free(file.name);
		file.name = strdup(name_under(choice->root, path));
		rc = file.name ? 0 : tfs_no_memory(ctx);
	}
	if (!rc)
		rc = add_file(choice->job, &file, ctx);
	tfs_pack_file_free(&file);
	return rc;
}

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int take_entry(struct choice *choice, FTS *walk, FTSENT *entry, struct tfs_ctx *ctx)
{
	switch (entry->fts_info) {
	case FTS_DNR:
	case FTS_ERR:
	case FTS_NS:
		errno = entry->fts_errno;
		tfs_fail_errno(ctx, "list");
		tfs_error_set_file(ctx, entry->fts_path);
		choice->job->unreadable(choice->job, ctx);
		return 0;
	case FTS_SL:
		if (strcmp(entry->fts_name, TFS_BLOBS) == 0)
			fts_set(walk, entry, FTS_FOLLOW);
		return add_packed(choice, entry->fts_path, ctx);
	case FTS_F:
		return is_packed_name(entry->fts_path) ? add_packed(choice, entry->fts_path, ctx)
						       : 0;
	default:
		return tfs_check_cancel(ctx);
	}
}

static int walk_for_packed(struct choice *choice, char *root, struct tfs_ctx *ctx)
{
	FTS *walk = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, compare_entries);
	FTSENT *entry;
	int rc = 0;

	if (!walk)
		return tfs_fail_errno(ctx, "list");
	while (!rc && (entry = fts_read(walk)))
		rc = take_entry(choice, walk, entry, ctx);
	if (!rc && errno) /* which fts_read() clears at the end */
		rc = tfs_fail_errno(ctx, "list");
	fts_close(walk);
	return rc;
}

static int choose_to_unpack(struct choice *choice, const struct tfs_model *model,
			    struct tfs_ctx *ctx)
{
	char path[PATH_MAX];
	int rc = 0;

	for (size_t i = 0; !rc && i < model->files.count; i++)
		if (model->files.items[i].path &&
		    join_path(choice->root, model->files.items[i].path, path))
			rc = add_packed(choice, path, ctx);
	return rc;
}

static int estimate(const struct choice *choice, const struct tfs_model *model,
		    struct tfs_source *source, struct tfs_pack_file *file, struct tfs_ctx *ctx)
{
	struct tfs_tfz_plan plan = {
		.original = source, .runs = file->runs.items, .run_count = file->runs.count};
	int rc;

	choice->job->step("sampling", file->name, model->runtime, 0);
	file->plain_bytes = source->size;
	rc = tfs_tfz_estimate(model->runtime, &plan, &file->packed_bytes, ctx);
	if (!rc && !tfs_pack_shrinks_by(
			   file, TFS_PACK_LEAST_PERCENT -
					 (choice->job->dry_run ? 0 : ESTIMATE_MARGIN_PERCENT)))
		return tfs_pack_leave_unshrunk(file, ctx);
	return rc;
}

/* Leaves the name NULL for a file that is not worth a word, such as an index. */
static int judge_file(const struct choice *choice, const char *model_path,
		      const struct tfs_model *model, const struct tfs_model_file *stored,
		      struct tfs_pack_file *file, struct tfs_ctx *ctx)
{
	const struct tfs_pack_file *known;
	char path[PATH_MAX];
	int rc;

	if (!stored->compression && !file->runs.count)
		return 0;
	if (!stored->path || !join_path(choice->root, stored->path, path)) {
		file->name = strdup(model_path[0] ? model_path : stored->name);
		rc = file->name ? tfs_pack_leave(file, TFS_PACK_REFUSED, ctx,
						 "it is split by bytes; join its parts first")
				: tfs_no_memory(ctx);
	} else {
		rc = examine(choice, path, file, ctx);
	}
	if (!rc && stored->compression)
		return tfs_pack_leave(
			file, TFS_PACK_NEEDLESS, ctx, "it is %s already",
			strcmp(stored->compression, tfs_tfz.name) == 0 ? "packed" : "compressed");
	if (rc || file->outcome != TFS_PACK_PENDING)
		return rc;
	known = find_file(choice->job, tfs_text_of(file->path));
	if (known && known->outcome != TFS_PACK_REFUSED)
		return tfs_pack_leave(file, TFS_PACK_NEEDLESS, ctx, "another model has it too");
	return estimate(choice, model, stored->source, file, ctx);
}

/* Verifying takes long, so only a model that has a file to pack is verified. */
static int judge_files(const struct choice *choice, const char *path, struct tfs_model *model,
		       struct tfs_pack_file *files, struct tfs_ctx *ctx)
{
	bool pending = false;
	int rc = tfs_pack_plan(model, files, ctx);

	for (size_t i = 0; !rc && i < model->files.count; i++) {
		rc = judge_file(choice, path, model, &model->files.items[i], &files[i], ctx);
		pending |= files[i].path && files[i].outcome == TFS_PACK_PENDING;
	}
	if (rc || !pending || choice->job->dry_run)
		return rc;
	choice->job->step("verifying", path, model->runtime, model->stored_bytes);
	return tfs_model_verify(model, ctx);
}

static int leave_model(struct choice *choice, const char *path, enum tfs_pack_outcome outcome,
		       const char *reason, struct tfs_ctx *ctx)
{
	const char *name = path[0] ? path : choice->job->tree.source;
	struct tfs_pack_file file = {.name = strdup(name)};
	int rc;

	rc = file.name ? tfs_pack_leave(&file, outcome, ctx, "%s", reason) : tfs_no_memory(ctx);
	if (!rc)
		rc = add_file(choice->job, &file, ctx);
	tfs_pack_file_free(&file);
	return rc;
}

/* The packed twin of a file that is to be packed is that file's business. */
static bool is_twin(const struct tfs_pack_job *job, const struct tfs_pack_file *file)
{
	char plain[PATH_MAX];

	if (!file->path || !is_packed_name(file->path))
		return false;
	tfs_unpacked_path(file->path, plain);
	return find_file(job, tfs_text_of(plain));
}

static int choose_to_pack(struct choice *choice, const char *path, struct tfs_model *model,
			  struct tfs_ctx *ctx)
{
	struct tfs_pack_file *files;
	int rc = 0;

	if (model->is_directory)
		return leave_model(choice, path, TFS_PACK_NEEDLESS,
				   "a store of chunks has codecs of its own", ctx);
	files = calloc(model->files.count + 1, sizeof(*files));
	if (!files)
		return tfs_no_memory(ctx);
	if (!model->fault_count)
		rc = tfs_model_absorb(model, judge_files(choice, path, model, files, ctx), ctx);
	if (!rc && model->fault_count) {
		choice->job->faults(choice->job, path, model);
		rc = leave_model(choice, path, TFS_PACK_REFUSED, "it is damaged or unfinished",
				 ctx);
	}
	for (size_t i = 0; i < model->files.count; i++) {
		if (!rc && !model->fault_count && files[i].name && !is_twin(choice->job, &files[i]))
			rc = add_file(choice->job, &files[i], ctx);
		tfs_pack_file_free(&files[i]);
	}
	free(files);
	return rc;
}

static int on_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct choice *choice = arg;

	choice->models++;
	return choice->job->unpack ? choose_to_unpack(choice, *model, ctx)
				   : choose_to_pack(choice, path, *model, ctx);
}

static void on_unreadable(void *arg, struct tfs_ctx *ctx)
{
	struct tfs_pack_job *job = ((struct choice *)arg)->job;

	job->unreadable(job, ctx);
}

/* A link such as latest.pt is no obstacle if its file is packed under its own name. */
static int excuse_links(struct tfs_pack_job *job, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < job->files.count; i++) {
		struct tfs_pack_file *file = &job->files.items[i], *target = NULL;
		char real[PATH_MAX];

		if (file->outcome == TFS_PACK_REFUSED && file->path && realpath(file->path, real))
			target = find_file(job, tfs_text_of(real));
		if (target && target->outcome == TFS_PACK_PENDING)
			rc = tfs_pack_leave(
				file, TFS_PACK_NEEDLESS, ctx,
				"it is a link to %s, and while that is packed only tensorfs can follow it",
				target->name);
	}
	return rc;
}

static int visit_models(struct choice *choice, const char *source, struct tfs_ctx *ctx)
{
	struct tfs_visitor visitor = {
		.model = on_model, .unreadable = on_unreadable, .arg = choice};
	struct tfs_tree_config config = choice->job->tree;
	struct tfs_tree *tree;
	int rc;

	config.source = source;
	rc = tfs_tree_new(&config, &tree, ctx);
	if (rc)
		return rc;
	choice->root = tfs_disk_root(tfs_tree_disk(tree));
	if (!choice->root[0])
		rc = tfs_cure(ctx,
			      tfs_fail(ctx, EINVAL, "the files of an archive cannot be replaced"),
			      "take them out of it first");
	if (!rc)
		rc = tfs_tree_visit(tree, &visitor, ctx);
	if (!rc)
		rc = excuse_links(choice->job, ctx);
	if (!rc && !choice->models && !choice->job->unpack)
		rc = tfs_cure(ctx, tfs_fail(ctx, ENOENT, "holds no model"), NULL);
	if (rc)
		tfs_error_set_file(ctx, source);
	choice->job->step("", "", NULL, 0);
	tfs_tree_free(tree);
	return rc;
}

/* A packed file stands for its model, if it is part of one, and otherwise for itself. */
static int choose_by_file(struct choice *choice, const char *source, struct tfs_ctx *ctx)
{
	const char *name = basename(source);
	char folder[PATH_MAX], root[PATH_MAX], path[PATH_MAX];
	int rc = 0;

	snprintf(folder, sizeof(folder), "%.*s.", (int)(name - source), source);
	choice->root = realpath(folder, root);
	if (choice->root && join_path(root, name, path))
		rc = add_packed(choice, path, ctx);
	if (!rc)
		rc = visit_models(choice, source, ctx);
	return choice->job->files.count && !tfs_ends_request(rc) ? 0 : rc;
}

/* So that a command can be repeated, a name that is gone stands for the file that replaced it. */
static const char *find_source(const char *source, char twin[PATH_MAX])
{
	size_t len = strlen(source) - (is_packed_name(source) ? strlen(TFS_TFZ_SUFFIX) : 0);
	struct stat status;

	snprintf(twin, PATH_MAX, "%.*s%s", (int)len, source, source[len] ? "" : TFS_TFZ_SUFFIX);
	return lstat(source, &status) != 0 && lstat(twin, &status) == 0 ? twin : source;
}

int tfs_pack_choose(struct tfs_pack_job *job, struct tfs_ctx *ctx)
{
	struct choice choice = {.job = job};
	char twin[PATH_MAX], root[PATH_MAX];
	const char *source;
	struct stat status;

	if (tfs_is_url(job->tree.source))
		return tfs_cure(ctx, tfs_fail(ctx, EINVAL, "the files of a URL cannot be replaced"),
				"download the model first");
	source = find_source(job->tree.source, twin);
	if (!job->unpack)
		return visit_models(&choice, source, ctx);
	choice.root = realpath(source, root);
	if (choice.root && stat(root, &status) == 0 && S_ISDIR(status.st_mode))
		return walk_for_packed(&choice, root, ctx);
	return choose_by_file(&choice, source, ctx);
}
