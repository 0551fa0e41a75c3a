/* A tensor's elements as nested lists. */
#ifndef TFS_CLI_ELEMENTS_H
#define TFS_CLI_ELEMENTS_H

#include "model/model.h"

/* Integers of whole bytes and wide types are read in their own dtype, and the rest as F32. */
const struct tfs_dtype *element_type(const struct tfs_tensor *tensor);

/* Both write to standard output as they go. The tensor has values. Text is elided as by NumPy. */
int print_elements(struct tfs_buf *out, const struct tfs_model *model,
		   const struct tfs_tensor *tensor, unsigned width, struct tfs_ctx *ctx);
int write_elements(struct tfs_json_writer *json, const struct tfs_model *model,
		   const struct tfs_tensor *tensor, struct tfs_ctx *ctx);

#endif
