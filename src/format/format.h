/* What a reader of one model format provides. */
#ifndef TFS_FORMAT_FORMAT_H
#define TFS_FORMAT_FORMAT_H

#include "model/model.h"

#define TFS_PROBE_BYTES 4096

/* The highest bid reads the file. */
enum tfs_bid {
	TFS_BID_NONE,
	TFS_BID_LIKELY, /* the format has no magic number, but the header is sound */
	TFS_BID_CERTAIN,
};

struct tfs_probe {
	struct tfs_runtime *runtime;
	struct tfs_text name; /* without a compression suffix */
	const uint8_t *head;  /* the first TFS_PROBE_BYTES, decompressed, or all that there are */
	size_t head_len;
	/* The file, if it is not compressed: only for what the head cannot tell, as with zip. */
	struct tfs_source *source;
};

struct tfs_format {
	const char *name;

	/* Extensions that promise a model: other content under them is a fault. NULL ends them. */
	const char *const *extensions;

	/* Returns an enum tfs_bid, or a negative error that is not the data's fault. */
	int (*probe)(const struct tfs_probe *probe, struct tfs_ctx *ctx);

	/*
	 * Adds one file's tensors and metadata to a model whose only file it is. Its size may be
	 * unknown, and asking for it may decode all of it. On failure the error becomes a fault and
	 * what was added stays; to report a fault and go on, call tfs_model_fault(). The caller
	 * reports tensors without a source of their own that lie past the end of the file.
	 */
	int (*read)(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx);

	/* For a format that can be a directory: one that holds any of these names is a model. */
	const char *const *markers;

	/* Reads such a directory into a model with no files yet, watching what it depends on. */
	int (*read_store)(struct tfs_model *model, struct tfs_store *store, struct tfs_ctx *ctx);

	/*
	 * For a format whose tensors are spread over its files: reads a model that has all of those
	 * files, in place of `read`, which it may lack. One that could not be opened has no source,
	 * and is a fault.
	 */
	int (*read_set)(struct tfs_model *model, struct tfs_ctx *ctx);

	/* Programs load its file from the mount, so that stays, and the model is NAME.tensors. */
	bool shown_beside;

	/* Its shards are byte ranges named M.K.bin[.zst] or M.bin[.zst].K. */
	bool numbered_parts;
};

extern const struct tfs_format tfs_safetensors, tfs_gguf, tfs_af3, tfs_zarr, tfs_vxz, tfs_pytorch,
	tfs_numpy, tfs_dcp, tfs_safetensors_slices, tfs_onnx;

/* NULL ends it. */
extern const struct tfs_format *const tfs_formats[];

#endif
