#include "config.h"

#include "view/computed.h"

#include <assert.h>

#include "base/clock.h"
#include "model/values.h"

#define MEMORY_PER_OUTPUT_BYTE \
	6 /* a pixel of a heat map is pooled in four bytes, and copied twice */

struct computed {
	struct tfs_source source;
	tfs_compute_fn *compute;
	struct tfs_model *model;
	const struct tfs_tensor *tensor;
	struct tfs_chunk_key key;
	struct tfs_chunk
		*_Atomic chunk; /* pinned, since a small cache would lose it between reads */
};

static int begin_work(const struct computed *computed, struct tfs_work *work, struct tfs_ctx *ctx)
{
	struct tfs_source *input = tfs_tensor_open(computed->model, computed->tensor);
	int rc = input ? tfs_source_read(input, &(char){0}, tfs_min(input->size, 1), 0, ctx)
		       : tfs_no_memory(ctx);

	tfs_source_put(input);
	*work = (struct tfs_work){.kind = TFS_WORK_SUMMARY,
				  .memory_bytes = TFS_SEGMENT_BYTES +
						  MEMORY_PER_OUTPUT_BYTE * computed->source.size,
				  .input_bytes = computed->tensor->nbytes};
	return rc ? rc : tfs_work_begin(&computed->model->runtime->admission, work, ctx);
}

static int make(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
		struct tfs_ctx *ctx)
{
	struct computed *computed = arg;
	struct tfs_buf bytes = {0};
	struct tfs_work work;
	int rc = begin_work(computed, &work, ctx);

	(void)key;
	if (rc)
		return rc;
	rc = computed->compute(computed->model, computed->tensor, &bytes, ctx);
	tfs_work_end(&work);
	if (!rc)
		rc = tfs_buf_check(&bytes, ctx);
	if (rc) {
		tfs_buf_free(&bytes);
		return rc;
	}
	assert(bytes.len == computed->source.size);
	*out = (struct tfs_decoded){tfs_buf_take(&bytes), computed->source.size, .costly = true};
	return 0;
}

static int read_computed(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			 struct tfs_ctx *ctx)
{
	struct computed *computed = (struct computed *)source;
	struct tfs_chunk *made = NULL, *none = NULL;
	int rc = computed->chunk ? 0 : tfs_cache_get(computed->key, make, computed, &made, ctx);

	if (!rc && made && !atomic_compare_exchange_strong(&computed->chunk, &none, made))
		tfs_chunk_put(made);
	return rc ? rc : tfs_chunk_read(computed->chunk, buf, len, offset, ctx);
}

static void destroy(struct tfs_source *source)
{
	tfs_chunk_put(((struct computed *)source)->chunk);
}

/* What was made before a fault was found may rest on damaged bytes. A live tensor may change. */
static uint64_t version_of(const struct tfs_model *model)
{
	return (model->live ? tfs_now_ns() / TFS_NS_PER_SECOND << 16 : 0) + model->fault_count;
}

int tfs_open_computed(const struct tfs_computation *computation, struct tfs_model *model,
		      size_t item, struct tfs_source **source, struct tfs_ctx *ctx)
{
	static const struct tfs_source_ops ops = {.read = read_computed, .destroy = destroy};
	uint64_t size, index = item * TFS_COMPUTED_KINDS + computation->kind;
	struct computed *computed;
	int rc = computation->view->size(model, item, &size, ctx);

	if (rc)
		return rc;
	computed = tfs_source_alloc(sizeof(*computed), &ops, NULL, size);
	if (!computed)
		return tfs_no_memory(ctx);
	computed->compute = computation->compute;
	computed->model = model;
	computed->tensor = &model->tensors.items[item];
	computed->key = (struct tfs_chunk_key){&model->computed, index, version_of(model)};
	*source = &computed->source;
	return 0;
}
