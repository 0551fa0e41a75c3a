/* Adds tensors whose elements do not lie in the file as one little-endian, row-major range. */
#ifndef TFS_MODEL_STORAGE_H
#define TFS_MODEL_STORAGE_H

#include "model/model.h"
#include "tensor/strided.h"

/* The bytes that a layout refers to. */
struct tfs_storage {
	struct tfs_source *source;
	uint64_t offset;   /* its place in the model's file */
	bool verbatim;	   /* the source is the file's own bytes from there on */
	size_t word_bytes; /* over 1 if it is big-endian: the unit to reverse */
	bool is_member;	   /* of a zip archive, so only its source verifies its CRC */
	bool deferred;	   /* `offset` leaves out a header that is yet to be read */
};

/*
 * Adds a tensor that has all but its `offset` and `source`. Where it is one little-endian range of
 * the file it needs no source, so the caller must know that the layout ends within the storage.
 */
int tfs_model_add_strided(struct tfs_model *model, struct tfs_tensor tensor,
			  const struct tfs_storage *storage, const struct tfs_layout *layout,
			  struct tfs_ctx *ctx);

/* Adds a tensor of a known type that is one big-endian range of the model's file. */
int tfs_model_add_big_endian(struct tfs_model *model, struct tfs_tensor tensor,
			     struct tfs_ctx *ctx);

#endif
