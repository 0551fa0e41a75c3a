/*
 * A zstd file that was never decoded, read from its end to its start. If libzstd accepts it, the
 * bytes must be the same; and if we find it sound, libzstd must too.
 */
#include "config.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "stream/stream.h"
#include "target.h"

#define MOST_BYTES (16 * TFS_PIECE_BYTES)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char theirs[MOST_BYTES], ours[TFS_PIECE_BYTES];
	static struct tfs_runtime *runtime;
	size_t len = ZSTD_decompress(theirs, sizeof(theirs), data, size);
	bool accepted = !ZSTD_isError(len);
	struct tfs_source *input, *stream;
	struct tfs_ctx ctx = {0};

	if (ZSTD_getErrorCode(len) == ZSTD_error_dstSize_tooSmall)
		return 0;
	if (!runtime)
		runtime = tfs_runtime_new(&(struct tfs_runtime_config){
			.cache_bytes = 2 * MOST_BYTES, .verify_at_end = true});
	input = source_of(data, size);
	stream = tfs_stream_new(runtime, &tfs_zstd, input, NULL);
	/* The last byte would have the frame verified, and so decoded in order. */
	for (size_t end = accepted ? len - (len > 0) : MOST_BYTES, part; end; end -= part) {
		part = tfs_min(end, sizeof(ours));
		if (!tfs_source_read(stream, ours, part, end - part, &ctx) && accepted &&
		    memcmp(ours, theirs + end - part, part) != 0)
			abort();
	}
	if (!tfs_source_verify(stream, &ctx) && !accepted &&
	    ZSTD_findFrameCompressedSize(data, size) == size)
		abort();
	tfs_source_put(stream);
	tfs_source_put(input);
	return 0;
}
