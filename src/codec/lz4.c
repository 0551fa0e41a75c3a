/* The decoded size as a little-endian u32, then one LZ4 block. */
#include "config.h"

#include <limits.h>
#include <lz4.h>

#include "base/bytes.h"
#include "codec/decoding.h"

#define SIZE_BYTES 4

/* Each byte of a match's length adds at most this much. */
#define MAX_RATIO 255

int tfs_decode_lz4(struct tfs_decoding *job)
{
	uint32_t size;
	int rc;

	if (job->input_left <= SIZE_BYTES)
		return tfs_decoding_ends_early(job);
	size = tfs_le32(job->input);
	if (size > LZ4_MAX_INPUT_SIZE || job->input_left > INT_MAX)
		return tfs_decoding_damaged(job, "it is larger than a block can be");
	rc = tfs_decoding_expect(job, size, MAX_RATIO);
	if (rc)
		return rc;
	if (LZ4_decompress_safe((const char *)job->input + SIZE_BYTES, (char *)job->out.data,
				(int)job->input_left - SIZE_BYTES, (int)size) != (int)size)
		return tfs_decoding_damaged(job, NULL);
	job->out.len = size;
	job->input_left = 0;
	return 0;
}
