/* ComfyUI gives each layer's format in a tensor P.comfy_quant of JSON, or in the file's metadata.
 */
#include "config.h"

#include "quant/schemes/schemes.h"

/* The dtypes that the codes of that format have. */
static int read_entry(struct tfs_json entry, uint64_t *dtypes, struct tfs_ctx *ctx)
{
	struct tfs_json format =
		tfs_json_type(entry) == TFS_JSON_STRING ? entry : tfs_json_get(entry, "format");

	if (tfs_json_is(format, "int8_tensorwise"))
		*dtypes = TFS_DTYPE(I8);
	else if (tfs_string_is(format, TFS_ONE_OF("float8_e4m3fn", "float8_e4m3fn_rowwise",
						  "float8_e5m2", "fp8")))
		*dtypes = TFS_FP8;
	else
		return tfs_refuse_setting(tfs_text_of("format"), format, ctx);
	return tfs_check_members(entry,
				 TFS_ONE_OF("format", "full_precision_matrix_mult", "orig_dtype",
					    "per_row", "convrot_groupsize"),
				 ctx);
}

bool tfs_comfy_could_be_mistaken(struct tfs_json entry)
{
	uint64_t dtypes;

	return read_entry(entry, &dtypes, &(struct tfs_ctx){0}) != 0;
}

static int check_entry(struct tfs_recipe *recipe, struct tfs_json entry, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *codes;
	uint64_t dtypes = 0;
	int rc = read_entry(entry, &dtypes, ctx);

	recipe->methods |= TFS_METHOD_COMFY;
	return rc ? rc : tfs_recipe_require(recipe, "weight", dtypes, 0, &codes, ctx);
}

int tfs_read_comfy_format(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *marker = tfs_recipe_part(recipe, TFS_COMFY_MARKER);
	struct tfs_json entry = recipe->layer->own_settings;
	struct tfs_buf text = {0};
	int rc = 0;

	if (entry.text && recipe->settings->method != TFS_METHOD_MLX)
		rc = check_entry(recipe, entry, ctx);
	if (rc || !marker)
		return rc;
	rc = tfs_recipe_load(recipe, marker, &text, ctx);
	if (!rc && tfs_json_parse(tfs_text_in(&text), &entry, ctx))
		rc = tfs_refuse(ctx, "its " TFS_COMFY_MARKER " is not JSON");
	if (!rc)
		rc = check_entry(recipe, entry, ctx);
	tfs_buf_free(&text);
	return rc;
}
