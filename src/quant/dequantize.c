/* Builds the dequantised model: a tensor for each layer, and the parent's other tensors. */
#include "config.h"

#include "quant/quant.h"
#include "quant/schemes/schemes.h"

/* So that no scheme's count of bits overflows. */
#define LARGEST_PART_BYTES (UINT64_C(1) << 52)

struct builder {
	struct tfs_model *model;
	struct tfs_settings settings;
	struct tfs_layers layers;
	struct tfs_buf name; /* of the layer at hand */
};

/* Beside a layer's weight, these are about what goes into the layer or comes out of it. */
static bool scales_activations(struct tfs_text leaf)
{
	return tfs_name_is(leaf, TFS_ONE_OF("_input_scale", "_activation_scale", "output_scale",
					    "output_zero_point"));
}

static int collect_parts(const struct builder *builder, struct tfs_recipe *recipe,
			 struct tfs_ctx *ctx)
{
	for (uint32_t at = recipe->layer->first_part; at;
	     at = builder->layers.members[at - 1].next_part) {
		const struct tfs_tensor *tensor = &recipe->model->tensors.items[at - 1];
		struct tfs_text leaf = tfs_layer_leaf(recipe->layer, tensor);

		if (scales_activations(leaf))
			continue;
		if (recipe->part_count == TFS_MAX_PARTS)
			return tfs_refuse(ctx, "it has more parts than any scheme");
		if (!tensor->nbytes || tensor->nbytes > LARGEST_PART_BYTES ||
		    tensor->layout_in_doubt)
			return tfs_refuse_misfit(tensor, ctx);
		recipe->cut_off |= !tfs_tensor_is_present(recipe->model, tensor);
		recipe->parts[recipe->part_count++] = (struct tfs_part){leaf, tensor, false};
	}
	return recipe->part_count ? 0 : tfs_refuse(ctx, "its codes are missing");
}

static const char *write_quantization(struct tfs_model *model, const struct tfs_recipe *recipe)
{
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text, .compact = true};
	const char *copy;

	tfs_json_begin_object(&out);
	tfs_json_put_string(tfs_json_key(&out, "scheme"), recipe->scheme);
	tfs_json_begin_array(tfs_json_key(&out, "parts"));
	for (size_t i = 0; i < recipe->part_count; i++)
		tfs_json_put_text(&out, recipe->parts[i].tensor->name);
	tfs_json_end_array(&out);
	tfs_json_end_object(&out);
	copy = text.failed ? NULL : tfs_arena_string(&model->arena, text.data);
	tfs_buf_free(&text);
	return copy;
}

/* The tensor takes the place of its largest part in storage order. */
static int add_tensor(struct builder *builder, struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	struct tfs_tensor tensor = {.name = tfs_text_in(&builder->name),
				    .dtype = &tfs_dtypes[TFS_F32],
				    .shape = recipe->shape,
				    .rank = (uint8_t)recipe->rank,
				    .source = recipe->values};
	uint64_t largest = 0;

	for (size_t i = 0; i < recipe->part_count; i++) {
		const struct tfs_tensor *part = recipe->parts[i].tensor;

		if (!recipe->parts[i].used)
			return tfs_refuse(ctx, "its part %.*s is unknown", TFS_QUOTE(part->name));
		if (part->nbytes > largest) {
			largest = part->nbytes;
			tensor.file = part->file;
			tensor.offset = part->offset;
		}
	}
	if (tfs_model_find(builder->model, tensor.name))
		return tfs_refuse(ctx, "another layer has the same name");
	tensor.quantization = write_quantization(builder->model, recipe);
	if (!tensor.source || !tensor.quantization)
		return tfs_no_memory(ctx);
	tensor.nbytes = tensor.source->size;
	return tfs_model_add_tensor(builder->model, &tensor, ctx);
}

static int leave_out(struct builder *builder, int rc, struct tfs_ctx *ctx)
{
	struct tfs_model *model = builder->model;

	/* Any other failure is a part that could not be read. */
	if (rc != -TFS_EUNSUPPORTED)
		tfs_model_fault(model, &ctx->error);
	model->refused_count++;
	return tfs_model_skip(model, ctx, "%s is left out: %s", tfs_buf_text(&builder->name),
			      ctx->error.cause);
}

