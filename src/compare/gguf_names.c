#include "config.h"

#include "compare/gguf_names.h"

#include "tensor/convert.h"
#include "tensor/strided.h"

#define BLOCK_PREFIX "blk."
#define HEADS_KEY "llama.attention.head_count"

static const char *const architectures[] = {"llama", "qwen2", "qwen3"};

struct module {
	const char *gguf, *hugging_face;
	const char *only_in;   /* an architecture, or NULL for all */
	const char *heads_key; /* in llama, its rows are permuted in this many heads */
};

static const struct module outer_modules[] = {
	{"token_embd.", "model.embed_tokens.", NULL, NULL},
	{"output_norm.", "model.norm.", NULL, NULL},
	{"output.", "lm_head.", NULL, NULL},
	{0},
};

static const struct module block_modules[] = {
	{"attn_norm.", "input_layernorm.", NULL, NULL},
	{"attn_q.", "self_attn.q_proj.", NULL, HEADS_KEY},
	{"attn_k.", "self_attn.k_proj.", NULL, HEADS_KEY "_kv"},
	{"attn_v.", "self_attn.v_proj.", NULL, NULL},
	{"attn_output.", "self_attn.o_proj.", NULL, NULL},
	{"attn_q_norm.", "self_attn.q_norm.", "qwen3", NULL},
	{"attn_k_norm.", "self_attn.k_norm.", "qwen3", NULL},
	{"ffn_norm.", "post_attention_layernorm.", NULL, NULL},
	{"ffn_gate.", "mlp.gate_proj.", NULL, NULL},
	{"ffn_up.", "mlp.up_proj.", NULL, NULL},
	{"ffn_down.", "mlp.down_proj.", NULL, NULL},
	{"ffn_gate_inp.", "block_sparse_moe.gate.", "llama", NULL},
	{0},
};

static struct tfs_json metadata(const struct tfs_model *model, const char *key)
{
	const struct tfs_metadata *found = tfs_model_find_metadata(model, tfs_text_of(key));

	return found ? found->value : (struct tfs_json){0};
}

const char *tfs_gguf_known_architecture(const struct tfs_model *model)
{
	for (size_t i = 0; strcmp(model->format, "gguf") == 0 && i < TFS_COUNT(architectures); i++)
		if (tfs_json_is(metadata(model, "general.architecture"), architectures[i]))
			return architectures[i];
	return NULL;
}

static bool count_heads(const struct tfs_model *model, const struct tfs_tensor *tensor,
			const char *key, uint64_t *heads)
{
	struct tfs_json count = metadata(model, key);

	return tfs_json_u64(count.text ? count : metadata(model, HEADS_KEY), heads) && *heads &&
	       tensor->rank && tensor->nbytes && tfs_tensor_has_f32(tensor) &&
	       tensor->shape[0] % *heads == 0 && tensor->shape[0] / *heads % 2 == 0;
}

static struct tfs_text skip(struct tfs_text text, size_t len)
{
	return (struct tfs_text){text.data + len, text.len - len};
}

bool tfs_gguf_hugging_face_name(const struct tfs_model *model, const struct tfs_tensor *tensor,
				struct tfs_text name, struct tfs_buf *out, uint64_t *heads)
{
	const char *architecture = tfs_gguf_known_architecture(model);
	const struct module *module = outer_modules;

	*heads = 0;
	if (tfs_text_starts(name, BLOCK_PREFIX)) {
		size_t digits;

		name = skip(name, strlen(BLOCK_PREFIX));
		digits = strspn(name.data, "0123456789");
		if (!digits || name.data[digits] != '.')
			return false;
		tfs_buf_puts(out, "model.layers.");
		tfs_buf_add(out, name.data, digits + 1);
		name = skip(name, digits + 1);
		module = block_modules;
	}
	while (module->gguf && !tfs_text_starts(name, module->gguf))
		module++;
	if (!module->gguf || (module->only_in && strcmp(module->only_in, architecture) != 0))
		return false;
	name = skip(name, strlen(module->gguf));
	if (!tfs_text_is(name, "weight") && !tfs_text_is(name, "bias"))
		return false;
	tfs_buf_puts(out, module->hugging_face);
	tfs_buf_add(out, name.data, name.len);
	return !module->heads_key || strcmp(architecture, "llama") != 0 ||
	       count_heads(model, tensor, module->heads_key, heads);
}

/* In each head, the converter interleaves the first half of the rows with the second. */
int tfs_gguf_add_unpermuted(struct tfs_model *derived, const struct tfs_tensor *tensor,
			    uint64_t heads, struct tfs_ctx *ctx)
{
	uint64_t rows = tensor->shape[0] / heads;
	uint64_t row_bytes = tfs_tensor_elements(tensor) / tensor->shape[0] * sizeof(float);
	const uint64_t shape[] = {heads, 2, rows / 2}, strides[] = {rows, 1, 2};
	struct tfs_layout layout = {0, row_bytes, TFS_COUNT(shape), shape, strides};
	struct tfs_source *raw = tfs_tensor_open(derived->parent, tensor);
	struct tfs_source *floats = raw ? tfs_f32_new(raw, tensor->dtype) : NULL;
	struct tfs_tensor ordered = *tensor;
	int rc;

	ordered.dtype = &tfs_dtypes[TFS_F32];
	ordered.nbytes = tensor->shape[0] * row_bytes;
	tfs_tensor_replace_source(
		&ordered, floats ? tfs_strided_new(derived->runtime, floats, &layout) : NULL);
	rc = ordered.source ? tfs_model_add_tensor(derived, &ordered, ctx) : tfs_no_memory(ctx);
	tfs_source_put(ordered.source);
	tfs_source_put(floats);
	tfs_source_put(raw);
	return rc;
}
