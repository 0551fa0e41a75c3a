/* The header of an .npy file. */
#ifndef TFS_FORMAT_NUMPY_HEADER_H
#define TFS_FORMAT_NUMPY_HEADER_H

#include "base/limits.h"
#include "tensor/dtype.h"

struct tfs_npy_header {
	struct tfs_text descr; /* borrowed: a type's code, or the text of a list of fields */
	const struct tfs_dtype *dtype; /* NULL for a type that only `descr` describes */
	uint64_t element_bytes;
	bool big_endian;  /* only with a `dtype` */
	bool has_objects; /* the data is a pickle */
	bool fortran_order;
	size_t rank;
	uint64_t shape[TFS_MAX_RANK];
};

int tfs_npy_parse_header(struct tfs_text text, struct tfs_npy_header *header, struct tfs_ctx *ctx);

#endif
