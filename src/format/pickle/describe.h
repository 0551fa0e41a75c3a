/* A pickle's value that holds no tensor, as JSON. */
#ifndef TFS_FORMAT_PICKLE_DESCRIBE_H
#define TFS_FORMAT_PICKLE_DESCRIBE_H

#include "format/pickle/ndarray.h"

/*
 * Appends the value. An object shows its attributes and its "__class__", and a value inside itself
 * is null. Fails with TFS_ELIMIT once the text would be longer than `most_bytes`.
 */
int tfs_py_describe(struct tfs_pickle *pickle, struct tfs_ndarray_reader *arrays,
		    struct tfs_py *value, uint64_t most_bytes, struct tfs_buf *out,
		    struct tfs_ctx *ctx);

#endif
