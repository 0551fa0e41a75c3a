/*
 * GPTQ, AWQ and bitsandbytes pack every layer as if it were a Linear, whose weight is [out, in].
 * An embedding and GPT-2's Conv1D have theirs the other way round, and nothing that is stored says
 * which a layer was. Its name and config.json must; a square one would otherwise pass unnoticed.
 */
#include "config.h"

#include "quant/schemes/schemes.h"

/* The last part of the layer's path, as in "c_proj". */
static struct tfs_text module_name(const struct tfs_layer *layer)
{
	size_t len = tfs_layer_is_module(layer) && layer->stem.len ? layer->stem.len - 1 : 0;
	const char *dot = memrchr(layer->stem.data, '.', len);
	size_t skip = dot ? (size_t)(dot + 1 - layer->stem.data) : 0;

	return (struct tfs_text){layer->stem.data + skip, len - skip};
}

int tfs_is_conv1d(const struct tfs_recipe *recipe, bool *is_conv1d, struct tfs_ctx *ctx)
{
	struct tfs_json type = recipe->settings->model_type;

	*is_conv1d = false;
	if (!tfs_name_is(module_name(recipe->layer),
			 TFS_ONE_OF("c_attn", "q_attn", "c_proj", "c_fc", "c_fc2")))
		return 0;
	*is_conv1d = tfs_string_is(type, TFS_ONE_OF("gpt2", "openai-gpt", "imagegpt", "clvp",
						    "clvp_decoder", "decision_transformer"));
	/* These have GPT-2's names on Linear layers. Others that do have no blocks called "h". */
	if (*is_conv1d ||
	    tfs_string_is(type, TFS_ONE_OF("gpt_bigcode", "gpt_neo", "qwen", "exaone")) ||
	    !tfs_name_is(recipe->layer->stem, TFS_ONE_OF("h.[0-9]*", "*.h.[0-9]*")))
		return 0;
	return tfs_refuse(ctx,
			  "no model_type that is known says whether it is a Conv1D or a Linear");
}

/* An embedding is packed with the vocabulary as its input. */
static int find_embedding(const struct tfs_recipe *recipe, bool *is_embedding, struct tfs_ctx *ctx)
{
	struct tfs_text name = module_name(recipe->layer);
	bool takes_vocabulary = recipe->shape[1] == recipe->settings->vocab_size;
	bool is_named = tfs_name_is(name, TFS_ONE_OF("*emb*", "wte", "wpe", "shared"));

	if (tfs_name_is(name, TFS_ONE_OF("*proj*", "*fc*", "*dense*", "*linear*", "*attn*", "*head",
					 "*qkv*", "*_out", "query*", "key", "value", "w[0-9qkvo]")))
		return 0;
	*is_embedding = is_named && takes_vocabulary;
	if (is_named != takes_vocabulary)
		return tfs_refuse(ctx,
				  "it may be an embedding, which is packed the other way round");
	return 0;
}

int tfs_restore_orientation(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	bool transposed = false;
	int rc = recipe->rank == 2 ? tfs_is_conv1d(recipe, &transposed, ctx) : 0;

	if (!rc && !transposed && recipe->settings->method & (TFS_METHOD_GPTQ | TFS_METHOD_AWQ))
		rc = find_embedding(recipe, &transposed, ctx);
	if (!rc && transposed)
		tfs_recipe_transpose(recipe);
	return rc;
}
