/* meta/NAME.json */
#include "config.h"

#include "view/view.h"

#define LONGEST_SCALE_NAME_BYTES 4096

/* A tensor whose name ends in `ending` is scaled by the one that ends in `companion` instead. */
static const struct {
	const char *ending;
	const char *companion;
	bool narrow_only; /* beside a tensor of ordinary floats, the name means something else */
} scale_names[] = {
	{"", "_scale_inv", false},		  /* block-wise FP8 */
	{"", "_scale", false},			  /* FP8, INT8 and NVFP4 */
	{"", ".absmax", false},			  /* bitsandbytes, 4 bits */
	{"qweight", "scales", false},		  /* GPTQ and AWQ */
	{"weight_packed", "weight_scale", false}, /* compressed-tensors */
	{"weight", "scale_weight", false},	  /* ComfyUI */
	{"weight", "qscale_weight", false},	  /* Mistral */
	{"weight", "SCB", false},		  /* bitsandbytes, 8 bits */
	{"weight", "scales", true},		  /* MLX */
	{"weight", "scale", true},
	{"blocks", "scales", true}, /* MXFP4 */
};

const struct tfs_tensor *tfs_find_scale(const struct tfs_model *model,
					const struct tfs_tensor *tensor)
{
	bool ordinary = tensor->dtype->id >= TFS_F16 && tensor->dtype->id <= TFS_C128;
	const struct tfs_tensor *scale = NULL;
	char name[LONGEST_SCALE_NAME_BYTES];

	for (size_t i = 0; !scale && i < TFS_COUNT(scale_names); i++) {
		struct tfs_text companion = tfs_text_of(scale_names[i].companion);
		size_t stem = tensor->name.len - strlen(scale_names[i].ending);

		if ((ordinary && scale_names[i].narrow_only) ||
		    !tfs_text_ends(tensor->name, scale_names[i].ending) ||
		    stem + companion.len > sizeof(name))
			continue;
		memcpy(mempcpy(name, tensor->name.data, stem), companion.data, companion.len);
		scale = tfs_model_find(model, (struct tfs_text){name, stem + companion.len});
	}
	return scale;
}

static void write_scaled_by(struct tfs_json_writer *out, const struct tfs_model *model,
			    const struct tfs_tensor *tensor)
{
	const struct tfs_tensor *scale = tfs_find_scale(model, tensor);

	if (scale)
		tfs_json_put_text(tfs_json_key(out, "scaled_by"), scale->name);
}

static void write_object(struct tfs_json_writer *out, const char *key, const char *object)
{
	if (object)
		tfs_json_put_value(tfs_json_key(out, key),
				   (struct tfs_json){object, strlen(object)});
}

/* A tensor whose header is damaged has no offset, and the rest is still told. */
static int write_offset(struct tfs_json_writer *out, struct tfs_model *model,
			const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	uint64_t offset;
	int rc = tfs_tensor_find_offset(tensor, &offset, ctx);

	if (rc)
		tfs_error_set_file(ctx, model->files.items[tensor->file].name);
	else
		tfs_json_put_u64(tfs_json_key(out, "offset"), offset);
	return tfs_is_damage(rc) ? tfs_model_absorb(model, rc, ctx) : rc;
}

int tfs_write_origin(struct tfs_json_writer *out, struct tfs_model *model,
		     const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file = &model->files.items[tensor->file];
	int rc;

	write_scaled_by(out, model, tensor);
	tfs_json_begin_object(tfs_json_key(out, "source"));
	tfs_json_put_string(tfs_json_key(out, "file"), file->name);
	rc = tfs_tensor_is_range(tensor) ? write_offset(out, model, tensor, ctx) : 0;
	if (file->compression)
		tfs_json_put_string(tfs_json_key(out, "compression"), file->compression);
	tfs_json_end_object(out);
	write_object(out, "quantization", tensor->quantization);
	return rc;
}

int tfs_write_meta(struct tfs_json_writer *out, struct tfs_model *model,
		   const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	int rc;

	tfs_json_begin_object(out);
	tfs_json_put_text(tfs_json_key(out, "name"), tensor->name);
	tfs_json_put_string(tfs_json_key(out, "dtype"), tensor->dtype->name);
	tfs_json_put_u64_array(tfs_json_key(out, "shape"), tensor->shape, tensor->rank);
	tfs_json_put_u64(tfs_json_key(out, "nbytes"), tensor->nbytes);
	if (tfs_dtype_is_block(tensor->dtype)) {
		tfs_json_begin_object(tfs_json_key(out, "block"));
		tfs_json_put_u64(tfs_json_key(out, "elements"), tensor->dtype->block_elements);
		tfs_json_put_u64(tfs_json_key(out, "bytes"), tensor->dtype->block_bytes);
		tfs_json_end_object(out);
	}
	rc = tfs_write_origin(out, model, tensor, ctx);
	write_object(out, "attributes", tensor->attributes);
	tfs_json_end_object(out);
	return rc;
}

static int open_meta(struct tfs_model *model, size_t item, struct tfs_source **source,
		     struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};
	int rc = tfs_write_meta(&(struct tfs_json_writer){.out = &text}, model,
				&model->tensors.items[item], ctx);

	if (!rc)
		rc = tfs_view_give(tfs_memory_new(&text), source, ctx);
	tfs_buf_free(&text);
	return rc;
}

static bool offset_is_deferred(const struct tfs_model *model, size_t item)
{
	const struct tfs_tensor *tensor = &model->tensors.items[item];

	return tensor->deferred && tensor->has_range_source;
}

const struct tfs_view tfs_meta_view = {
	.name = "meta",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".json",
	.optional = true,
	.size_reads_file = offset_is_deferred,
	.open = open_meta,
};
