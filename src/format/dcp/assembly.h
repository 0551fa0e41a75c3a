/* Collects the pieces of tensors from the files of many ranks, and adds each tensor as a whole. */
#ifndef TFS_FORMAT_DCP_ASSEMBLY_H
#define TFS_FORMAT_DCP_ASSEMBLY_H

#include "model/model.h"
#include "tensor/boxes.h"

struct tfs_whole {
	struct tfs_tensor tensor; /* its `file` has a source. Each element takes `element_bytes` */
	uint64_t *shape;	  /* the tensor's, for a reader that learns it piece by piece */
	uint64_t element_bytes;
	uint8_t packing; /* values in an element: the shape that is shown has that many more columns
			  */
	bool verbatim;	 /* a piece is a plain range of its file */
	bool doomed;	 /* it fails even if its pieces fill its shape */
	struct tfs_source *failure; /* why the first piece that is not among the boxes is not */
	TFS_ARRAY(struct tfs_box) boxes;
};

/* Start one as `{.model = model}`, once the model has all its files. */
struct tfs_assembly {
	struct tfs_model *model;
	TFS_ARRAY(struct tfs_whole) wholes;
	/* The rest is private. */
	struct tfs_hash_table names;
	struct tfs_arena arena;
	struct tfs_source **labelled;
};

/*
 * Finds the whole of this name, or else adds a copy of `like`, which has a name, dtype, rank, shape
 * and file. If the dtype or the rank differs, the tensor is doomed and *whole is NULL. The address
 * is valid until the next call.
 */
int tfs_assembly_find(struct tfs_assembly *assembly, const struct tfs_whole *like,
		      struct tfs_whole **whole, struct tfs_ctx *ctx);

/* One of the model's files, labelled with its name. It is borrowed; NULL is a lack of memory. */
struct tfs_source *tfs_assembly_file(struct tfs_assembly *assembly, uint32_t file);

/* Copies the numbers, and takes over the source, for which NULL is a lack of memory. */
int tfs_assembly_add_box(struct tfs_assembly *assembly, struct tfs_whole *whole, struct tfs_box box,
			 uint32_t file, uint64_t offset, struct tfs_ctx *ctx);

/* Notes that the error costs the tensor a piece. That is no harm if another rank has a replica. */
int tfs_whole_lose_piece(struct tfs_whole *whole, const struct tfs_error *error,
			 struct tfs_ctx *ctx);

/* The same for the error in `ctx`, but nothing makes up for it. */
int tfs_whole_doom(struct tfs_whole *whole, struct tfs_ctx *ctx);

/* Adds all tensors to the model. One that cannot be joined is a fault, and is added as lost. */
int tfs_assembly_finish(struct tfs_assembly *assembly, struct tfs_ctx *ctx);
void tfs_assembly_free(struct tfs_assembly *assembly);

#endif
