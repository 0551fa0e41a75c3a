/* Finds the tensors in what a pickle holds, and names them. */
#ifndef TFS_FORMAT_PICKLE_WALK_H
#define TFS_FORMAT_PICKLE_WALK_H

#include "format/pickle/pickle.h"
#include "model/storage.h"

/* What a format makes of an object or a persistent id. All zeros is an ordinary value. */
struct tfs_py_match {
	bool is_tensor;
	struct tfs_py *wrapped;	   /* or it stands for this value, as a parameter does */
	struct tfs_py *attributes; /* Python's attributes of either, or NULL */
};

/* How a format pickles its tensors. The walk itself knows NumPy's arrays. */
struct tfs_walk_format {
	const char *root_name; /* of a tensor that is all that the pickle holds */
	struct tfs_py_match (*match)(const struct tfs_py *value);
	/* Adds a tensor or skips it. TFS_EUNSUPPORTED skips it too, and TFS_ECORRUPT is a fault. */
	int (*add)(void *arg, struct tfs_model *model, struct tfs_text name,
		   const struct tfs_py *value, struct tfs_ctx *ctx);
};

/* Walks the pickles of one file, which share its names and limits. */
struct tfs_walker {
	struct tfs_model *model;
	const struct tfs_walk_format *format;
	void *arg; /* for `add` */
	/* The rest is private, and starts as zeros. */
	uint64_t visits[2]; /* of each walk */
	uint64_t opcodes, text_bytes, scalar_bytes, value_bytes;
	TFS_ARRAY(struct tfs_walk_origin) origins; /* one for each of the model's tensors */
};

/*
 * Adds the tensors, whose names start with `prefix` unless its `data` is NULL, and all else
 * as metadata. `file` has the source that the pickle was loaded
 * from. A pickle can be walked once. On failure, what was added stays.
 */
int tfs_walk_pickle(struct tfs_walker *walker, struct tfs_pickle *pickle, struct tfs_storage file,
		    struct tfs_text prefix, struct tfs_ctx *ctx);
void tfs_walker_free(struct tfs_walker *walker);

#endif
