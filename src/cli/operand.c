/* From an operand to the models that it stands for: all of them, or exactly one. */
#include "config.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/mounted.h"
#include "http/url.h"
#include "hub/names.h"
#include "quant/quant.h"

/* What the Trainer of transformers, Accelerate and DeepSpeed save beside the weights. */
static const char *const training_state[] = {
	"optimizer.*",	   "optimizer_[0-9]*",	  "scheduler.*",
	"scaler.pt*",	   "rng_state*.pth*",	  "random_states_[0-9]*",
	"training_args.*", "global_step[0-9]*/*", "rank[0-9]*-optimizer.pt*",
};

/* The search of a folder for its one model. */
struct search {
	struct operand *operand;
	struct tfs_buf path, rival; /* of the model that was taken, and of one as good */
	bool skips_state, skipped_state;
};

int dequantize(struct tfs_model *model, struct tfs_model **dequantized, struct tfs_ctx *ctx)
{
	int rc;

	*dequantized = NULL;
	rc = tfs_dequantize(model, model->store, dequantized, ctx);
	if (!rc && !(*dequantized)->layer_count) {
		tfs_model_free(*dequantized);
		*dequantized = NULL;
	}
	return rc;
}

static bool exists(const char *path)
{
	return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

int resolve_operands(struct options *options, unsigned count, struct tfs_ctx *ctx)
{
	int rc = 0;

	/* As a mount point, say, its secrets would end up in the mount table. */
	for (size_t i = count; i < MAX_OPERANDS; i++)
		if (options->operands[i] && tfs_is_url(options->operands[i]))
			return tfs_fail_usage(
				ctx, "operand %zu is a URL, which only a model may be", i + 1);
	for (size_t i = 0; !rc && i < count; i++) {
		const char *typed = options->operands[i];
		char path[PATH_MAX];

		if (tfs_is_url(typed)) {
			struct tfs_buf shown = {0};

			tfs_buf_source_name(&shown, typed);
			options->urls[i] = typed;
			options->operands[i] =
				shown.failed ? NULL : tfs_arena_string(&options->arena, shown.data);
			tfs_buf_free(&shown);
		} else if (tfs_hub_is_name(typed) && !exists(typed)) {
			rc = tfs_hub_resolve(typed, path, ctx);
			if (!rc)
				options->operands[i] = tfs_arena_string(&options->arena, path);
		}
		if (!options->operands[i])
			rc = tfs_no_memory(ctx);
	}
	return rc;
}

static void watch_opening(const struct tfs_runtime *runtime)
{
	if (runtime)
		show_progress("opening", "", runtime, 0);
	else
		end_progress();
}

int open_tree(struct options *options, const char *source, struct tfs_tree **tree,
	      struct tfs_ctx *ctx)
{
	struct rlimit files;

	/* Only here, so that the command of `run` inherits the limit that we were given. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	options->tree.source = source;
	options->tree.watch = watch_opening;
	for (size_t i = 0; i < MAX_OPERANDS; i++)
		if (source == options->operands[i] && options->urls[i])
			options->tree.source = options->urls[i];
	return tfs_tree_new(&options->tree, tree, ctx);
}

void add_model_name(struct tfs_buf *name, const struct options *options, const char *path)
{
	const char *source = options->operands[0], *plain = path[0] ? path : source;
	char *root = options->urls[0] ? NULL : realpath(source, NULL);
	struct tfs_buf whole = {0};
	size_t start = name->len;

	/* A model in a snapshot is a link to a blob, so such a SOURCE is taken as typed. */
	if (!path[0] || !root)
		tfs_buf_puts(&whole, source);
	else
		tfs_buf_printf(&whole, "%s/%s", root, path);
	if (!tfs_hub_name_of(tfs_buf_text(&whole), name) || name->len - start > strlen(plain)) {
		tfs_buf_truncate(name, start);
		tfs_buf_puts(name, plain);
	}
	tfs_buf_free(&whole);
	free(root);
}

static bool is_wanted(void *arg, const char *path)
{
	struct search *search = arg;

	for (size_t i = 0; search->skips_state && i < TFS_COUNT(training_state); i++) {
		if (fnmatch(training_state[i], path, 0) == 0 ||
		    fnmatch(training_state[i], strrchr(path, '/') ? strrchr(path, '/') + 1 : "",
			    0) == 0) {
			search->skipped_state = true;
			return false;
		}
	}
	return !search->rival.len || search->operand->model->is_beside;
}

/* A model that is shown beside its file counts only where there is no other kind. */
static int take_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct search *search = arg;
	struct tfs_model **taken = &search->operand->model;

	if (!*taken || ((*taken)->is_beside && !(*model)->is_beside)) {
		tfs_model_free(*taken);
		*taken = *model;
		*model = NULL;
		tfs_buf_truncate(&search->rival, 0);
		tfs_buf_truncate(&search->path, 0);
		tfs_buf_puts(&search->path, path);
	} else if ((*taken)->is_beside == (*model)->is_beside && !search->rival.len) {
		tfs_buf_puts(&search->rival, path);
	}
	return tfs_buf_check(&search->rival, ctx);
}

