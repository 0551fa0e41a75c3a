/* A zstd, xz or gzip file: a second read, with the cache too small to help, must equal the first.
 */
#include "config.h"

#include "stream/stream.h"
#include "target.h"

#define MOST_BYTES (3 * TFS_PIECE_BYTES)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char first[MOST_BYTES], again[4096];
	static struct tfs_runtime *runtime;
	const struct tfs_compression *compression = tfs_compression_of(data, size);
	struct tfs_source *input, *stream;
	struct tfs_ctx ctx = {0};
	size_t got;

	if (!compression)
		return 0;
	if (!runtime)
		runtime = tfs_runtime_new(&(struct tfs_runtime_config){.verify_at_end = true});
	input = source_of(data, size);
	stream = tfs_stream_new(runtime, compression, input, NULL);
	if (!tfs_source_read_some(stream, first, sizeof(first), 0, &got, &ctx)) {
		for (size_t end = got; end; end -= tfs_min(end, TFS_PIECE_BYTES)) {
			size_t len = tfs_min(end, sizeof(again));

			if (!tfs_source_read(stream, again, len, end - len, &ctx) &&
			    memcmp(again, first + end - len, len) != 0)
				abort();
		}
		if (got < sizeof(first))
			tfs_source_verify(stream, &ctx);
	}
	tfs_source_put(stream);
	tfs_source_put(input);
	return 0;
}
