/* A model's life, its files and its warnings. */
#include "config.h"

#include "model/model.h"

#include <stdlib.h>

#define MAX_WARNINGS 1000
#define MOST_TENSORS_AHEAD 64

/* For estimates of memory. */
#define SOURCE_BYTES 512
#define STREAM_BYTES 4096
#define STORED_PER_MAP_BYTE 4096

static void prefetch_tensors(const void *arg, size_t first, uint64_t len)
{
	const struct tfs_model *model = arg;
	size_t end = tfs_min(first + MOST_TENSORS_AHEAD, model->tensors.count);

	for (size_t i = first; len && i < end; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];
		uint64_t step = tfs_min(len, tensor->nbytes);

		if (tensor->source)
			tfs_source_prefetch(tensor->source, 0, step);
		else
			tfs_source_prefetch(model->files.items[tensor->file].source, tensor->offset,
					    step);
		len -= step;
	}
}

void tfs_model_read_ahead(struct tfs_readahead *ahead, const struct tfs_model *model,
			  const struct tfs_tensor *tensor, struct tfs_source *source)
{
	tfs_readahead_init(ahead, model->runtime, source);
	if (tensor)
		tfs_readahead_follow(ahead, model->chain, (size_t)(tensor - model->tensors.items));
}

struct tfs_model *tfs_model_new(struct tfs_runtime *runtime)
{
	struct tfs_model *model = calloc(1, sizeof(*model) + sizeof(*model->chain));

	if (!model)
		return NULL;
	model->chain = (struct tfs_chain *)(model + 1);
	model->chain->prefetch = prefetch_tensors;
	model->chain->arg = model;
	model->runtime = runtime;
	tfs_cache_owner_init(&model->computed, runtime->cache);
	pthread_mutex_init(&model->fault_lock, NULL);
	return model;
}

uint64_t tfs_model_bytes(const struct tfs_model *model)
{
	uint64_t bytes = sizeof(*model) + tfs_arena_bytes(&model->arena) +
			 model->tensors.capacity * sizeof(struct tfs_tensor) +
			 model->fault_count * sizeof(struct tfs_fault) +
			 model->pieces.capacity * sizeof(struct tfs_piece) +
			 model->metadata.capacity * sizeof(struct tfs_metadata) +
			 model->tensor_names.capacity * sizeof(uint64_t);
	size_t compressed = 0;

	for (size_t i = 0; i < model->tensors.count; i++)
		bytes += model->tensors.items[i].source ? SOURCE_BYTES : 0;
	for (size_t i = 0; i < model->files.count; i++)
		compressed += model->files.items[i].compression != NULL;
	bytes += model->files.count * SOURCE_BYTES + compressed * STREAM_BYTES;
	return bytes + (compressed ? model->stored_bytes / STORED_PER_MAP_BYTE : 0);
}

void tfs_model_clear_tensors(struct tfs_model *model)
{
	while (model->tensors.count)
		tfs_source_put(model->tensors.items[--model->tensors.count].source);
	tfs_hash_free(&model->tensor_names);
}

void tfs_model_free(struct tfs_model *model)
{
	if (!model)
		return;
	tfs_model_clear_tensors(model);
	for (size_t i = 0; i < model->checks.count; i++)
		tfs_source_put(model->checks.items[i].source);
	for (size_t i = 0; i < model->files.count; i++)
		tfs_source_put(model->files.items[i].source);
	tfs_source_put(model->config);
	tfs_store_put(model->store);
	free(model->files.items);
	free(model->tensors.items);
	free(model->pieces.items);
	free(model->metadata.items);
	free(model->summary_fields.items);
	free(model->warnings.items);
	free(model->checks.items);
	free(model->watches.items);
	tfs_hash_free(&model->metadata_keys);
	tfs_arena_free(&model->arena);
	for (struct tfs_fault *fault = model->first_fault, *next; fault; fault = next) {
		next = fault->next;
		free(fault);
	}
	tfs_cache_forget(&model->computed);
	pthread_mutex_destroy(&model->fault_lock);
	free(model);
}

int tfs_model_add_file(struct tfs_model *model, const struct tfs_model_file *file,
		       struct tfs_ctx *ctx)
{
	struct tfs_model_file copy = *file, *added;

	copy.name = tfs_arena_string(&model->arena, file->name);
	copy.shown_name = tfs_arena_string(&model->arena, file->shown_name);
	copy.path = file->path ? tfs_arena_string(&model->arena, file->path) : NULL;
	added = copy.name && copy.shown_name && (copy.path || !file->path) ? TFS_PUSH(&model->files)
									   : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	if (copy.source)
		tfs_source_get(copy.source);
	*added = copy;
	return 0;
}

int tfs_model_add_check(struct tfs_model *model, struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_check *added = source ? TFS_PUSH(&model->checks) : NULL;

	if (!added) {
		tfs_source_put(source);
		return tfs_no_memory(ctx);
	}
	*added = (struct tfs_check){source, (uint32_t)model->files.count - 1};
	return 0;
}

int tfs_model_watch(struct tfs_model *model, const char *name, uint64_t stamp, struct tfs_ctx *ctx)
{
	const char *copy = tfs_arena_string(&model->arena, name);
	struct tfs_watch *added = copy ? TFS_PUSH(&model->watches) : NULL;

	if (!added)
		return tfs_no_memory(ctx);
	*added = (struct tfs_watch){copy, stamp};
	return 0;
}

int tfs_model_warn(struct tfs_model *model, struct tfs_ctx *ctx, const char *format, ...)
{
	struct tfs_buf text = {0};
	const char *copy, **added;
	va_list args;

	if (model->warnings.count > MAX_WARNINGS)
		return 0;
	va_start(args, format);
	if (model->warnings.count == MAX_WARNINGS)
		tfs_buf_puts(&text, "further warnings are left out");
	else
		tfs_buf_vprintf(&text, format, args);
	va_end(args);
	copy = text.failed ? NULL : tfs_arena_string(&model->arena, tfs_buf_text(&text));
	tfs_buf_free(&text);
	added = copy ? TFS_PUSH(&model->warnings) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = copy;
	return 0;
}

int tfs_model_warn_of_trailing(struct tfs_model *model, uint64_t end, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file = &model->files.items[0];
	uint64_t size = file->source->size;

	if (size == TFS_UNKNOWN || size <= end)
		return 0;
	return tfs_model_warn(model, ctx, "%s: %s of trailing data", file->name,
			      tfs_size_text(size - end).text);
}