static void note_unreadable(void *arg, struct tfs_ctx *ctx)
{
	((struct search *)arg)->operand->unreadable = true;
	report(-ctx->error.code, ctx);
}

static int fail_no_model(const char *source, struct tfs_ctx *ctx)
{
	int rc = tfs_fail_usage(ctx, "no models found");

	tfs_error_set_file(ctx, source);
	return rc;
}

static int find_model(const char *source, struct operand *operand, struct tfs_ctx *ctx)
{
	struct search search = {.operand = operand, .skips_state = true};
	struct tfs_visitor visitor = {.model = take_model,
				      .unreadable = note_unreadable,
				      .wants = is_wanted,
				      .arg = &search};
	int rc;

	show_progress("reading", "", tfs_tree_runtime(operand->tree), 0);
	rc = tfs_tree_visit(operand->tree, &visitor, ctx);
	search.skips_state = false;
	if (!rc && !operand->model && search.skipped_state)
		rc = tfs_tree_visit(operand->tree, &visitor, ctx);
	if (!rc && !operand->model)
		rc = fail_no_model(source, ctx);
	if (!rc && search.rival.len)
		rc = tfs_cure(ctx,
			      tfs_fail(ctx, EINVAL, "holds several models, such as %s and %s",
				       tfs_buf_text(&search.path), search.rival.data),
			      "name one that tensorfs ls shows");
	tfs_buf_free(&search.path);
	tfs_buf_free(&search.rival);
	return rc;
}

static int open_mounted_model(struct options *options, const char *directory,
			      struct operand *operand, struct tfs_ctx *ctx)
{
	const char *source = NULL;
	int rc = choose_mounted_view(options, &directory, &source, ctx);

	if (!rc)
		rc = open_tree(options, source, &operand->tree, ctx);
	if (!rc)
		rc = find_model(source, operand, ctx);
	return rc ? rc : adopt_mounted_state(directory, operand->model, ctx);
}

int open_operand(struct options *options, const char *source, struct operand *operand,
		 struct tfs_ctx *ctx)
{
	const char *behind = source_behind_mount(options, source);
	int rc;

	if (is_mounted_model(behind))
		rc = open_mounted_model(options, behind, operand, ctx);
	else if (!(rc = open_tree(options, behind, &operand->tree, ctx)))
		rc = find_model(source, operand, ctx);
	if (rc)
		tfs_error_set_file(ctx, source);
	else if (options->flags & (FLAG_DEQUANTIZE | FLAG_MATCH))
		rc = dequantize(operand->model, &operand->dequantized, ctx);
	return rc;
}

/* A worker may still hold a tensor of the rearranged model, which borrows the name of its file. */
void close_operand(struct operand *operand)
{
	end_progress();
	if (operand->rearranged)
		tfs_pool_drain(operand->rearranged->runtime->pool);
	tfs_model_free(operand->rearranged);
	tfs_model_free(operand->dequantized);
	tfs_model_free(operand->model);
	tfs_tree_free(operand->tree);
}

