/* Output and errors, and the walk over models that most commands are. */
#include "config.h"

#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "view/view.h"

#define FLUSH_BYTES 65536

enum exit_status report(int rc, struct tfs_ctx *ctx)
{
	struct tfs_buf line = {0};

	erase_progress();
	if (!rc)
		return EXIT_FINE;
	tfs_buf_error(&line, &ctx->error);
	if (rc != -EINTR)
		fprintf(stderr, "tensorfs: %s\n", line.failed ? "out of memory" : line.data);
	tfs_buf_free(&line);
	return tfs_is_damage(rc) ? EXIT_DAMAGED : EXIT_TROUBLE;
}

bool report_faults(const char *path, struct tfs_model *model)
{
	struct tfs_buf faults = {0}, folder = {0};
	const char *slash = strrchr(path, '/'), *line;

	erase_progress();
	tfs_model_copy_faults(model, &faults);
	tfs_buf_printable(&folder, (struct tfs_text){path, model->store && path[0] ? strlen(path)
							   : slash ? (size_t)(slash - path)
								   : 0});
	line = tfs_buf_text(&faults);
	for (const char *end; (end = strchr(line, '\n')); line = end + 1)
		fprintf(stderr, "tensorfs: %s%s%.*s\n", tfs_buf_text(&folder),
			folder.len ? "/" : "", (int)(end - line), line);
	tfs_buf_free(&faults);
	tfs_buf_free(&folder);
	return model->fault_count > 0;
}

void write_model_report(struct tfs_json_writer *json, const char *path, struct tfs_model *model)
{
	struct tfs_buf faults = {0};
	const char *line;

	tfs_json_put_string(tfs_json_key(json, "path"), path[0] ? path : ".");
	tfs_write_totals(json, model);
	tfs_write_warnings(json, model);
	tfs_model_copy_faults(model, &faults);
	tfs_json_begin_array(tfs_json_key(json, "errors"));
	line = tfs_buf_text(&faults);
	for (const char *end; (end = strchr(line, '\n')); line = end + 1)
		tfs_json_put_text(json, (struct tfs_text){line, (size_t)(end - line)});
	tfs_json_end_array(json);
	json->out->failed |= faults.failed;
	tfs_buf_free(&faults);
}

int write_all(int fd, const void *bytes, size_t len, struct tfs_ctx *ctx)
{
	for (size_t done = 0; done < len;) {
		ssize_t written = write(fd, (const char *)bytes + done, len - done);

		if (written < 0 && (errno != EINTR || tfs_check_cancel(ctx))) {
			int rc = tfs_fail_errno(ctx, "write");

			ctx->error.cure = NULL;
			return rc;
		}
		done += written < 0 ? 0 : (size_t)written;
	}
	return 0;
}

int flush_output(struct tfs_buf *out, bool all, struct tfs_ctx *ctx)
{
	int rc = tfs_buf_check(out, ctx);

	if (rc || (!all && out->len < FLUSH_BYTES))
		return rc;
	erase_progress();
	rc = write_all(STDOUT_FILENO, out->data, out->len, ctx);
	tfs_buf_truncate(out, 0);
	return rc;
}

int open_tree(struct options *options, const char *source, struct tfs_tree **tree,
	      struct tfs_ctx *ctx)
{
	options->tree.source = source;
	return tfs_tree_new(&options->tree, tree, ctx);
}

bool matches(const char *pattern, const struct tfs_tensor *tensor)
{
	return !pattern || fnmatch(pattern, tensor->name.data, 0) == 0;
}

static int on_model(void *arg, const char *path, struct tfs_model **model, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;
	int rc = visit->model(visit, path, *model, ctx);

	show_progress("reading", "", (*model)->runtime, 0);
	return rc;
}

static void on_unreadable(void *arg, struct tfs_ctx *ctx)
{
	struct visit *visit = arg;

	visit->status = worse(visit->status, report(-ctx->error.code, ctx));
}

static bool on_wants(void *arg, const char *path)
{
	struct visit *visit = arg;

	return !visit->wants || visit->wants(visit, path);
}

enum exit_status visit_models(struct options *options, struct visit *visit, struct tfs_ctx *ctx)
{
	struct tfs_visitor visitor = {on_model, on_unreadable, on_wants, visit};
	struct tfs_tree *tree;
	int rc = open_tree(options, options->operands[0], &tree, ctx);

	if (rc)
		return report(rc, ctx);
	visit->options = options;
	visit->is_model = tfs_tree_is_model(tree);
	if (visit->begin)
		visit->begin(visit);
	show_progress("reading", "", tfs_tree_runtime(tree), 0);
	rc = tfs_tree_visit(tree, &visitor, ctx);
	end_progress();
	if (!rc && visit->end)
		rc = visit->end(visit, ctx);
	visit->status = worse(visit->status, report(rc, ctx));
	tfs_tree_free(tree);
	return visit->status;
}
