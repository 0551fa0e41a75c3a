/* Elements as text, for tools that read no binary. */
#ifndef TFS_VIEW_TEXT_H
#define TFS_VIEW_TEXT_H

#include "model/model.h"

/* A line of hex digits with the bits of each element, as Verilog's $readmemh reads them. */
struct tfs_source *tfs_hex_new(struct tfs_source *elements, size_t element_bytes);

/*
 * Writes a line for each row of a tensor that has a `source`, and known values in whole bytes.
 * Floats have the digits that give the same value when they are read as float64.
 */
int tfs_write_csv(int fd, const struct tfs_tensor *tensor, struct tfs_runtime *runtime,
		  struct tfs_ctx *ctx);

#endif
