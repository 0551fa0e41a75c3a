/* The storages that a pickle refers to: flat runs of bytes, of which tensors are views. */
#ifndef TFS_FORMAT_PYTORCH_STORAGE_H
#define TFS_FORMAT_PYTORCH_STORAGE_H

#include "format/pickle/pickle.h"
#include "model/storage.h"

struct tfs_torch_type {
	const char *name;	       /* as torch spells it */
	const struct tfs_dtype *dtype; /* NULL if it is only served raw */
	uint8_t bytes;		       /* of one of torch's elements; 0 for an unknown type */
	uint8_t word_bytes;
};

/* One reference to a storage. */
struct tfs_torch_reference {
	struct tfs_text key;
	struct tfs_text class_name;
	struct tfs_torch_type type;
	uint64_t elements;
	uint64_t view_offset; /* in elements; old files have storages that are parts of others */
};

struct tfs_torch_storage {
	struct tfs_torch_reference first;
	struct tfs_storage place; /* `source` is owned, and NULL until the storage is found */
};

/* All zeros is none. They borrow from their pickle. */
struct tfs_torch_storages {
	TFS_ARRAY(struct tfs_torch_storage) all;
	struct tfs_hash_table keys;
	bool big_endian;
	uint64_t printed_numbers; /* scales and zero points that went into attributes */
};

/* "uint16" for the global torch.uint16, and no text for a value that is not from torch. */
struct tfs_text tfs_torch_global_name(const struct tfs_py *global);

/* From a global such as torch.uint16. */
struct tfs_torch_type tfs_torch_dtype(const struct tfs_py *global);

/* False unless the value is a sound reference to a storage. */
bool tfs_torch_parse_reference(const struct tfs_py *value, struct tfs_torch_reference *reference);

int tfs_torch_storages_collect(struct tfs_torch_storages *storages, const struct tfs_pickle *pickle,
			       struct tfs_ctx *ctx);
struct tfs_torch_storage *tfs_torch_storages_find(const struct tfs_torch_storages *storages,
						  struct tfs_text key);
void tfs_torch_storages_free(struct tfs_torch_storages *storages);

/* Makes the error in `ctx` a fault of the model, and the result of every read of the storage. */
int tfs_torch_storage_fail(struct tfs_model *model, struct tfs_torch_storage *storage,
			   struct tfs_ctx *ctx);

/* A tensor: an offset, a shape and strides over a storage. Not copied: `layout` points into it. */
struct tfs_torch_view {
	struct tfs_torch_type type;
	struct tfs_storage place; /* borrowed */
	struct tfs_layout layout;
	uint64_t shape[TFS_MAX_RANK], strides[TFS_MAX_RANK];
};

/* From arguments that start with (storage, offset, shape, strides). `dtype` may be NULL. */
int tfs_torch_view_parse(struct tfs_torch_view *view, const struct tfs_py *arguments,
			 const struct tfs_py *dtype, const struct tfs_torch_storages *storages,
			 struct tfs_ctx *ctx);

/* Fails unless the view lies within its storage. */
int tfs_torch_view_measure(const struct tfs_torch_view *view, uint64_t *nbytes,
			   struct tfs_ctx *ctx);

/* `attributes` is a JSON object, or NULL. */
int tfs_torch_view_add(const struct tfs_torch_view *view, struct tfs_model *model,
		       struct tfs_text name, const char *attributes, struct tfs_ctx *ctx);

/* Makes the view one of the stored integers, as Tensor.int_repr() gives them, and adds it. */
int tfs_torch_add_quantised(struct tfs_model *model, struct tfs_text name,
			    struct tfs_torch_view *view, const struct tfs_py *parameters,
			    struct tfs_torch_storages *storages, struct tfs_ctx *ctx);

#endif
