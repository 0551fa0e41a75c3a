/* Plain values of a pickle as text. */
#ifndef TFS_FORMAT_PYTORCH_SCALAR_H
#define TFS_FORMAT_PYTORCH_SCALAR_H

#include "base/json_writer.h"
#include "format/pytorch/pickle.h"

/* Appends a dict's key as Python prints it. False, with nothing appended, if it cannot. */
bool tfs_py_print_key(const struct tfs_py *key, struct tfs_buf *out);

/* Appends a boolean, a number or a string as JSON. False for any other value. */
bool tfs_py_print_json(const struct tfs_py *value, struct tfs_buf *out);

#endif
