/* Plain values of a pickle as text. */
#ifndef TFS_FORMAT_PICKLE_PRINT_H
#define TFS_FORMAT_PICKLE_PRINT_H

#include "base/json_writer.h"
#include "format/pickle/pickle.h"
#include "tensor/dtype.h"

/* Appends a dict's key as Python prints it. False, with nothing appended, if it cannot. */
bool tfs_py_print_key(const struct tfs_py *key, struct tfs_buf *out);

/* Appends a boolean, a number or a string as JSON. False for any other value. */
bool tfs_py_print_json(const struct tfs_py *value, struct tfs_buf *out);

/* Appends a code point as UTF-8, or U+FFFD if it is too large. */
void tfs_py_print_character(uint64_t code, struct tfs_buf *out);

/* Appends a line of Python's raw-unicode-escape as UTF-8. False if it is malformed. */
bool tfs_py_print_unescaped(struct tfs_text line, struct tfs_buf *out);

/* Whether a type's elements are booleans or real numbers, of whole bytes. */
bool tfs_py_prints_elements(const struct tfs_dtype *dtype);

/* Writes each element of the source, which has such a type, as one JSON value. */
int tfs_py_print_elements(struct tfs_source *source, const struct tfs_dtype *dtype, bool big_endian,
			  struct tfs_json_writer *out, struct tfs_ctx *ctx);

#endif
