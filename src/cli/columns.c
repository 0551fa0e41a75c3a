#include "config.h"

#include "cli/columns.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "cli/cli.h"

#define GAP 2
#define READABLE_NAME 60
#define NARROWEST_SHORTENED 8
#define WIDEST_COLUMN 100 /* one endless name must not push all other rows off the screen */

/* Moves past one character, and returns its width. We print UTF-8 whatever the user's locale. */
static size_t take_character(const char **text)
{
	static locale_t utf8;
	wchar_t character;
	locale_t before;
	int len, width;

	if ((uint8_t) * *text < 0x80) {
		++*text;
		return 1;
	}
	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	before = uselocale(utf8);
	len = mbtowc(&character, *text, MB_CUR_MAX);
	width = len > 0 ? wcwidth(character) : 1;
	uselocale(before);
	*text += len > 0 ? len : 1;
	return width < 0 ? 1 : (size_t)width;
}

size_t text_width(const char *text)
{
	size_t width = 0;

	while (*text)
		width += take_character(&text);
	return width;
}

/* The length of the longest start of the text that is no wider than this. */
static size_t bytes_within(const char *text, size_t width)
{
	const char *end = text;

	for (size_t used = 0; *end;) {
		const char *next = end;

		used += take_character(&next);
		if (used > width)
			break;
		end = next;
	}
	return (size_t)(end - text);
}

void add_shortened(struct tfs_buf *out, const char *text, size_t width, size_t kept_at_end)
{
	size_t left = text_width(text);

	if (left <= width) {
		tfs_buf_puts(out, text);
		return;
	}
	tfs_buf_add(out, text, bytes_within(text, width - 1 - kept_at_end));
	while (left > kept_at_end)
		left -= take_character(&text);
	tfs_buf_printf(out, "…%s", text);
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

static void end_cell(struct table *table, size_t start)
{
	const char *cell = table->cells.failed ? "" : tfs_buf_text(&table->cells) + start;
	size_t width = text_width(cell);

	table->has_content[table->column] |= table->rows && cell[0] && strcmp(cell, "-") != 0;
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

/* Returns the first cell of the next row. */
static const char *add_row(const struct table *table, const char *cell, struct tfs_buf *out)
{
	struct tfs_buf shown = {0};
	size_t spaces = 0, start = out->len;

	for (size_t column = 0; table->alignment[column]; column++, cell += strlen(cell) + 1) {
		size_t room = table->widths[column], padding, before;

		if (table->most_width && !room)
			continue;
		tfs_buf_truncate(&shown, 0);
		/* Names differ most at their ends, so the middle goes. */
		add_shortened(&shown, cell, table->most_width ? room : SIZE_MAX, room / 2);
		padding = room - tfs_min(text_width(tfs_buf_text(&shown)), room);
		before = table->alignment[column] == 'r' ? padding : 0;
		/* Spaces wait for the next text, so that no line ends in any. */
		spaces += before;
		if (*cell) {
			tfs_buf_repeat(out, ' ', spaces);
			tfs_buf_add(out, shown.data, shown.len);
			spaces = 0;
		}
		spaces += padding - before + GAP;
	}
	if (table->most_width && !out->failed)
		tfs_buf_truncate(
			out, start + bytes_within(tfs_buf_text(out) + start, table->most_width));
	tfs_buf_putc(out, '\n');
	out->failed |= shown.failed;
	tfs_buf_free(&shown);
	return cell;
}

static size_t total_width(const struct table *table)
{
	size_t total = 0;

	for (size_t i = 0; table->alignment[i]; i++)
		total += table->widths[i] ? table->widths[i] + (total ? GAP : 0) : 0;
	return total;
}

static void drop_column(struct table *table, struct tfs_text heading)
{
	const char *cell = table->cells.data;

	for (size_t i = 0; table->alignment[i]; i++, cell += strlen(cell) + 1)
		if (tfs_text_is(heading, cell))
			table->widths[i] = 0;
}

/* Optional columns give way to the first, and then the widest text gives way a little at a time. */
static void fit_columns(struct table *table)
{
	const char *optional = table->optional ? table->optional : "";
	size_t spare;

	for (size_t i = 0; table->alignment[i]; i++)
		table->widths[i] = table->has_content[i] || !i
					   ? tfs_min(table->widths[i], table->most_width)
					   : 0;
	spare = table->widths[0] - tfs_min(table->widths[0], READABLE_NAME);
	while (*optional && total_width(table) - spare > table->most_width) {
		struct tfs_text heading = {optional, strcspn(optional, " ")};

		drop_column(table, heading);
		optional += heading.len + (optional[heading.len] == ' ');
	}
	while (total_width(table) > table->most_width) {
		size_t widest = 0;

		for (size_t i = 1; table->alignment[i]; i++)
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

	if (!rc && table->most_width && table->rows > 1)
		fit_columns(table);
	for (size_t row = 0; !rc && table->rows > 1 && row < table->rows; row++) {
		cell = add_row(table, cell, &out);
		rc = flush_output(&out, row + 1 == table->rows, ctx);
	}
	tfs_buf_free(&out);
	tfs_buf_free(&table->cells);
	*table = (struct table){.alignment = table->alignment,
				.optional = table->optional,
				.most_width = table->most_width};
	return rc;
}
