#include "config.h"

#include "cli/elements.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "cli/cli.h"
#include "cli/terminal.h"
#include "model/values.h"
#include "view/excerpt.h"

/* NumPy's defaults. */
#define MOST_UNELIDED 1000
#define EDGE_ITEMS 3
#define MOST_DIGITS 8

#define WINDOW_BYTES 65536
#define ELEMENT_TEXT_BYTES 64

struct walk {
	const struct tfs_tensor *tensor;
	const struct tfs_dtype *dtype;
	struct tfs_source *source;
	struct tfs_ctx *ctx;
	bool elides;
	size_t edge_items;
	char window[WINDOW_BYTES];
	uint64_t window_start, window_end;

	/* For text, whose first pass only finds the widest element: */
	struct tfs_buf *out;
	size_t widest, column, line_width;
};

const struct tfs_dtype *element_type(const struct tfs_tensor *tensor)
{
	const struct tfs_dtype *dtype = tensor->dtype;

	return dtype->numpy && dtype->id != TFS_F16 ? dtype : &tfs_dtypes[TFS_F32];
}

static int fetch(struct walk *walk, uint64_t element, const char **bytes)
{
	size_t width = walk->dtype->block_bytes;
	uint64_t at = element * width,
		 len = tfs_min(walk->elides ? width : WINDOW_BYTES, walk->source->size - at);
	int rc = 0;

	if (at < walk->window_start || at >= walk->window_end) {
		rc = tfs_source_read(walk->source, walk->window, len, at, walk->ctx);
		walk->window_start = at;
		walk->window_end = rc ? at : at + len;
	}
	*bytes = walk->window + (at - walk->window_start);
	return rc;
}

static uint64_t unsigned_at(const struct tfs_dtype *dtype, const char *bytes)
{
	struct tfs_cursor cursor = {(const uint8_t *)bytes, dtype->block_bytes, false};

	return tfs_take_le(&cursor, dtype->block_bytes);
}

static int64_t signed_at(const struct tfs_dtype *dtype, const char *bytes)
{
	uint64_t sign = UINT64_C(1) << (8 * dtype->block_bytes - 1);

	return (int64_t)((unsigned_at(dtype, bytes) ^ sign) - sign);
}

/* Part 1 of a complex number is the imaginary one. */
static double real_at(const struct tfs_dtype *dtype, const char *bytes, size_t part)
{
	size_t width = tfs_dtype_word_bytes(dtype);

	return tfs_value_at(tfs_dtype_of_kind('f', width), bytes + part * width);
}

/* The fewest digits that tell it from its neighbours, up to NumPy's limit. */
static void format_real(char text[ELEMENT_TEXT_BYTES / 2], double value, bool is_float)
{
	for (int digits = FLT_DIG; digits <= MOST_DIGITS; digits++) {
		snprintf(text, ELEMENT_TEXT_BYTES / 2, "%.*g", digits, isnan(value) ? NAN : value);
		if (is_float && strtof(text, NULL) == value)
			return;
	}
}

static void format_element(const struct tfs_dtype *dtype, const char *bytes,
			   char text[ELEMENT_TEXT_BYTES])
{
	bool is_float = tfs_dtype_word_bytes(dtype) == sizeof(float);
	char imaginary[ELEMENT_TEXT_BYTES / 2], kind = dtype->numpy[1];

	if (kind == 'b')
		snprintf(text, ELEMENT_TEXT_BYTES, "%s", *bytes ? "True" : "False");
	else if (kind == 'u')
		snprintf(text, ELEMENT_TEXT_BYTES, "%" PRIu64, unsigned_at(dtype, bytes));
	else if (kind == 'i')
		snprintf(text, ELEMENT_TEXT_BYTES, "%" PRId64, signed_at(dtype, bytes));
	else
		format_real(text, real_at(dtype, bytes, 0), is_float);
	if (kind != 'c')
		return;
	format_real(imaginary, real_at(dtype, bytes, 1), is_float);
	snprintf(text + strlen(text), ELEMENT_TEXT_BYTES - strlen(text), "%s%sj",
		 imaginary[0] == '-' ? "" : "+", imaginary);
}

static void put_text(struct walk *walk, const char *text, size_t width)
{
	if (!walk->out)
		return;
	tfs_buf_printf(walk->out, "%*s", (int)width, text);
	walk->column += tfs_max(width, strlen(text));
}

/* Goes before each item of this axis but its first. The item is `width` wide if it is a number. */
static void separate(struct walk *walk, size_t axis, size_t width)
{
	size_t rank = walk->tensor->rank;

	if (axis + 1 == rank && walk->column + 1 + width + rank <= walk->line_width) {
		put_text(walk, " ", 0);
	} else if (walk->out) {
		tfs_buf_repeat(walk->out, '\n', tfs_max(rank - axis - 1, 1));
		walk->column = 0;
		put_text(walk, "", axis + 1);
	}
}

