/* One Blosc 1 buffer. Only c-blosc's calls that keep no global state are used. */
#include "config.h"

#include <blosc.h>
#include <limits.h>
#include <stdlib.h>

#include "base/limits.h"
#include "codec/decoding.h"

/* What c-blosc returns for an inner codec that it was built without. */
#define CODEC_MISSING (-5)

/* Larger than any block that c-blosc chooses by itself. */
#define LARGE_BLOCK_BYTES (4 * TFS_MIB)

/* c-blosc allocates two blocks of scratch space, and does not check that it got them. */
static bool has_scratch_space(const void *buffer)
{
	size_t size, packed, block;
	void *volatile trial;
	bool found;

	blosc_cbuffer_sizes(buffer, &size, &packed, &block);
	if (block < LARGE_BLOCK_BYTES || block > size)
		return true;
	trial = malloc(2 * block + LARGE_BLOCK_BYTES);
	found = trial != NULL;
	free(trial);
	return found;
}

static int check_header(struct tfs_decoding *job, size_t *size)
{
	if (job->input_left < BLOSC_MIN_HEADER_LENGTH)
		return tfs_decoding_ends_early(job);
	if (job->input_left > INT_MAX || blosc_cbuffer_validate(job->input, job->input_left, size))
		return tfs_decoding_damaged(job, "its header does not describe it");
	return 0;
}

int tfs_decode_blosc(struct tfs_decoding *job)
{
	size_t size = 0;
	int result, rc = check_header(job, &size);

	if (!rc)
		rc = tfs_decoding_expect(job, size, TFS_ZSTD_MAX_RATIO);
	if (rc)
		return rc;
	if (!has_scratch_space(job->input))
		return tfs_no_memory(job->ctx);
	/* Only errno tells an inner codec that had no memory from one that had bad data. */
	errno = 0;
	result = blosc_decompress_ctx(job->input, job->out.data, size, 1);
	if (result == CODEC_MISSING)
		return tfs_fail(job->ctx, TFS_EUNSUPPORTED,
				"the Blosc data uses a codec that this c-blosc lacks");
	if (result != (int)size)
		return errno == ENOMEM ? tfs_no_memory(job->ctx) : tfs_decoding_damaged(job, NULL);
	job->out.len = size;
	job->input_left = 0;
	return 0;
}
