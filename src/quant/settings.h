/* How a model says that it was quantised: in config.json, a file like it, or its own metadata. */
#ifndef TFS_QUANT_SETTINGS_H
#define TFS_QUANT_SETTINGS_H

#include "model/model.h"

#define TFS_MAX_CONFIG_GROUPS 64 /* that differ */
#define TFS_SETTINGS_FILES 4

/* The keys in a model's metadata that hold settings, and the leaf of ComfyUI's for one layer. */
#define TFS_SETTINGS_KEY "quantization_config"
#define TFS_COMFY_KEY "_quantization_metadata"
#define TFS_COMFY_MARKER "comfy_quant"

/* Each is a bit, so that a scheme can name several. */
enum tfs_method {
	TFS_NO_SETTINGS = 1 << 0,
	TFS_METHOD_UNNAMED = 1 << 1,
	TFS_METHOD_UNKNOWN = 1 << 2,
	TFS_METHOD_FP8 = 1 << 3,
	TFS_METHOD_FBGEMM = 1 << 4,
	TFS_METHOD_MODELOPT = 1 << 5,
	TFS_METHOD_COMPRESSED_TENSORS = 1 << 6,
	TFS_METHOD_GPTQ = 1 << 7,
	TFS_METHOD_AWQ = 1 << 8,
	TFS_METHOD_BITSANDBYTES = 1 << 9,
	TFS_METHOD_MXFP4 = 1 << 10,
	TFS_METHOD_MLX = 1 << 11,
	TFS_METHOD_COMFY = 1 << 12, /* of single layers */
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

struct tfs_mlx_packing {
	const struct tfs_mlx_mode *mode; /* NULL if it is unknown */
	uint64_t bits, group_size;
};

struct tfs_settings {
	enum tfs_method method;
	unsigned methods;  /* with ModelOpt's too, where it has quantised an FP8 model further */
	char refusal[256]; /* why no layer can be decoded; or empty */
	bool unreadable;   /* a file is, so it is not known whether there are settings */

	/* The objects that hold them. ModelOpt's file has one inside another. */
	struct tfs_json objects[TFS_SETTINGS_FILES + 1];
	size_t object_count;
	struct tfs_buf documents[TFS_SETTINGS_FILES], header;

	struct tfs_json config;	    /* all of config.json, or absent */
	struct tfs_json model_type; /* from there */
	uint64_t vocab_size;	    /* likewise, or 0 */
	struct tfs_json per_layer;  /* an object with a member for a layer: MLX's or ComfyUI's */
	struct tfs_buf comfy;	    /* holds the latter */
	/* For the caller: the key of such a member that matters, and that names no layer. */
	struct tfs_json stray_entry;

	uint64_t block[2]; /* of FP8 values that share a scale, or zeros */
	bool in_config;	   /* config.json gives the method */
	bool in_header;	   /* the metadata has a quantization_config */
	struct {
		bool v1;	     /* zero points are stored less one */
		uint64_t gptqmodel;  /* one more than the major version of that packer, or 0 */
		uint64_t group_size; /* 0 if only a g_idx can tell */
	} gptq;
	struct tfs_mlx_packing mlx;
	struct tfs_config_group groups[TFS_MAX_CONFIG_GROUPS];
	size_t group_count;
};

/*
 * Reads the settings of `stored`. A file that cannot be read is a refusal. Unless `derived` is
 * NULL, the files are those of its store, which it watches, and such a file is its fault too. Free
 * the settings afterwards, even on failure.
 */
int tfs_settings_read(struct tfs_settings *settings, const struct tfs_model *stored,
		      struct tfs_model *derived, struct tfs_ctx *ctx);
void tfs_settings_free(struct tfs_settings *settings);

/* Whether there are settings, and they are not understood. */
static inline bool tfs_settings_refuse_all(const struct tfs_settings *settings)
{
	return settings->refusal[0] && settings->object_count;
}

/* Appends config.json without the settings. */
void tfs_settings_write_config(const struct tfs_settings *settings, struct tfs_buf *out);

/* Fills in what the objects say for `method`, or sets the refusal. In methods.c. */
void tfs_settings_interpret(struct tfs_settings *settings);

/* The method that an object names, or else `unnamed`. */
enum tfs_method tfs_method_of(struct tfs_json object, enum tfs_method unnamed);

/* From MLX's `quantization`, or from its object for one layer. In schemes/mlx.c. */
struct tfs_mlx_packing tfs_mlx_packing_of(struct tfs_json object);

/* A GGUF file describes itself, and what lies beside it is about another model. */
static inline bool tfs_is_gguf(const struct tfs_model *model)
{
	return strcmp(model->format, "gguf") == 0;
}

static inline struct tfs_text tfs_unquoted(struct tfs_json string)
{
	return (struct tfs_text){string.text + 1, string.len - 2};
}

static inline bool tfs_setting_is_given(struct tfs_json value)
{
	return tfs_json_type(value) > TFS_JSON_NULL;
}

/* Whether a value asks for anything: it is not absent, null, false or empty. */
bool tfs_setting_is_on(struct tfs_json value);

/* A size: 0 unless it is a positive integer, or -1 for a whole axis. */
uint64_t tfs_setting_size(struct tfs_json value);

/* A list of shell patterns, and whether a name or a JSON string fits one of them. */
#define TFS_ONE_OF(...) ((const char *const[]){__VA_ARGS__, NULL})
bool tfs_name_is(struct tfs_text name, const char *const *patterns);
bool tfs_string_is(struct tfs_json value, const char *const *patterns);

/* The reason why a layer is left out. */
#define tfs_refuse(ctx, ...) tfs_fail(ctx, TFS_EUNSUPPORTED, __VA_ARGS__)

/* Refuses, by name, the first member that is on and is not known. */
int tfs_check_members(struct tfs_json object, const char *const *known, struct tfs_ctx *ctx);
int tfs_refuse_setting(struct tfs_text name, struct tfs_json value, struct tfs_ctx *ctx);

#endif
