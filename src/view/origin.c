#include "config.h"

#include "view/origin.h"

#include <stdlib.h>

#include "source/digest.h"

/* Positions in the model's files. */
struct file_range {
	size_t first, end;
};

/* One that is put together, or not found, may have bytes in any file. */
static void include_tensor(struct file_range *range, const struct tfs_model *model,
			   struct tfs_text name)
{
	const struct tfs_tensor *tensor = tfs_model_find(model, name);
	bool is_range = tensor && tfs_tensor_is_range(tensor);

	range->first = tfs_min(range->first, is_range ? tensor->file : 0);
	range->end = tfs_max(range->end, is_range ? tensor->file + 1 : model->files.count);
}

/* Covers the files that hold the stored tensors which this one is made from. */
static struct file_range files_of(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	struct file_range range = {tensor->file, tensor->file + 1};
	struct tfs_json_walk parts;
	struct tfs_json part;

	while (model->parent)
		model = model->parent;
	if (!tensor->quantization) {
		include_tensor(&range, model, tensor->name);
		return range;
	}
	parts = tfs_json_items(tfs_json_get(
		(struct tfs_json){tensor->quantization, strlen(tensor->quantization)}, "parts"));
	while (tfs_json_next_item(&parts, &part)) /* a name with escapes is not found */
		include_tensor(&range, model, (struct tfs_text){part.text + 1, part.len - 2});
	return range;
}

struct verifying {
	const struct tfs_model *model;
	struct tfs_model *blamed;
	bool *needed, *spoiled; /* for each file */
};

static int verify_source(const struct verifying *verifying, struct tfs_source *source, size_t file,
			 struct tfs_ctx *ctx)
{
	int rc = tfs_source_verify(source, ctx);

	if (rc)
		tfs_error_set_file(ctx, verifying->model->files.items[file].name);
	if (rc && (rc != -TFS_ETRUNCATED || tfs_source_is_digested(source)))
		verifying->spoiled[file] = true;
	return tfs_model_absorb(verifying->blamed, rc, ctx);
}

static int verify_file(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct verifying *verifying = arg;
	const struct tfs_model *model = verifying->model;
	struct tfs_source *content = model->files.items[index].source;
	bool reads_verify = !model->runtime->config.verify_at_end;
	int rc = 0;

	if (!verifying->needed[index] || !content)
		return 0;
	if (!reads_verify)
		rc = verify_source(verifying, content, index, ctx);
	for (size_t i = 0; !rc && !verifying->spoiled[index] && i < model->checks.count; i++) {
		const struct tfs_check *check = &model->checks.items[i];

		if (check->file == index &&
		    (!reads_verify || tfs_source_is_digested(check->source)))
			rc = verify_source(verifying, check->source, index, ctx);
	}
	return rc;
}

int tfs_origin_verify(const struct tfs_model *model, struct tfs_model *blamed, bool *spoiled,
		      struct tfs_ctx *ctx)
{
	size_t count = model->files.count;
	struct verifying verifying = {model, blamed, calloc(count + 1, sizeof(bool)), spoiled};
	int rc;

	if (!verifying.needed)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < model->tensors.count; i++) {
		struct file_range range = files_of(model, &model->tensors.items[i]);

		memset(verifying.needed + range.first, true, range.end - range.first);
	}
	rc = tfs_pool_for_each(model->runtime->pool, count, verify_file, &verifying, ctx);
	free(verifying.needed);
	return rc;
}

bool tfs_origin_is_spoiled(const struct tfs_model *model, const struct tfs_tensor *tensor,
			   const bool *spoiled)
{
	struct file_range range = files_of(model, tensor);

	return memchr(spoiled + range.first, true, range.end - range.first) != NULL;
}

struct guard {
	struct tfs_source source;
	const struct tfs_model *model;
	uint64_t start;
	atomic_bool passed;
};

/* A digest remembers its verdict, so only the first reader of a model waits for this. */
static int verify_digest(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = ((struct guard *)arg)->model;
	const struct tfs_check *check = &model->checks.items[index];
	int rc = tfs_source_is_digested(check->source) ? tfs_source_verify(check->source, ctx) : 0;

	if (rc)
		tfs_error_set_file(ctx, model->files.items[check->file].name);
	return rc;
}

static int admit(struct tfs_source *source, uint64_t end, struct tfs_ctx *ctx)
{
	struct guard *guard = (struct guard *)source;
	const struct tfs_model *model = guard->model;
	int rc;

	if (guard->passed || end <= guard->start)
		return 0;
	rc = tfs_pool_for_each(model->runtime->pool, model->checks.count, verify_digest, guard,
			       ctx);
	guard->passed = !rc;
	return rc;
}

static int guard_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		      struct tfs_ctx *ctx)
{
	int rc = admit(source, offset + len, ctx);

	return rc ? rc : tfs_source_read(source->inner, buf, len, offset, ctx);
}

static int guard_pin(struct tfs_source *source, uint64_t offset, size_t len,
		     struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	int rc = admit(source, offset + len, ctx);

	return rc ? rc : tfs_source_pin(source->inner, offset, len, ref, ctx);
}

static uint64_t guard_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	return tfs_source_prefetch(source->inner, offset, len);
}

struct tfs_source *tfs_origin_guard(struct tfs_source *inner, uint64_t start,
				    const struct tfs_model *model)
{
	static const struct tfs_source_ops ops = {
		.read = guard_read, .pin = guard_pin, .prefetch = guard_prefetch};
	struct guard *guard = tfs_source_alloc(sizeof(*guard), &ops, inner, inner->size);

	if (!guard)
		return NULL;
	guard->model = model;
	guard->start = start;
	return &guard->source;
}