static int add_layer(struct builder *builder, const struct tfs_layer *layer, struct tfs_ctx *ctx)
{
	struct tfs_recipe recipe = {.model = builder->model->parent,
				    .settings = &builder->settings,
				    .layer = layer,
				    .methods = builder->settings.methods};
	int rc;

	builder->model->layer_count++;
	tfs_buf_truncate(&builder->name, 0);
	tfs_buf_add(&builder->name, layer->stem.data, layer->stem.len);
	tfs_buf_puts(&builder->name, tfs_layer_is_module(layer) ? "weight" : "");
	rc = builder->name.failed ? tfs_no_memory(ctx) : tfs_check_cancel(ctx);
	if (!rc)
		rc = collect_parts(builder, &recipe, ctx);
	if (!rc)
		rc = tfs_describe(&recipe, ctx);
	if (!rc)
		rc = add_tensor(builder, &recipe, ctx);
	while (recipe.source_count)
		tfs_source_put(recipe.sources[--recipe.source_count]);
	return !rc || tfs_ends_request(rc) ? rc : leave_out(builder, rc, ctx);
}

/*
 * MLX's and ComfyUI's settings have members for single layers, under their paths. A loader may
 * rename layers before it looks, so a member that names none may still be meant for one.
 */
static int assign_own_settings(struct builder *builder, struct tfs_ctx *ctx)
{
	struct tfs_settings *settings = &builder->settings;
	struct tfs_json_walk members = tfs_json_members(settings->per_layer);
	struct tfs_json key, value;

	while (tfs_json_next_member(&members, &key, &value)) {
		struct tfs_layer *layer = NULL;
		int rc = tfs_json_string(key, &builder->name, ctx);

		tfs_buf_putc(&builder->name, '.');
		if (tfs_ends_request(rc) || builder->name.failed)
			return rc ? rc : tfs_no_memory(ctx);
		if (!rc)
			layer = tfs_layer_named(&builder->layers, tfs_text_in(&builder->name));
		if (layer)
			layer->own_settings = value;
		else if (settings->method == TFS_METHOD_MLX
				 ? tfs_mlx_could_be_mistaken(value, settings->mlx)
				 : tfs_comfy_could_be_mistaken(value))
			settings->stray_entry = key;
	}
	return 0;
}

/* Layers are described in storage order, so that a compressed file is read forward. */
static int add_tensors(struct builder *builder, struct tfs_ctx *ctx)
{
	const struct tfs_model *parent = builder->model->parent;
	const struct tfs_layers *layers = &builder->layers;
	int rc = assign_own_settings(builder, ctx);

	for (size_t i = 0; !rc && i < parent->tensors.count; i++) {
		const struct tfs_tensor *tensor = &parent->tensors.items[i];

		if (!layers->members[i].layer && !tfs_is_about_activations(tensor) &&
		    !tfs_text_ends(tensor->name, "." TFS_COMFY_MARKER))
			rc = tfs_model_add_tensor(builder->model, tensor, ctx);
	}
	for (size_t i = 0; !rc && i < layers->list.count; i++)
		if (layers->list.items[i].first_part)
			rc = add_layer(builder, &layers->list.items[i], ctx);
	return rc ? rc : tfs_model_sort(builder->model, ctx);
}

/* Floats may be codes too, or rotated: under such settings, no tensor is known to be a weight. */
static int refuse_model(struct builder *builder, struct tfs_ctx *ctx)
{
	struct tfs_model *model = builder->model;

	model->layer_count = model->refused_count = model->parent->tensors.count;
	model->skipped_count += model->refused_count;
	return tfs_model_warn(model, ctx, "every tensor is left out: %s",
			      builder->settings.refusal);
}

static int add_config(struct builder *builder, struct tfs_ctx *ctx)
{
	struct tfs_buf config = {0};

	if (!builder->settings.config.text)
		return 0;
	tfs_settings_write_config(&builder->settings, &config);
	builder->model->config = tfs_memory_new(&config);
	return builder->model->config ? 0 : tfs_no_memory(ctx);
}

static int build(struct builder *builder, struct tfs_ctx *ctx)
{
	const struct tfs_model *parent = builder->model->parent;
	int rc = tfs_settings_read(&builder->settings, parent, builder->model, ctx);

	if (!rc)
		rc = tfs_layers_find(&builder->layers, parent, &builder->settings, ctx);
	if (rc)
		return rc;
	if (!builder->layers.list.count)
		return tfs_settings_refuse_all(&builder->settings) ? refuse_model(builder, ctx) : 0;
	rc = add_tensors(builder, ctx);
	return rc ? rc : add_config(builder, ctx);
}

int tfs_dequantize(struct tfs_model *parent, struct tfs_store *store, struct tfs_model **model,
		   struct tfs_ctx *ctx)
{
	struct builder builder = {0};
	int rc = tfs_model_derive(parent, store, false, &builder.model, ctx);

	if (!rc)
		rc = build(&builder, ctx);
	if (rc)
		tfs_model_free(builder.model);
	else
		builder.model->opened_with_faults = builder.model->fault_count > 0;
	*model = rc ? NULL : builder.model;
	tfs_layers_free(&builder.layers);
	tfs_settings_free(&builder.settings);
	tfs_buf_free(&builder.name);
	return rc;
}
