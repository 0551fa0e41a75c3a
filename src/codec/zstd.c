/* One or more zstd frames, decoded in one call: the output is the window, so none is allocated. */
#include "config.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "codec/decoding.h"

uint64_t tfs_zstd_stated_size(const void *head, size_t len)
{
	unsigned long long size = ZSTD_getFrameContentSize(head, len);

	if (size == ZSTD_CONTENTSIZE_UNKNOWN || size == ZSTD_CONTENTSIZE_ERROR)
		return TFS_UNKNOWN;
	return size;
}

static int explain(size_t result, struct tfs_decoding *job)
{
	switch (ZSTD_getErrorCode(result)) {
	case ZSTD_error_memory_allocation:
		return tfs_no_memory(job->ctx);
	case ZSTD_error_dictionary_wrong:
		return tfs_fail(job->ctx, TFS_EUNSUPPORTED, "the zstd data needs a dictionary");
	case ZSTD_error_checksum_wrong:
		return tfs_decoding_damaged(job, "its checksum does not match");
	case ZSTD_error_srcSize_wrong:
		return tfs_decoding_damaged(job, "it does not end where a frame does");
	default:
		return tfs_decoding_damaged(job, NULL);
	}
}

int tfs_decode_zstd(struct tfs_decoding *job)
{
	uint64_t stated = tfs_zstd_stated_size(job->input, job->input_left);
	int rc = stated == TFS_UNKNOWN ? tfs_decoding_grow(job)
				       : tfs_decoding_expect(job, stated, TFS_ZSTD_MAX_RATIO);

	/* Where the room was too little, the next try has twice as much, so time stays linear. */
	while (!rc) {
		size_t result =
			ZSTD_decompress(job->out.data, job->capacity, job->input, job->input_left);

		if (!ZSTD_isError(result)) {
			job->out.len = result;
			job->input_left = 0;
			return 0;
		}
		/* libzstd says the same of a block that overflows, which no room would cure. */
		if (ZSTD_getErrorCode(result) != ZSTD_error_dstSize_tooSmall ||
		    job->capacity / TFS_ZSTD_MAX_RATIO > job->input_left)
			return explain(result, job);
		rc = tfs_check_cancel(job->ctx);
		if (!rc)
			rc = tfs_decoding_grow(job);
	}
	return rc;
}
