#include "config.h"

#include "cli/totals.h"

#include <inttypes.h>
#include <stdio.h>

struct lines {
	struct tfs_buf *out;
	unsigned width;
	size_t column;
};

void totals_add_model(struct totals *totals, const struct tfs_model *model)
{
	totals->models++;
	totals->stored_bytes += (double)model->stored_bytes;
	totals->stored_unknown |= model->is_directory;
}

void totals_add_tensor(struct totals *totals, const struct tfs_tensor *tensor)
{
	totals->tensors++;
	totals->parameters += (double)tfs_tensor_elements(tensor);
	totals->bytes += (double)tensor->nbytes;
	totals->bytes_of[tensor->dtype->id] += (double)tensor->nbytes;
}

struct count_text count_text(double count)
{
	const char *unit = " KMBT";
	struct count_text text;

	for (; count >= 999.95 && unit[1]; unit++)
		count /= 1000;
	snprintf(text.text, sizeof(text.text), *unit == ' ' ? "%.0f" : "%.1f%c", count, *unit);
	return text;
}

static struct tfs_size_text size_text(double bytes)
{
	return tfs_size_text(bytes < 0x1p64 ? (uint64_t)bytes : UINT64_MAX);
}

/* Adds an item to a list with commas, on a new line if need be. */
static TFS_PRINTF(2, 3) void add_item(struct lines *lines, const char *format, ...)
{
	struct tfs_buf item = {0};
	va_list args;

	va_start(args, format);
	tfs_buf_vprintf(&item, format, args);
	va_end(args);
	if (lines->column) {
		bool fits = lines->column + item.len + strlen(", ,") <= lines->width;

		tfs_buf_puts(lines->out, fits ? ", " : ",\n");
		lines->column = fits ? lines->column + strlen(", ") : 0;
	}
	tfs_buf_add(lines->out, item.data, item.len);
	lines->column += item.len;
	lines->out->failed |= item.failed;
	tfs_buf_free(&item);
}

/* By bytes, the largest share first. */
static void add_mix(struct lines *lines, struct totals left)
{
	for (;;) {
		size_t largest = 0;
		double share;

		for (size_t i = 1; i < TFS_COUNT(left.bytes_of); i++)
			largest = left.bytes_of[i] > left.bytes_of[largest] ? i : largest;
		if (left.bytes_of[largest] == 0)
			return;
		share = 100 * left.bytes_of[largest] / left.bytes;
		add_item(lines, "%s %s%.0f%%",
			 largest == TFS_FOREIGN ? "unknown" : tfs_dtypes[largest].name,
			 share < 1 ? "<" : "", share < 1 ? 1 : share);
		left.bytes_of[largest] = 0;
	}
}

void totals_write(const struct totals *totals, bool with_models, unsigned width,
		  struct tfs_buf *out)
{
	struct lines lines = {out, width, 0};

	tfs_buf_putc(out, '\n');
	if (with_models)
		add_item(&lines, "%" PRIu64 " model%s", totals->models,
			 totals->models == 1 ? "" : "s");
	add_item(&lines, "%" PRIu64 " tensor%s", totals->tensors, totals->tensors == 1 ? "" : "s");
	add_item(&lines, "%s parameters", count_text(totals->parameters).text);
	add_item(&lines, "%s", size_text(totals->bytes).text);
	if (totals->stored_bytes > 0)
		add_item(&lines, "%s%s on disk", totals->stored_unknown ? "over " : "",
			 size_text(totals->stored_bytes).text);
	tfs_buf_putc(out, '\n');
	lines.column = 0;
	add_mix(&lines, *totals);
	tfs_buf_puts(out, lines.column ? "\n" : "");
}
