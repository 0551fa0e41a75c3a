#include "config.h"

#include "cli/columns.h"

#include "cli/cli.h"

#define GAP 2
#define WIDEST_COLUMN 100 /* one endless name must not push all other rows off the screen */

static size_t characters(const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += (*text & 0xc0) != 0x80;
	return count;
}

static void end_cell(struct table *table, size_t start)
{
	size_t width = table->cells.failed ? 0 : characters(tfs_buf_text(&table->cells) + start);

	tfs_buf_putc(&table->cells, '\0');
	if (width <= WIDEST_COLUMN)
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
	size_t spaces = 0;

	for (size_t column = 0; table->alignment[column]; column++, cell += strlen(cell) + 1) {
		size_t padding =
			table->widths[column] - tfs_min(characters(cell), table->widths[column]);
		size_t before = table->alignment[column] == 'r' ? padding : 0;

		/* Spaces wait for the next text, so that no line ends in any. */
		spaces += before;
		if (*cell) {
			tfs_buf_repeat(out, ' ', spaces);
			tfs_buf_puts(out, cell);
			spaces = 0;
		}
		spaces += padding - before + GAP;
	}
	tfs_buf_putc(out, '\n');
	return cell;
}

int table_print(struct table *table, struct tfs_ctx *ctx)
{
	const char *cell = table->cells.data;
	struct tfs_buf out = {0};
	int rc = tfs_buf_check(&table->cells, ctx);

	for (size_t row = 0; !rc && table->rows > 1 && row < table->rows; row++) {
		cell = add_row(table, cell, &out);
		rc = flush_output(&out, row + 1 == table->rows, ctx);
	}
	tfs_buf_free(&out);
	tfs_buf_free(&table->cells);
	*table = (struct table){.alignment = table->alignment};
	return rc;
}