static int visit_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;
	struct tfs_model *dequantized = NULL;
	int rc =
		visit->options->flags & FLAG_DEQUANTIZE ? dequantize(*model, &dequantized, ctx) : 0;

	visit->found_model = true;
	if (!rc)
		rc = visit->model(visit, path, dequantized ? dequantized : *model, ctx);
	tfs_model_free(dequantized);
	show_progress("reading", "", (*model)->runtime, 0);
	return rc;
}

static void visit_unreadable(void *arg, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;

	visit->status = worse(visit->status, report(-ctx->error.code, ctx));
}

enum exit_status visit_models(struct options *options, struct visit *visit, struct tfs_ctx *ctx)
{
	const char *source = source_behind_mount(options, options->operands[0]);
	bool is_mounted = is_mounted_model(source);
	struct operand operand = {0};
	int rc;

	if (is_mounted && visit->visitor.verifies)
		have_mount_verify(source);
	rc = is_mounted ? open_operand(options, source, &operand, ctx)
			: open_tree(options, source, &operand.tree, ctx);
	visit->options = options;
	visit->visitor.model = visit_model;
	visit->visitor.unreadable = visit_unreadable;
	visit->visitor.arg = visit;
	visit->status = operand.unreadable ? EXIT_TROUBLE : EXIT_FINE;
	if (!rc) {
		visit->found_model = operand.model != NULL;
		visit->is_model = operand.model || tfs_tree_is_model(operand.tree);
		show_progress("reading", "", tfs_tree_runtime(operand.tree), 0);
		rc = operand.model ? visit->model(visit, "", model_of(&operand), ctx)
				   : tfs_tree_visit(operand.tree, &visit->visitor, ctx);
		end_progress();
	}
	if (!rc && visit->end)
		rc = visit->end(visit, ctx);
	if (!visit->found_model && !visit->status && operand.tree && (!rc || rc == -EINVAL))
		rc = fail_no_model(source, ctx);
	visit->status = worse(visit->status, report(rc, ctx));
	close_operand(&operand);
	return visit->status;
}

static bool note_model(void *arg, const char *path)
{
	(void)path;
	*(atomic_bool *)arg = true;
	return false;
}

static bool has_noted_model(void *arg)
{
	return *(atomic_bool *)arg;
}

static void ignore_unreadable(void *arg, struct tfs_ctx *ctx)
{
	(void)arg;
	(void)ctx;
}

/* Loads no model, and stops at the first. */
static bool holds_model(const struct options *options, const char *folder)
{
	struct tfs_tree_config config = options->tree;
	atomic_bool found = false;
	struct tfs_ctx ctx = {.cancelled = has_noted_model, .cancel_arg = &found};
	struct tfs_tree *tree = NULL;

	config.source = folder;
	config.links_inside_only = config.shared = false;
	if (tfs_tree_new(&config, &tree, &ctx) == 0)
		tfs_tree_visit(tree,
			       &(struct tfs_visitor){.unreadable = ignore_unreadable,
						     .wants = note_model,
						     .arg = &found},
			       &ctx);
	tfs_tree_free(tree);
	return found;
}

/* Whether a path is a canonical folder or lies in it. Its last name may be a link, or missing. */
static bool is_within(const char *path, const char *folder)
{
	char copy[PATH_MAX], canonical[PATH_MAX];
	struct stat status;
	size_t len = strlen(folder);

	snprintf(copy, sizeof(copy), "%s", path);
	if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
		path = dirname(copy);
	return realpath(path, canonical) && strncmp(canonical, folder, len) == 0 &&
	       (!canonical[len] || canonical[len] == '/' || len == 1);
}

int refuse_to_hide_models(const struct options *options, struct tfs_ctx *ctx)
{
	const char *source = options->operands[0], *mount_point = options->operands[1];
	char folder[PATH_MAX];
	struct stat status;
	int rc;

	if (!realpath(mount_point, folder) || (!options->urls[0] && is_within(source, folder)) ||
	    !holds_model(options, folder))
		return 0;
	rc = tfs_fail(ctx, EINVAL, "%s",
		      stat(folder, &status) == 0 && S_ISREG(status.st_mode)
			      ? "a model, and not a directory"
			      : "holds a model, which a mount would hide");
	tfs_error_set_file(ctx, mount_point);
	return tfs_cure(ctx, rc, "name a command, such as tensorfs diff or tensorfs mount");
}
