/* The values of a repeated field as plain little-endian bytes. */
#ifndef TFS_FORMAT_ONNX_NUMBERS_H
#define TFS_FORMAT_ONNX_NUMBERS_H

#include "cache/runtime.h"
#include "format/onnx/protobuf.h"

/* Reads through all of the field, to count and index it. Of each value, `width` low bytes stay. */
int tfs_numbers_open(struct tfs_runtime *runtime, struct tfs_input *input,
		     struct tfs_repeated field, size_t width, struct tfs_source **source,
		     struct tfs_ctx *ctx);

#endif
