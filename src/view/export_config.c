/* The config.json that goes with an export. */
#include "config.h"

#include "view/export.h"

#define MAX_CONFIG_DEPTH 8

static bool has_any_prefix(struct tfs_text text, const char *const *prefixes)
{
	while (*prefixes && !tfs_text_starts(text, *prefixes))
		prefixes++;
	return *prefixes != NULL;
}

/*
 * A PyTorch file under any other name than transformers and diffusers give it may nest the weights
 * anywhere. A safetensors file is flat, but some are known to be written for other loaders.
 */
static bool is_file_for_config(const struct tfs_model *model)
{
	static const char *const foreign[] = {"consolidated", "adapter", "optimizer", "value_head",
					      NULL};
	const char *name = model->files.count ? model->files.items[0].name : "";

	if (strcmp(model->format, "pytorch") == 0)
		return strstr(name, "pytorch_model") != NULL;
	return strcmp(model->format, "safetensors") == 0 &&
	       !has_any_prefix(tfs_text_of(name), foreign);
}

bool tfs_export_takes_config(const struct tfs_model *model)
{
	/* What trainers, DistributedDataParallel, torch.compile, PEFT and llama.cpp put in front.
	 */
	static const char *const foreign[] = {"state_dict.", "model_state_dict.", "module.",
					      "_orig_mod.",  "base_model.model.", "token_embd.",
					      NULL};

	if (!is_file_for_config(model))
		return false;
	for (size_t i = 0; i < model->tensors.count; i++)
		if (has_any_prefix(model->tensors.items[i].name, foreign) ||
		    strstr(model->tensors.items[i].name.data, "._packed_params."))
			return false;
	return true;
}

int tfs_export_open_settings(struct tfs_source *file, const char *name, struct tfs_source **source,
			     struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc;

	ctx->listing = true; /* no settings are worth an endless decode */
	rc = tfs_source_size(file, &size, ctx);
	ctx->listing = false;
	if (rc) {
		tfs_error_set_file(ctx, name);
		return rc;
	}
	return tfs_view_give(tfs_named_slice_new(file, 0, size, name), source, ctx);
}

/* The text is copied as it is written, but for the values that change. */
struct retyping {
	struct tfs_buf *out;
	const char *copied; /* up to here */
	const char *spelling;
};

static bool names_floats(struct tfs_json value)
{
	for (size_t id = TFS_F16; id <= TFS_F64; id++)
		if (tfs_json_is(value, tfs_dtype_spelling(&tfs_dtypes[id])))
			return true;
	return false;
}

/* The parts of a model, such as "text_config", each have a type of their own. */
static void retype_members(struct retyping *retyping, struct tfs_json object, unsigned depth)
{
	struct tfs_json_walk members = tfs_json_members(object);
	struct tfs_json key, value;

	while (tfs_json_next_member(&members, &key, &value)) {
		if ((tfs_json_is(key, "dtype") || tfs_json_is(key, "torch_dtype")) &&
		    names_floats(value)) {
			tfs_buf_add(retyping->out, retyping->copied,
				    (size_t)(value.text - retyping->copied));
			tfs_buf_printf(retyping->out, "\"%s\"", retyping->spelling);
			retyping->copied = value.text + value.len;
		} else if (depth < MAX_CONFIG_DEPTH) {
			retype_members(retyping, value, depth + 1);
		}
	}
}

int tfs_export_retype_config(struct tfs_text config, const struct tfs_dtype *dtype,
			     struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct retyping retyping = {out, config.data, tfs_dtype_spelling(dtype)};
	struct tfs_json root;
	int rc = tfs_json_parse_editable(config, &root, ctx);

	if (rc) {
		tfs_error_set_file(ctx, TFS_CONFIG_NAME);
		return rc;
	}
	retype_members(&retyping, root, 0);
	tfs_buf_add(out, retyping.copied, (size_t)(config.data + config.len - retyping.copied));
	return tfs_buf_check(out, ctx);
}
