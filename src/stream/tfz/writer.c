/* Encodes chunks on all cores and writes them in order. The table and header are filled in behind
 * them. */
#include "config.h"

#include <stdlib.h>
#include <unistd.h>

#include "disk/output.h"
#include "stream/tfz/chunk.h"

#define DEFAULT_SHIFT 18 /* a plane of BF16 is then one block of zstd */
#define MAX_ENCODERS 48	 /* each takes about 1.5 MiB */
#define SAMPLES 64
#define GOLDEN_RATIO_64 UINT64_C(0x9e3779b97f4a7c15)

struct writer {
	const struct tfs_tfz_plan *plan;
	struct tfs_tfz_file file;
	size_t window;
	struct tfs_tfz_encoder encoders[MAX_ENCODERS];
	_Atomic uint64_t checksum_sum;

	/* For whoever emits: */
	int fd;
	uint64_t end; /* of the last chunk */
	struct tfs_tfz_place places[TFS_TFZ_PAGE_CHUNKS];
	uint64_t sampled_bytes;
};

static int new_writer(const struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan,
		      struct writer **out, struct tfs_ctx *ctx)
{
	struct writer *writer = *out = calloc(1, sizeof(*writer));

	if (!writer)
		return tfs_no_memory(ctx);
	writer->plan = plan;
	writer->file.chunk_shift = plan->chunk_shift ? plan->chunk_shift : DEFAULT_SHIFT;
	writer->file.size = plan->original->size;
	writer->window = tfs_min(2 * ((size_t)runtime->config.threads + 1), MAX_ENCODERS);
	if (tfs_tfz_chunk_count(&writer->file) > TFS_TFZ_MAX_CHUNKS)
		return tfs_fail(ctx, TFS_ELIMIT, "more chunks than the limit of %u",
				TFS_TFZ_MAX_CHUNKS);
	return 0;
}

static void free_writer(struct writer *writer)
{
	for (size_t i = 0; writer && i < writer->window; i++)
		tfs_tfz_encoder_free(&writer->encoders[i]);
	free(writer);
}

static size_t sample_count(const struct writer *writer)
{
	return tfs_min(tfs_tfz_chunk_count(&writer->file), SAMPLES);
}

/* One chunk from each stretch of the file, at a place in it that keeps step with no layer. */
static uint32_t sampled_chunk(const struct writer *writer, size_t sample)
{
	uint64_t chunks = tfs_tfz_chunk_count(&writer->file);
	uint64_t first = chunks * sample / sample_count(writer);
	uint64_t stretch = chunks * (sample + 1) / sample_count(writer) - first;

	return (uint32_t)(first + (((sample + 1) * GOLDEN_RATIO_64 >> 32) * stretch >> 32));
}

static int encode_sample(void *arg, size_t sample, struct tfs_ctx *ctx)
{
	struct writer *writer = arg;

	return tfs_tfz_encode(&writer->encoders[sample % writer->window], writer->plan,
			      &writer->file, sampled_chunk(writer, sample), ctx);
}

static int count_sample(void *arg, size_t sample, struct tfs_ctx *ctx)
{
	struct writer *writer = arg;

	(void)ctx;
	writer->end += writer->encoders[sample % writer->window].stored_len;
	writer->sampled_bytes += tfs_tfz_chunk_len(&writer->file, sampled_chunk(writer, sample));
	return 0;
}

int tfs_tfz_estimate(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan,
		     uint64_t *packed_bytes, struct tfs_ctx *ctx)
{
	struct writer *writer;
	int rc = new_writer(runtime, plan, &writer, ctx);

	if (!rc)
		rc = tfs_pool_in_order(runtime->pool, sample_count(writer), writer->window,
				       encode_sample, count_sample, writer, ctx);
	if (!rc) {
		double scale =
			(double)writer->file.size / (double)tfs_max(writer->sampled_bytes, 1);

		*packed_bytes =
			tfs_tfz_table_end(&writer->file) + (uint64_t)((double)writer->end * scale);
	}
	free_writer(writer);
	return rc;
}

