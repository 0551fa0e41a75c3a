#include "config.h"

#include "format/onnx/numbers.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "source/chunked.h"

#define CHUNK_VALUES 65536

struct numbers {
	struct tfs_chunked chunked;
	size_t width;
	struct tfs_repeated starts[]; /* of each chunk */
};

static int locate_chunk(void *arg, uint64_t offset, struct tfs_chunk_extent *extent,
			struct tfs_ctx *ctx)
{
	const struct numbers *numbers = arg;
	uint64_t chunk_bytes = CHUNK_VALUES * numbers->width;

	(void)ctx;
	extent->index = offset / chunk_bytes;
	extent->start = extent->index * chunk_bytes;
	extent->len = tfs_min(chunk_bytes, numbers->chunked.source.size - extent->start);
	return 0;
}

static int decode_chunk(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	const struct numbers *numbers = arg;
	struct tfs_repeated field = numbers->starts[key->index];
	struct tfs_input input = {.source = numbers->chunked.source.inner,
				  .end = field.message.end};
	struct tfs_chunk_extent extent;
	char *data;
	int rc = 1;

	locate_chunk(arg, key->index * CHUNK_VALUES * numbers->width, &extent, ctx);
	data = malloc(extent.len);
	if (!data)
		return tfs_no_memory(ctx);
	for (size_t at = 0; rc == 1 && at < extent.len; at += numbers->width) {
		uint64_t value = 0;

		rc = tfs_protobuf_next(&input, &field, &value, ctx);
		tfs_store_le(data + at, value, numbers->width);
	}
	tfs_input_free(&input);
	if (rc != 1) {
		free(data);
		return rc ? rc : tfs_corrupt(ctx, "a tensor has fewer values than it had");
	}
	*out = (struct tfs_decoded){.data = data, .size = extent.len};
	return 0;
}

int tfs_numbers_open(struct tfs_runtime *runtime, struct tfs_input *input,
		     struct tfs_repeated field, size_t width, struct tfs_source **source,
		     struct tfs_ctx *ctx)
{
	static const struct tfs_chunked_ops ops = {.locate = locate_chunk, .decode = decode_chunk};
	TFS_ARRAY(struct tfs_repeated) starts = {0};
	struct numbers *numbers = NULL;
	uint64_t count = 0, value;
	int rc;

	do {
		if (count % CHUNK_VALUES == 0) {
			if (!TFS_PUSH(&starts)) {
				rc = tfs_no_memory(ctx);
				break;
			}
			starts.items[starts.count - 1] = field;
		}
		rc = tfs_protobuf_next(input, &field, &value, ctx);
		count += rc == 1;
	} while (rc == 1);
	if (!rc)
		numbers = tfs_chunked_alloc(sizeof(*numbers) + starts.count * sizeof(field), &ops,
					    runtime, input->source, count * width);
	if (numbers) {
		numbers->chunked.unit_bytes = CHUNK_VALUES * width;
		numbers->width = width;
		memcpy(numbers->starts, starts.items, starts.count * sizeof(field));
	}
	free(starts.items);
	*source = numbers ? &numbers->chunked.source : NULL;
	return rc || numbers ? rc : tfs_no_memory(ctx);
}