/* `item` numbers the lists of this depth, and past the last axis the elements. */
static int print_item(struct walk *walk, size_t axis, uint64_t item)
{
	char text[ELEMENT_TEXT_BYTES];
	const char *bytes;
	uint64_t length;
	int rc = 0;

	if (axis == walk->tensor->rank) {
		rc = fetch(walk, item, &bytes);
		if (rc)
			return rc;
		format_element(walk->dtype, bytes, text);
		walk->widest = tfs_max(walk->widest, strlen(text));
		put_text(walk, text, walk->widest);
		return walk->out ? flush_output(walk->out, false, walk->ctx) : 0;
	}
	length = walk->tensor->shape[axis];
	put_text(walk, "[", 0);
	for (uint64_t i = 0; !rc && i < length; i++) {
		if (walk->elides && i == walk->edge_items && length - walk->edge_items > i) {
			separate(walk, axis, strlen("..."));
			put_text(walk, "...", 0);
			i = length - walk->edge_items;
		}
		if (i)
			separate(walk, axis, walk->widest);
		rc = print_item(walk, axis + 1, item * length + i);
	}
	put_text(walk, "]", 0);
	return rc;
}

static struct walk *begin_walk(const struct tfs_model *model, const struct tfs_tensor *tensor,
			       struct tfs_ctx *ctx)
{
	struct walk *walk = calloc(1, sizeof(*walk));

	if (!walk || !(walk->source = tfs_tensor_open_as(model, tensor, element_type(tensor)))) {
		free(walk);
		return NULL;
	}
	walk->tensor = tensor;
	walk->dtype = element_type(tensor);
	walk->ctx = ctx;
	return walk;
}

static int end_walk(struct walk *walk, int rc)
{
	tfs_source_put(walk->source);
	free(walk);
	return rc;
}

int print_elements(struct tfs_buf *out, const struct tfs_model *model,
		   const struct tfs_tensor *tensor, unsigned width, struct tfs_ctx *ctx)
{
	uint64_t count = tfs_tensor_elements(tensor);
	struct walk *walk = begin_walk(model, tensor, ctx);
	int rc;

	if (!walk)
		return tfs_no_memory(ctx);
	walk->elides = count > MOST_UNELIDED;
	walk->edge_items = EDGE_ITEMS;
	walk->line_width = width;
	rc = count ? print_item(walk, 0, 0) : 0;
	/* A terminal shows one less at each edge, rather than wrap each row. */
	walk->edge_items -=
		terminal_width() &&
		2 * (EDGE_ITEMS * (walk->widest + 1) + tensor->rank) + strlen("...") > width;
	walk->out = out;
	if (!rc && count)
		rc = print_item(walk, 0, 0);
	tfs_buf_puts(out, count ? "\n" : "[]\n");
	return end_walk(walk, rc);
}

static void write_element(struct tfs_json_writer *json, const struct walk *walk, const char *bytes)
{
	const struct tfs_dtype *dtype = walk->dtype;
	char kind = dtype->numpy[1];

	if (kind == 'b') {
		tfs_json_put_bool(json, *bytes);
	} else if (kind == 'u') {
		tfs_json_put_u64(json, unsigned_at(dtype, bytes));
	} else if (kind == 'i') {
		tfs_json_put_i64(json, signed_at(dtype, bytes));
	} else if (kind == 'f') {
		tfs_json_put_double(json, real_at(dtype, bytes, 0));
	} else {
		tfs_json_begin_row(json);
		tfs_json_put_double(json, real_at(dtype, bytes, 0));
		tfs_json_put_double(json, real_at(dtype, bytes, 1));
		tfs_json_end_array(json);
	}
}

static int write_item(struct tfs_json_writer *json, struct walk *walk, size_t axis, uint64_t item)
{
	const char *bytes;
	int rc = flush_output(json->out, false, walk->ctx);

	if (axis == walk->tensor->rank) {
		if (!rc)
			rc = fetch(walk, item, &bytes);
		if (!rc)
			write_element(json, walk, bytes);
		return rc;
	}
	(axis + 1 == walk->tensor->rank ? tfs_json_begin_row : tfs_json_begin_array)(json);
	for (uint64_t i = 0; !rc && i < walk->tensor->shape[axis]; i++)
		rc = write_item(json, walk, axis + 1, item * walk->tensor->shape[axis] + i);
	tfs_json_end_array(json);
	return rc;
}

static bool has_many_empty_lists(const struct tfs_tensor *tensor)
{
	uint64_t lists;

	for (size_t axis = 0; axis < tensor->rank; axis++)
		if (!tensor->shape[axis])
			return !tfs_shape_elements(tensor->shape, axis, &lists) ||
			       lists > MOST_UNELIDED;
	return false;
}

int write_elements(struct tfs_json_writer *json, const struct tfs_model *model,
		   const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct walk *walk = begin_walk(model, tensor, ctx);

	if (!walk)
		return tfs_no_memory(ctx);
	/* A shape such as 2^60 x 0 costs its file nothing, and would be lists without end. */
	if (has_many_empty_lists(tensor)) {
		tfs_json_begin_row(json);
		tfs_json_end_array(json);
		return end_walk(walk, 0);
	}
	return end_walk(walk, write_item(json, walk, 0, 0));
}
