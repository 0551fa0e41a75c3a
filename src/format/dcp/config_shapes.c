#include "config.h"

#include "format/dcp/config_shapes.h"

#include <inttypes.h>

/* Matrices that most models have, and the keys that give their rows and columns. */
static const struct {
	const char *name, *keys[2];
} matrices[] = {
	{"model.embed_tokens.weight", {"vocab_size", "hidden_size"}},
	{"model.language_model.embed_tokens.weight", {"vocab_size", "hidden_size"}},
	{"language_model.model.embed_tokens.weight", {"vocab_size", "hidden_size"}},
	{"transformer.wte.weight", {"vocab_size", "n_embd"}},
	{"model.layers.0.mlp.up_proj.weight", {"intermediate_size", "hidden_size"}},
};

static int compare(const struct tfs_whole *whole, const char *const keys[2], struct tfs_json config,
		   bool *agrees, struct tfs_ctx *ctx)
{
	for (size_t axis = 0; axis < 2; axis++) {
		uint64_t size;

		if (!tfs_json_u64(tfs_json_get(config, keys[axis]), &size))
			continue;
		if (whole->shape[axis] >= size) {
			*agrees |= axis == 0;
			continue;
		}
		tfs_error_set(ctx, TFS_ECORRUPT,
			      "the last ranks are missing: tensor %.*s has %" PRIu64
			      " %s, but %s in " TFS_CONFIG_NAME " is %" PRIu64,
			      TFS_QUOTE(whole->tensor.name), whole->shape[axis],
			      axis ? "columns" : "rows", keys[axis], size);
		return tfs_cure(ctx, -TFS_ECORRUPT, "get the files of all ranks");
	}
	return 0;
}

/* One that cannot be read says nothing here, and is reported by what else needs it. */
static int load_config(struct tfs_model *model, struct tfs_buf *text, struct tfs_json *config,
		       struct tfs_ctx *ctx)
{
	struct tfs_source *file;
	uint64_t stamp;
	int rc = tfs_store_open(model->store, TFS_CONFIG_NAME, &file, &stamp, ctx);

	if (!rc)
		rc = tfs_source_load_all(file, text, ctx);
	tfs_source_put(file);
	if (!rc)
		rc = tfs_json_parse(tfs_text_in(text), config, ctx);
	if (rc)
		*config = (struct tfs_json){0};
	else if (tfs_json_get(*config, "text_config").len)
		*config = tfs_json_get(*config, "text_config");
	return tfs_ends_request(rc) ? rc : tfs_model_watch(model, TFS_CONFIG_NAME, stamp, ctx);
}

int tfs_compare_with_config(const struct tfs_assembly *assembly, bool *agrees, struct tfs_ctx *ctx)
{
	struct tfs_json config = {0};
	struct tfs_buf text = {0};
	int rc = assembly->model->store ? load_config(assembly->model, &text, &config, ctx) : 0;

	*agrees = false;
	/* Quantised matrices are packed into other shapes. */
	if (tfs_json_get(config, "quantization_config").len)
		config = (struct tfs_json){0};
	for (size_t i = 0; !rc && i < assembly->wholes.count; i++) {
		const struct tfs_whole *whole = &assembly->wholes.items[i];

		for (size_t k = 0; !rc && k < TFS_COUNT(matrices); k++)
			if (whole->tensor.rank == 2 && !whole->doomed &&
			    tfs_text_is(whole->tensor.name, matrices[k].name))
				rc = compare(whole, matrices[k].keys, config, agrees, ctx);
	}
	tfs_buf_free(&text);
	return rc;
}
