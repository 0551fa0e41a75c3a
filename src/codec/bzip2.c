/* One or more bzip2 streams. */
#include "config.h"

#include <bzlib.h>

#include "base/bytes.h"
#include "codec/decoding.h"

static int run_library(void *state, struct tfs_codec_step *step, struct tfs_decoding *job)
{
	bz_stream *stream = state;
	int result;

	stream->next_in = tfs_without_const(step->input);
	stream->avail_in = step->input_left;
	stream->next_out = (char *)step->output;
	stream->avail_out = step->output_left;
	result = BZ2_bzDecompress(stream);
	step->input_left = stream->avail_in;
	step->output_left = stream->avail_out;
	step->done = result == BZ_STREAM_END;
	if (result == BZ_OK || result == BZ_STREAM_END)
		return 0;
	return result == BZ_MEM_ERROR ? tfs_no_memory(job->ctx) : tfs_decoding_damaged(job, NULL);
}

int tfs_decode_bzip2(struct tfs_decoding *job)
{
	int rc = 0;

	while (!rc && job->input_left) {
		bz_stream stream = {0};

		if (BZ2_bzDecompressInit(&stream, 0, 0) != BZ_OK)
			return tfs_no_memory(job->ctx);
		rc = tfs_decoding_run(job, run_library, &stream);
		BZ2_bzDecompressEnd(&stream);
	}
	return rc;
}
