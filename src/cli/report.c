/* What the commands write: output, errors, faults, and what a mistyped word may mean. */
#include "config.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/cli.h"
#include "disk/output.h"
#include "quant/quant.h"
#include "view/view.h"

#define FLUSH_BYTES 65536
#define SUGGESTIONS 5
#define COMPARED_BYTES 128
#define EDIT_COST 8 /* where leaving out the start or the end of a name costs 1 for each byte */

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

void print_note(const char *path, const char *note)
{
	struct tfs_buf line = {0};

	tfs_buf_printable(&line, tfs_text_of(path));
	tfs_buf_puts(&line, path[0] ? ": " : "");
	tfs_buf_printable(&line, tfs_text_of(note));
	erase_progress();
	fprintf(stderr, "tensorfs: %s\n", line.failed ? "out of memory" : tfs_buf_text(&line));
	tfs_buf_free(&line);
}

/* Where the files lie that the model's faults name. */
static struct tfs_text folder_of(const char *path, const struct tfs_model *model)
{
	const char *slash = strrchr(path, '/');

	if (model->is_directory)
		return tfs_text_of(path);
	return (struct tfs_text){path, slash ? (size_t)(slash - path) : 0};
}

bool report_faults(const char *path, struct tfs_model *model)
{
	struct tfs_text folder = folder_of(path, model);
	struct tfs_buf line = {0};

	erase_progress();
	for (const struct tfs_fault *fault = model->first_fault; fault; fault = fault->next) {
		tfs_buf_truncate(&line, 0);
		tfs_buf_printable(&line, folder);
		tfs_buf_puts(&line, folder.len ? "/" : "");
		tfs_buf_error(&line, &fault->error);
		fprintf(stderr, "tensorfs: %s\n", line.failed ? "out of memory" : line.data);
	}
	tfs_buf_free(&line);
	return model->fault_count > 0;
}

bool report_left_out(const char *path, const struct tfs_model *model)
{
	for (size_t i = 0; model->skipped_count && i < model->warnings.count; i++)
		print_note(path, model->warnings.items[i]);
	if (model->skipped_count && !model->warnings.count && !model->fault_count)
		print_note(path, "some of its tensors are left out");
	return model->skipped_count > 0;
}

bool report_refusals(const char *path, const struct tfs_model *model)
{
	if (!model->refused_count)
		return false;
	for (size_t i = model->parent->warnings.count; i < model->warnings.count; i++)
		print_note(path, model->warnings.items[i]);
	return true;
}

static int note_codes(const char *path, const struct tfs_model *model,
		      const struct tfs_tensor *tensors, size_t count, const char *pattern,
		      struct tfs_ctx *ctx)
{
	struct tfs_quant_map *map = NULL;
	bool has_codes = false;
	int rc = tfs_quant_map_new(model, &map, ctx);

	for (size_t i = 0; !rc && !has_codes && i < count; i++)
		has_codes = tfs_quant_role_of(map, &tensors[i]) != TFS_QUANT_PLAIN &&
			    matches(pattern, &tensors[i]);
	if (has_codes)
		print_note(
			path,
			"stored values are used without their scales; for the weights, add --dequantize");
	tfs_quant_map_free(map);
	return rc;
}

int note_if_codes(const char *path, const struct tfs_model *model, const struct tfs_tensor *tensor,
		  struct tfs_ctx *ctx)
{
	return note_codes(path, model, tensor, 1, NULL, ctx);
}

int note_stored_values(const char *path, const struct tfs_model *model, const char *pattern,
		       struct tfs_ctx *ctx)
{
	return note_codes(path, model, model->tensors.items, model->tensors.count, pattern, ctx);
}

void write_model_report(struct tfs_json_writer *json, const char *path, struct tfs_model *model)
{
	struct tfs_buf line = {0};

	tfs_json_put_string(tfs_json_key(json, "path"), path[0] ? path : ".");
	tfs_write_totals(json, model);
	tfs_write_warnings(json, model);
	tfs_json_begin_array(tfs_json_key(json, "errors"));
	for (const struct tfs_fault *fault = model->first_fault; fault; fault = fault->next) {
		tfs_buf_truncate(&line, 0);
		tfs_buf_error(&line, &fault->error);
		tfs_json_put_text(json, tfs_text_in(&line));
	}
	tfs_json_end_array(json);
	json->out->failed |= line.failed;
	tfs_buf_free(&line);
}

int flush_output(struct tfs_buf *out, bool all, struct tfs_ctx *ctx)
{
	int rc = tfs_buf_check(out, ctx);

	if (rc || (!all && out->len < FLUSH_BYTES))
		return rc;
	erase_progress();
	rc = tfs_write_all(STDOUT_FILENO, out->data, out->len, ctx);
	tfs_buf_truncate(out, 0);
	return rc;
}

static unsigned distance(struct tfs_text wanted, struct tfs_text name)
{
	size_t len = tfs_min(wanted.len, COMPARED_BYTES);
	unsigned costs[COMPARED_BYTES + 1], best;

	name.len = tfs_min(name.len, COMPARED_BYTES);
	for (unsigned i = 0; i <= len; i++)
		costs[i] = i * EDIT_COST;
	best = costs[len];
	for (size_t at = 0; at < name.len; at++) {
		unsigned diagonal = costs[0]++;

		for (size_t i = 1; i <= len; i++) {
			bool same = tolower((uint8_t)name.data[at]) ==
				    tolower((uint8_t)wanted.data[i - 1]);
			unsigned replaced = diagonal + (same ? 0 : EDIT_COST);

			diagonal = costs[i];
			costs[i] = (unsigned)tfs_min(replaced,
						     tfs_min(costs[i], costs[i - 1]) + EDIT_COST);
		}
		best = (unsigned)tfs_min(best + 1, costs[len]);
	}
	return best;
}

int fail_with_nearest(const struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	struct candidate {
		struct tfs_text name;
		unsigned distance;
	} nearest[SUGGESTIONS + 1];
	struct tfs_buf names = {0};
	size_t count = 0;

	for (size_t i = 0; i < model->tensors.count; i++) {
		struct candidate next = {model->tensors.items[i].name,
					 distance(tfs_text_of(name), model->tensors.items[i].name)};
		size_t at = count;

		for (; at && nearest[at - 1].distance > next.distance; at--)
			nearest[at] = nearest[at - 1];
		nearest[at] = next;
		count += count < SUGGESTIONS;
	}
	for (size_t i = 0; i < count; i++)
		tfs_buf_printf(&names, "%s%.*s", i ? ", " : "; the nearest are ",
			       TFS_QUOTE(nearest[i].name));
	tfs_error_set(ctx, ENOENT, "no tensor is named %.*s%s", TFS_QUOTE(tfs_text_of(name)),
		      tfs_buf_text(&names));
	tfs_buf_free(&names);
	return tfs_cure(ctx, -ENOENT, NULL);
}

/* Close is about one edit in four bytes. */
void offer_word(struct nearest *nearest, const char *word)
{
	unsigned cost = distance(nearest->wanted, tfs_text_of(word));

	if (nearest->word ? cost < nearest->distance
			  : cost < EDIT_COST * (1 + tfs_max(nearest->wanted.len / 4, 1))) {
		nearest->word = word;
		nearest->distance = cost;
	}
}
