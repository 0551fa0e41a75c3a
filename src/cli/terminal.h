/* The terminal, and drawing with characters. */
#ifndef TFS_CLI_TERMINAL_H
#define TFS_CLI_TERMINAL_H

#include "model/histogram.h"
#include "picture/picture.h"

/* The columns of standard output, or 0 if that is no terminal. */
unsigned terminal_width(void);
bool terminal_has_colour(void);

/* Appends so many bars, from the first edge to the last. */
void add_bars(struct tfs_buf *out, const struct tfs_histogram *histogram, size_t count);

/* Appends lines of half blocks, two rows of pixels to each. */
void add_picture(struct tfs_buf *out, const struct tfs_picture *picture);

#endif
