#include "config.h"

#include "cli/columns.h"

#include <ctype.h>

#include "cli/cli.h"

#define GAP 2
#define READABLE_NAME 28
#define NARROWEST_SHORTENED 8
#define WIDEST_COLUMN 100 /* one endless name must not push all other rows off the screen */

/* Where rows must fit, a character from U+3000 on counts twice, as East Asian ones and emoji do. */
static size_t width_of_byte(const struct table *table, char byte)
{
	return (size_t)((byte & 0xc0) != 0x80) + (table->most_width && (uint8_t)byte >= 0xe3);
}

static size_t width_of(const struct table *table, const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += width_of_byte(table, *text);
	return count;
}

/* The length of the longest start of the text that is no wider than this. */
static size_t bytes_within(const struct table *table, const char *text, size_t width)
{
	size_t len = 0;

	for (; text[len] && width_of_byte(table, text[len]) <= width; len++)
		width -= width_of_byte(table, text[len]);
	return len;
}

static void end_cell(struct table *table, size_t start)
{
	size_t width =
		table->cells.failed ? 0 : width_of(table, tfs_buf_text(&table->cells) + start);

	tfs_buf_putc(&table->cells, '\0');
	if (width <= WIDEST_COLUMN || table->most_width)
		table->widths[table->column] = tfs_max(table->widths[table->column], width);
	if (!table->alignment[++table->column]) {
		table->column = 0;
		table->rows++;
	}
}

void table_text(struct table *table, struct tfs_text text)
{
	size_t start = table->cells.len;

	tfs_buf_printable(&table->cells, text);
	end_cell(table, start);
}

void table_string(struct table *table, const char *string)
{
	table_text(table, tfs_text_of(string));
}

void table_count(struct table *table, uint64_t count)
{
	size_t start = table->cells.len;

	tfs_buf_decimal(&table->cells, count);
	end_cell(table, start);
}

void table_printf(struct table *table, const char *format, ...)
{
	struct tfs_buf text = {0};
	va_list args;

	va_start(args, format);
	tfs_buf_vprintf(&text, format, args);
	va_end(args);
	table->cells.failed |= text.failed;
	table_text(table, tfs_text_in(&text));
	tfs_buf_free(&text);
}

void table_heading(struct table *table, const char *words)
{
	do {
		size_t len = strcspn(words, " ");

		table_text(table, (struct tfs_text){words, len});
		words += len;
	} while (*words++);
}

/* Names differ most at their ends, so the middle goes. Returns the width that is left. */
static size_t shorten(const struct table *table, const char *cell, size_t width,
		      struct tfs_buf *out)
{
	size_t whole = width_of(table, cell), start = (width - 1) / 2;
	const char *end = cell + bytes_within(table, cell, whole - (width - 1 - start));

	if (width_of(table, end) > width - 1 - start)
		end += bytes_within(table, end, 2);
	tfs_buf_truncate(out, 0);
	tfs_buf_printf(out, "%.*s…%s", (int)bytes_within(table, cell, start), cell, end);
	return width_of(table, tfs_buf_text(out));
}

/* Returns the first cell of the next row. */
static const char *add_row(const struct table *table, const char *cell, struct tfs_buf *out)
{
	struct tfs_buf shortened = {0};
	size_t spaces = 0, start = out->len;

	for (size_t column = 0; table->alignment[column]; column++, cell += strlen(cell) + 1) {
		size_t room = table->widths[column], width = width_of(table, cell), padding, before;
		bool shortens = table->most_width && width > room;

		if (shortens && !room)
			continue;
		if (shortens)
			width = shorten(table, cell, room, &shortened);
		padding = room - tfs_min(width, room);
		before = tolower(table->alignment[column]) == 'r' ? padding : 0;
		/* Spaces wait for the next text, so that no line ends in any. */
		spaces += before;
		if (*cell) {
			tfs_buf_repeat(out, ' ', spaces);
			tfs_buf_puts(out, shortens ? tfs_buf_text(&shortened) : cell);
			spaces = 0;
		}
		spaces += padding - before + GAP;
	}
	if (table->most_width && !out->failed)
		tfs_buf_truncate(out, start + bytes_within(table, tfs_buf_text(out) + start,
							   table->most_width));
	tfs_buf_putc(out, '\n');
	out->failed |= shortened.failed;
	tfs_buf_free(&shortened);
	return cell;
}

/* Optional columns give way to the first, and then the widest text gives way a little at a time. */
static void fit_columns(struct table *table)
{
	size_t count = strlen(table->alignment), total = GAP * (count - 1), spare;

	for (size_t i = 0; i < count; i++)
		total += table->widths[i] = tfs_min(table->widths[i], table->most_width);
	spare = table->widths[0] - tfs_min(table->widths[0], READABLE_NAME);
	for (size_t i = 1; i < count && total - spare > table->most_width; i++) {
		if (isupper((unsigned char)table->alignment[i])) {
			total -= table->widths[i] + GAP;
			table->widths[i] = 0;
		}
	}
	for (; total > table->most_width; total--) {
		size_t widest = 0;

		for (size_t i = 1; i < count; i++)
			if (table->alignment[i] == 'l' && table->widths[i] > table->widths[widest])
				widest = i;
		if (table->widths[widest] <= NARROWEST_SHORTENED)
			return;
		table->widths[widest]--;
	}
}

int table_print(struct table *table, struct tfs_ctx *ctx)
{
	const char *cell = table->cells.data;
	struct tfs_buf out = {0};
	int rc = tfs_buf_check(&table->cells, ctx);

	if (table->most_width)
		fit_columns(table);
	for (size_t row = 0; !rc && table->rows > 1 && row < table->rows; row++) {
		cell = add_row(table, cell, &out);
		rc = flush_output(&out, row + 1 == table->rows, ctx);
	}
	tfs_buf_free(&out);
	tfs_buf_free(&table->cells);
	*table = (struct table){.alignment = table->alignment, .most_width = table->most_width};
	return rc;
}
