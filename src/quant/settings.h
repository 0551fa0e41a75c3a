/* How a model says that it was quantised, in config.json or a file like it. */
#ifndef TFS_QUANT_SETTINGS_H
#define TFS_QUANT_SETTINGS_H

#include "model/model.h"

#define TFS_MAX_CONFIG_GROUPS 64 /* that differ */

/* Each is a bit, so that a scheme can name several. */
enum tfs_method {
	TFS_NO_SETTINGS = 1 << 0,
	TFS_METHOD_UNNAMED = 1 << 1,
	TFS_METHOD_FP8 = 1 << 2,
	TFS_METHOD_FBGEMM = 1 << 3,
	TFS_METHOD_MODELOPT = 1 << 4,
	TFS_METHOD_COMPRESSED_TENSORS = 1 << 5,
	TFS_METHOD_GPTQ = 1 << 6,
	TFS_METHOD_AWQ = 1 << 7,
	TFS_METHOD_BITSANDBYTES = 1 << 8,
	TFS_METHOD_MXFP4 = 1 << 9,
	TFS_METHOD_MLX = 1 << 10,
};

/* A size that covers a whole axis. */
#define TFS_WHOLE_AXIS UINT64_MAX

/* The `weights` of one of compressed-tensors' `config_groups`. */
struct tfs_config_group {
	uint64_t bits;
	uint64_t rows, columns; /* that share a scale; 0 for a strategy that we do not know */
	bool is_float, symmetric;
	bool exact;	/* `columns` must divide a row */
	bool reordered; /* so its layers have a weight_g_idx */
};

struct tfs_mlx_settings {
	uint64_t bits, group_size; /* 0 if they are not valid, or the mode is not affine */
};

struct tfs_settings {
	enum tfs_method method;
	char refusal[256]; /* why no layer can be decoded; or empty */
	struct tfs_buf document;
	struct tfs_json object; /* in the document */

	uint64_t block[2]; /* FP8's `weight_block_size`, or zeros */
	struct {
		bool v1;	     /* zero points are stored less one */
		uint64_t gptqmodel;  /* one more than the major version of that packer, or 0 */
		uint64_t group_size; /* 0 if only a g_idx can tell */
	} gptq;
	struct tfs_mlx_settings mlx;
	struct tfs_config_group groups[TFS_MAX_CONFIG_GROUPS];
	size_t group_count;
};

/*
 * Reads the settings beside a derived model, which watches their files and gets its `config`. A
 * file that cannot be read is a fault and a refusal. Free `document` afterwards, even on failure.
 */
int tfs_settings_read(struct tfs_settings *settings, struct tfs_model *model, struct tfs_ctx *ctx);

/* From MLX's `quantization`, or from the object that it has for one layer. */
struct tfs_mlx_settings tfs_mlx_settings_of(struct tfs_json object,
					    struct tfs_mlx_settings defaults);

#endif
