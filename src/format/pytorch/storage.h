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

#endif
