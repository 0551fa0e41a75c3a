#include "config.h"

#include "format/pickle/heap.h"

#include "base/bytes.h"

#define MAX_RELEASE_DEPTH 16 /* what lies deeper stays in the arena */

/* Zeroed. On NULL the context has the error. */
static void *allocate(struct tfs_py_heap *heap, size_t bytes, struct tfs_ctx *ctx)
{
	size_t words = tfs_div_up(bytes, sizeof(void *));
	void *room = words < TFS_PY_SPARE_SIZES ? heap->spare[words] : NULL;

	if (room) {
		memcpy(&heap->spare[words], room, sizeof(void *));
		return memset(room, 0, bytes);
	}
	heap->bytes += bytes;
	if (heap->bytes > heap->max_bytes) {
		tfs_error_set(ctx, TFS_ELIMIT, "the pickle's values are over the limit of %s",
			      tfs_size_text(heap->max_bytes).text);
		return NULL;
	}
	room = tfs_arena_alloc(heap->arena, bytes);
	if (!room)
		(void)tfs_no_memory(ctx);
	return room;
}

static void recycle(struct tfs_py_heap *heap, void *room, size_t bytes)
{
	size_t words = tfs_div_up(bytes, sizeof(void *));

	if (words && words < TFS_PY_SPARE_SIZES) {
		memcpy(room, &heap->spare[words], sizeof(void *));
		heap->spare[words] = room;
	}
}

struct tfs_py *tfs_py_new(struct tfs_py_heap *heap, struct tfs_py content, struct tfs_ctx *ctx)
{
	struct tfs_py *value = allocate(heap, sizeof(*value), ctx);

	if (value)
		*value = content;
	return value;
}

struct tfs_py *tfs_py_new_text(struct tfs_py_heap *heap, enum tfs_py_kind kind, uint64_t offset,
			       uint64_t len, struct tfs_text text, struct tfs_ctx *ctx)
{
	struct tfs_py_span *span = allocate(heap, sizeof(*span) + text.len + 1, ctx);

	if (!span)
		return NULL;
	span->offset = offset;
	span->len = len;
	memcpy(span->text, text.data, text.len);
	return tfs_py_new(heap, (struct tfs_py){kind, .text = {span->text, text.len}}, ctx);
}

int tfs_py_extend(struct tfs_py_heap *heap, struct tfs_py *container, struct tfs_py *const *items,
		  size_t count, struct tfs_ctx *ctx)
{
	if (!count)
		return 0;
	if (count > container->capacity - container->count) {
		size_t capacity = tfs_max(container->count + count, 2 * (size_t)container->count);
		struct tfs_py **grown = allocate(heap, capacity * sizeof(*grown), ctx);

		if (!grown)
			return -ctx->error.code;
		if (container->count)
			memcpy(grown, container->items, container->count * sizeof(*grown));
		container->items = grown;
		container->capacity = (uint32_t)capacity;
	}
	memcpy(container->items + container->count, items, count * sizeof(*items));
	container->count += (uint32_t)count;
	return 0;
}

static void release(struct tfs_py_heap *heap, struct tfs_py *value, unsigned depth)
{
	if (!value || value->shared || depth == MAX_RELEASE_DEPTH)
		return;
	if (value->kind >= TFS_PY_TUPLE) {
		for (size_t i = 0; i < value->count; i++)
			release(heap, value->items[i], depth + 1);
		recycle(heap, value->items, value->capacity * sizeof(*value->items));
	} else if (value->kind >= TFS_PY_BIG_INT) {
		recycle(heap, tfs_without_const(tfs_py_span(value)),
			sizeof(struct tfs_py_span) + value->text.len + 1);
	}
	recycle(heap, value, sizeof(*value));
}

void tfs_py_release(struct tfs_py_heap *heap, struct tfs_py *value)
{
	release(heap, value, 0);
}
