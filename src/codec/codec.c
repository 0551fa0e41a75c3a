#include "config.h"

#include "codec/codec.h"

#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "codec/decoding.h"

static int decode_none(struct tfs_decoding *job)
{
	int rc = tfs_decoding_expect(job, job->input_left, 1);

	if (rc)
		return rc;
	if (job->input_left)
		memcpy(job->out.data, job->input, job->input_left);
	job->out.len = job->input_left;
	job->input_left = 0;
	return 0;
}

static const struct {
	const char *name;
	int (*decode)(struct tfs_decoding *job);
} codecs[] = {
	[TFS_CODEC_NONE] = {"stored", decode_none},
	[TFS_CODEC_ZSTD] = {"zstd", tfs_decode_zstd},
	[TFS_CODEC_DEFLATE] = {"deflate", tfs_decode_deflate},
	[TFS_CODEC_ZLIB] = {"zlib", tfs_decode_zlib},
	[TFS_CODEC_GZIP] = {"gzip", tfs_decode_gzip},
	[TFS_CODEC_XZ] = {"xz", tfs_decode_xz},
	[TFS_CODEC_LZMA2] = {"LZMA2", tfs_decode_lzma2},
	[TFS_CODEC_LZ4] = {"LZ4", tfs_decode_lz4},
	[TFS_CODEC_BZIP2] = {"bzip2", tfs_decode_bzip2},
	[TFS_CODEC_BLOSC] = {"Blosc", tfs_decode_blosc},
};

static int finish(struct tfs_decoding *job)
{
	if (job->out.len > job->limit)
		return tfs_decoding_too_long(job);
	if (job->input_left)
		return tfs_decoding_damaged(job, "other bytes follow its end");
	if (!job->out.data)
		return tfs_decoding_reserve(job, 0);
	/* The cache counts a buffer by its length, so it should take no more than that. */
	if (job->capacity - job->out.len > 1)
		job->out.data = tfs_heap_shrink(job->out.data, job->out.len);
	return 0;
}

int tfs_codec_decode(enum tfs_codec codec, const void *input, size_t input_len, size_t limit,
		     struct tfs_bytes *out, struct tfs_ctx *ctx)
{
	struct tfs_decoding job = {
		.name = codecs[codec].name,
		.input = input,
		.input_left = input_len,
		.limit = (size_t)tfs_min(limit, SIZE_MAX / 2),
		.ctx = ctx,
	};
	int rc = input_len || codec == TFS_CODEC_NONE ? codecs[codec].decode(&job)
						      : tfs_decoding_ends_early(&job);

	if (!rc)
		rc = finish(&job);
	if (rc)
		free(job.out.data);
	*out = rc ? (struct tfs_bytes){0} : job.out;
	return rc;
}
