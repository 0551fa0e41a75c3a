/* Builds the dequantised model: a tensor for each layer, and the parent's other tensors. */
#include "config.h"

#include <stdio.h>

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

static bool scales_input(struct tfs_text leaf)
{
	return tfs_text_is(leaf, "_input_scale") || tfs_text_is(leaf, "_activation_scale");
}

static int collect_parts(const struct builder *builder, struct tfs_draft *draft,
			 struct tfs_ctx *ctx)
{
	size_t stem_len = draft->layer->stem.len;

	for (uint32_t at = draft->layer->first_part; at;
	     at = builder->layers.members[at - 1].next_part) {
		const struct tfs_tensor *tensor = &draft->model->tensors.items[at - 1];
		struct tfs_text leaf = {tensor->name.data + stem_len, tensor->name.len - stem_len};

		if (scales_input(leaf))
			continue;
		if (draft->part_count == TFS_MAX_PARTS)
			return tfs_refuse(ctx, "it has more parts than any scheme");
		if (!tensor->nbytes || tensor->nbytes > LARGEST_PART_BYTES ||
		    tensor->layout_in_doubt)
			return tfs_refuse_misfit(tensor, ctx);
		draft->parts[draft->part_count++] = (struct tfs_part){leaf, tensor, false};
	}
	return 0;
}

static const char *write_quantization(struct tfs_model *model, const struct tfs_draft *draft)
{
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text, .compact = true};
	const char *copy;

	tfs_json_begin_object(&out);
	tfs_json_put_string(tfs_json_key(&out, "scheme"), draft->scheme);
	tfs_json_begin_array(tfs_json_key(&out, "parts"));
	for (size_t i = 0; i < draft->part_count; i++)
		tfs_json_put_text(&out, draft->parts[i].tensor->name);
	tfs_json_end_array(&out);
	tfs_json_end_object(&out);
	copy = text.failed ? NULL : tfs_arena_string(&model->arena, text.data);
	tfs_buf_free(&text);
	return copy;
}

/* The tensor takes the place of its largest part in storage order. */
static int add_tensor(struct builder *builder, struct tfs_draft *draft, struct tfs_ctx *ctx)
{
	struct tfs_tensor tensor = {.name = tfs_text_in(&builder->name),
				    .dtype = &tfs_dtypes[TFS_F32],
				    .shape = draft->shape,
				    .rank = (uint8_t)draft->rank,
				    .nbytes = draft->encoding.count * sizeof(float)};
	uint64_t largest = 0;

	for (size_t i = 0; i < draft->part_count; i++) {
		const struct tfs_tensor *part = draft->parts[i].tensor;

		if (!draft->parts[i].used)
			return tfs_refuse(ctx, "its part %.*s is unknown", TFS_QUOTE(part->name));
		draft->encoding.cut_off |= !tfs_tensor_is_present(draft->model, part);
		if (part->nbytes > largest) {
			largest = part->nbytes;
			tensor.file = part->file;
			tensor.offset = part->offset;
		}
	}
	if (tfs_model_find(builder->model, tensor.name))
		return tfs_refuse(ctx, "another layer has the same name");
	tensor.source = tfs_draft_decode(draft, &draft->encoding);
	tensor.quantization = write_quantization(builder->model, draft);
	if (!tensor.source || !tensor.quantization)
		return tfs_no_memory(ctx);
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
	struct tfs_draft draft = {
		.model = builder->model->parent, .settings = &builder->settings, .layer = layer};
	int rc;

	builder->model->layer_count++;
	tfs_buf_truncate(&builder->name, 0);
	tfs_buf_add(&builder->name, layer->stem.data, layer->stem.len);
	tfs_buf_puts(&builder->name, tfs_layer_is_module(layer) ? "weight" : "");
	rc = builder->name.failed ? tfs_no_memory(ctx) : tfs_check_cancel(ctx);
	if (!rc)
		rc = collect_parts(builder, &draft, ctx);
	if (!rc)
		rc = tfs_describe(&draft, ctx);
	if (!rc)
		rc = add_tensor(builder, &draft, ctx);
	while (draft.source_count)
		tfs_source_put(draft.sources[--draft.source_count]);
	return !rc || tfs_ends_request(rc) ? rc : leave_out(builder, rc, ctx);
}

/* MLX's settings may have a member for each layer, under its path. */
static int hand_out_mlx_settings(struct builder *builder, struct tfs_ctx *ctx)
{
	struct tfs_json_walk members = tfs_json_members(builder->settings.object);
	struct tfs_json key, value;
	int rc = 0;

	while (!rc && tfs_json_next_member(&members, &key, &value)) {
		struct tfs_layer *layer;

		rc = tfs_json_string(key, &builder->name, ctx);
		if (rc)
			break;
		tfs_buf_putc(&builder->name, '.');
		layer = tfs_layer_named(&builder->layers, tfs_text_in(&builder->name));
		if (layer)
			layer->own_settings = value;
		rc = tfs_buf_check(&builder->name, ctx);
	}
	if (rc)
		snprintf(builder->settings.refusal, sizeof(builder->settings.refusal),
			 "a name in the settings cannot be read");
	return tfs_ends_request(rc) ? rc : 0;
}

/* Layers are described in storage order, so that a compressed file is read forward. */
static int add_tensors(struct builder *builder, struct tfs_ctx *ctx)
{
	const struct tfs_model *parent = builder->model->parent;
	const struct tfs_layers *layers = &builder->layers;
	int rc = 0;

	for (size_t i = 0; !rc && i < parent->tensors.count; i++)
		if (!layers->members[i].layer &&
		    !(layers->list.count && tfs_is_about_activations(&parent->tensors.items[i])))
			rc = tfs_model_add_tensor(builder->model, &parent->tensors.items[i], ctx);
	/* An FP8 scale looks like a layer, but has become a part of another. */
	for (size_t i = 0; !rc && i < layers->list.count; i++)
		if (layers->list.items[i].first_part)
			rc = add_layer(builder, &layers->list.items[i], ctx);
	return rc ? rc : tfs_model_sort(builder->model, ctx);
}

int tfs_dequantize(struct tfs_model *parent, struct tfs_store *store, struct tfs_model **model,
		   struct tfs_ctx *ctx)
{
	struct builder builder = {0};
	int rc = tfs_model_derive(parent, store, false, &builder.model, ctx);

	if (!rc)
		rc = tfs_settings_read(&builder.settings, builder.model, ctx);
	if (!rc)
		rc = tfs_layers_find(&builder.layers, parent,
				     builder.settings.method != TFS_NO_SETTINGS ||
					     parent->opened_with_faults ||
					     tfs_quantization_of(parent) == TFS_QUANTIZED,
				     ctx);
	if (!rc && builder.settings.method == TFS_METHOD_MLX)
		rc = hand_out_mlx_settings(&builder, ctx);
	if (!rc)
		rc = add_tensors(&builder, ctx);
	if (rc)
		tfs_model_free(builder.model);
	else
		builder.model->opened_with_faults = builder.model->fault_count > 0;
	*model = rc ? NULL : builder.model;
	tfs_layers_free(&builder.layers);
	tfs_buf_free(&builder.settings.document);
	tfs_buf_free(&builder.name);
	return rc;
}
