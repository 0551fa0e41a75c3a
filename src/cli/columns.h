/* Aligned columns for people. Cells are made printable as they go in. */
#ifndef TFS_CLI_COLUMNS_H
#define TFS_CLI_COLUMNS_H

#include "base/text.h"

#define TABLE_COLUMNS 12

/* Start one as `{.alignment = "llr"}`: a letter for each column, left or right. A capital may be
 * left out to fit. */
struct table {
	const char *alignment;
	size_t most_width;    /* if not 0, cells are shortened until the rows fit in it */
	struct tfs_buf cells; /* each ends in a NUL */
	size_t widths[TABLE_COLUMNS];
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