static int add_checksum(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct writer *writer = arg;
	size_t len = tfs_tfz_chunk_len(&writer->file, index);
	uint8_t *bytes = malloc(len);
	int rc = bytes ? tfs_source_read(writer->plan->original, bytes, len,
					 (uint64_t)index << writer->file.chunk_shift, ctx)
		       : tfs_no_memory(ctx);

	if (!rc)
		writer->checksum_sum += tfs_tfz_checksum(bytes, len, index);
	free(bytes);
	return rc;
}

int tfs_tfz_find_id(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan, uint64_t *id,
		    struct tfs_ctx *ctx)
{
	struct writer *writer;
	int rc = new_writer(runtime, plan, &writer, ctx);

	if (!rc) {
		rc = tfs_pool_for_each(runtime->pool, tfs_tfz_chunk_count(&writer->file),
				       add_checksum, writer, ctx);
		*id = writer->checksum_sum;
	}
	free_writer(writer);
	return rc;
}

static int write_at(int fd, const void *bytes, size_t len, uint64_t offset, struct tfs_ctx *ctx)
{
	if (lseek(fd, (off_t)offset, SEEK_SET) < 0)
		return tfs_fail_errno(ctx, "write");
	return tfs_write_all(fd, bytes, len, ctx);
}

static int encode_chunk(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct writer *writer = arg;

	return tfs_tfz_encode(&writer->encoders[index % writer->window], writer->plan,
			      &writer->file, (uint32_t)index, ctx);
}

static int write_page(const struct writer *writer, uint64_t page, struct tfs_ctx *ctx)
{
	uint8_t bytes[TFS_TFZ_PAGE_BYTES(TFS_TFZ_PAGE_CHUNKS)];

	tfs_tfz_format_page(bytes, &writer->file, page, writer->places);
	return write_at(writer->fd, bytes,
			TFS_TFZ_PAGE_BYTES(tfs_tfz_page_chunks(&writer->file, page)),
			tfs_tfz_page_offset(page), ctx);
}

static int write_chunk(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct writer *writer = arg;
	const struct tfs_tfz_encoder *encoder = &writer->encoders[index % writer->window];
	size_t page = index / TFS_TFZ_PAGE_CHUNKS, slot = index % TFS_TFZ_PAGE_CHUNKS;
	int rc = write_at(writer->fd, encoder->stored, encoder->stored_len, writer->end, ctx);

	writer->places[slot] = (struct tfs_tfz_place){writer->end, (uint32_t)encoder->stored_len};
	writer->end += encoder->stored_len;
	writer->checksum_sum += encoder->content_checksum;
	if (!rc && slot + 1 == tfs_tfz_page_chunks(&writer->file, page))
		rc = write_page(writer, page, ctx);
	return rc;
}

static int write_file(struct writer *writer, struct tfs_pool *pool, struct tfs_ctx *ctx)
{
	size_t chunks = tfs_tfz_chunk_count(&writer->file);
	uint8_t header[TFS_TFZ_HEADER_BYTES];
	int rc;

	writer->end = tfs_tfz_table_end(&writer->file);
	rc = tfs_pool_in_order(pool, chunks, writer->window, encode_chunk, write_chunk, writer,
			       ctx);
	if (rc)
		return rc;
	if (writer->checksum_sum != writer->file.id)
		return tfs_fail(ctx, ESTALE, "changed while it was read");
	tfs_tfz_format_header(header, &writer->file, writer->end);
	return write_at(writer->fd, header, sizeof(header), 0, ctx);
}

int tfs_tfz_write(struct tfs_runtime *runtime, const struct tfs_tfz_plan *plan, uint64_t id, int fd,
		  uint64_t *packed_bytes, struct tfs_ctx *ctx)
{
	struct writer *writer;
	int rc = new_writer(runtime, plan, &writer, ctx);

	if (!rc) {
		writer->file.id = id;
		writer->fd = fd;
		rc = write_file(writer, runtime->pool, ctx);
		*packed_bytes = writer->end;
	}
	free_writer(writer);
	return rc;
}
