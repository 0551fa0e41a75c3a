/* Aligned columns for people. Cells are made printable as they go in. */
#ifndef TFS_CLI_COLUMNS_H
#define TFS_CLI_COLUMNS_H

#include "base/text.h"

#define TABLE_COLUMNS 12

/* The columns that printable text takes on a terminal. */
size_t text_width(const char *text);

/* Appends printable text, with an ellipsis before its last columns if it is wider than `width`. */
void add_shortened(struct tfs_buf *out, const char *text, size_t width, size_t kept_at_end);

struct count_text {
	char text[16];
};

/* "768", "134.5M". Use as `count_text(n).text` within one expression. */
struct count_text count_text(double count);

/* Start one as `{.alignment = "llr"}`: a letter for each column, left or right. */
struct table {
	const char *alignment;
	/* If this is not 0, empty columns go, then optional ones, and then cells are shortened. */
	size_t most_width;
	const char
		*optional; /* headings, with spaces between, in the order in which they give way */
	struct tfs_buf cells; /* each ends in a NUL */
	size_t widths[TABLE_COLUMNS];
	bool has_content[TABLE_COLUMNS]; /* more than a heading and dashes */
	size_t column;
	size_t rows;
};

/* A row ends with its last column. */
void table_text(struct table *table, struct tfs_text text);
void table_string(struct table *table, const char *string);
void table_count(struct table *table, uint64_t count);
void table_printf(struct table *table, const char *format, ...) TFS_PRINTF(2, 3);

/* A whole row from words with one space between them. */
void table_heading(struct table *table, const char *words);

/* Prints the table if it has more than a heading, and empties it. */
int table_print(struct table *table, struct tfs_ctx *ctx);

#endif
