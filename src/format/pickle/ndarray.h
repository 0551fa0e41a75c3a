/* NumPy's arrays and scalars in a pickle. */
#ifndef TFS_FORMAT_PICKLE_NDARRAY_H
#define TFS_FORMAT_PICKLE_NDARRAY_H

#include "format/pickle/pickle.h"
#include "model/storage.h"

enum tfs_ndarray_kind {
	TFS_NDARRAY_NONE,	 /* any other value */
	TFS_NDARRAY_SCALAR,	 /* `data` is the bytes of one element */
	TFS_NDARRAY_BYTES,	 /* `data` is the bytes of all elements */
	TFS_NDARRAY_OBJECTS,	 /* `data` is a list of values, in row-major order */
	TFS_NDARRAY_UNSUPPORTED, /* an array that is saved in another way */
};

struct tfs_ndarray {
	enum tfs_ndarray_kind kind;
	const struct tfs_py *dtype, *shape;
	struct tfs_py *data;
	bool is_latin1; /* `data` is a string with one character for each byte */
	bool fortran_order;
	const struct tfs_py *axes; /* how to transpose `shape`, or NULL */
};

/*
 * Opens the bytes of a pickle's arrays, each value once however many arrays share it. Start one as
 * `{.file = ...}`, with the source that the pickle was loaded from.
 */
struct tfs_ndarray_reader {
	struct tfs_storage file;
	TFS_ARRAY(struct tfs_storage) opened; /* a value's `mark` is its position here, plus 1 */
};

struct tfs_ndarray tfs_ndarray_of(const struct tfs_py *value);

/* Adds an array of the kind TFS_NDARRAY_BYTES as a tensor. */
int tfs_ndarray_add(struct tfs_ndarray_reader *reader, const struct tfs_ndarray *array,
		    struct tfs_model *model, struct tfs_text name, struct tfs_ctx *ctx);

/* Appends a scalar as JSON if it is a boolean, a real number or a string, and otherwise nothing. */
int tfs_ndarray_print_scalar(struct tfs_ndarray_reader *reader, const struct tfs_ndarray *scalar,
			     struct tfs_buf *out, struct tfs_ctx *ctx);

void tfs_ndarray_reader_free(struct tfs_ndarray_reader *reader);

#endif
