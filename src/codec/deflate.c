/* Deflate, bare or in a zlib or gzip wrapper. */
#include "config.h"

#define ZLIB_CONST
#include <zlib.h>

#include "codec/decoding.h"

/* How inflateInit2() is told of the wrapper. */
#define BARE (-MAX_WBITS)
#define ZLIB_WRAPPER MAX_WBITS
#define GZIP_WRAPPER (MAX_WBITS + 16)

static int run_library(void *state, struct tfs_codec_step *step, struct tfs_decoding *job)
{
	z_stream *stream = state;
	int result;

	stream->next_in = step->input;
	stream->avail_in = step->input_left;
	stream->next_out = step->output;
	stream->avail_out = step->output_left;
	/* Told that the input ends, zlib needs no window if the output fits. */
	result = inflate(stream, step->input_ends ? Z_FINISH : Z_NO_FLUSH);
	step->input_left = stream->avail_in;
	step->output_left = stream->avail_out;
	step->done = result == Z_STREAM_END;
	if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
		return 0;
	if (result == Z_MEM_ERROR)
		return tfs_no_memory(job->ctx);
	if (result == Z_NEED_DICT)
		return tfs_fail(job->ctx, TFS_EUNSUPPORTED, "the zlib data needs a dictionary");
	return tfs_decoding_damaged(job, stream->msg);
}

static int decode(struct tfs_decoding *job, int wrapper)
{
	z_stream stream = {0};
	int rc;

	if (inflateInit2(&stream, wrapper) != Z_OK)
		return tfs_no_memory(job->ctx);
	do
		rc = tfs_decoding_run(job, run_library, &stream);
	while (!rc && job->input_left && wrapper == GZIP_WRAPPER && inflateReset(&stream) == Z_OK);
	inflateEnd(&stream);
	return rc;
}

int tfs_decode_deflate(struct tfs_decoding *job)
{
	return decode(job, BARE);
}

int tfs_decode_zlib(struct tfs_decoding *job)
{
	return decode(job, ZLIB_WRAPPER);
}

int tfs_decode_gzip(struct tfs_decoding *job)
{
	return decode(job, GZIP_WRAPPER);
}
