/*
 * What drives liblzma, and bare LZMA2.
 *
 * LZMA2 is a run of packets that a zero byte ends. A packet starts with a control byte and its
 * decoded size less one, as a big-endian u16. After control bytes 1 and 2, that many stored bytes
 * follow. From 0x80 on, the low five bits extend the decoded size, and a second u16 gives the
 * packed size less one; from 0xC0 on, a byte of properties precedes the packed bytes.
 */
#include "config.h"

#include "codec/liblzma.h"

#include "base/bytes.h"
#include "base/limits.h"

#define LAST_STORED 2
#define FIRST_PACKED 0x80
#define FIRST_WITH_PROPERTIES 0xC0

/* The longest match at its lowest cost comes to about half of this. */
#define MAX_RATIO 16384

size_t tfs_lzma2_packet(const void *head, size_t len, uint64_t *total)
{
	const uint8_t *bytes = head;
	size_t size;

	if (len < 3 || !bytes[0])
		return 0;
	size = (size_t)tfs_load_uint(bytes + 1, 2, true) + 1;
	if (bytes[0] <= LAST_STORED) {
		*total += size;
		return 3 + size;
	}
	if (len < 5 || bytes[0] < FIRST_PACKED)
		return 0;
	*total += size + ((size_t)(bytes[0] & 0x1F) << 16);
	size = (size_t)tfs_load_uint(bytes + 3, 2, true) + 1;
	return (bytes[0] < FIRST_WITH_PROPERTIES ? 5 : 6) + size;
}

int tfs_lzma_explain(lzma_ret result, struct tfs_decoding *job)
{
	switch (result) {
	case LZMA_OK:
	case LZMA_STREAM_END:
	case LZMA_BUF_ERROR: /* no progress, which the caller sees for itself */
		return 0;
	case LZMA_MEM_ERROR:
		return tfs_no_memory(job->ctx);
	case LZMA_OPTIONS_ERROR:
	case LZMA_UNSUPPORTED_CHECK:
		return tfs_fail(job->ctx, TFS_EUNSUPPORTED,
				"the %s data uses an unknown filter or checksum", job->name);
	default:
		return tfs_decoding_damaged(job, NULL);
	}
}

static int run_library(void *state, struct tfs_codec_step *step, struct tfs_decoding *job)
{
	lzma_stream *stream = state;
	lzma_ret result;

	stream->next_in = step->input;
	stream->avail_in = step->input_left;
	stream->next_out = step->output;
	stream->avail_out = step->output_left;
	result = lzma_code(stream, step->input_ends ? LZMA_FINISH : LZMA_RUN);
	step->input_left = (unsigned)stream->avail_in;
	step->output_left = (unsigned)stream->avail_out;
	step->done = result == LZMA_STREAM_END;
	return tfs_lzma_explain(result, job);
}

int tfs_lzma_run(struct tfs_decoding *job, lzma_stream *stream, lzma_ret started)
{
	int rc = tfs_lzma_explain(started, job);

	return rc ? rc : tfs_decoding_run(job, run_library, stream);
}

uint32_t tfs_lzma_dictionary(const struct tfs_decoding *job, uint64_t declared)
{
	uint64_t size = tfs_min(declared, (uint64_t)job->input_left * MAX_RATIO);

	size = tfs_min(size, tfs_min(job->limit, TFS_MAX_CHUNK_BYTES));
	return (uint32_t)tfs_max(size, LZMA_DICT_SIZE_MIN);
}

int tfs_decode_lzma2(struct tfs_decoding *job)
{
	lzma_options_lzma options = {0};
	const lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
	lzma_stream stream = LZMA_STREAM_INIT;
	uint64_t size = 0;
	int rc;

	for (size_t at = 0, length = 1; length && at < job->input_left; at += length)
		length = tfs_lzma2_packet(job->input + at, job->input_left - at, &size);
	options.dict_size = tfs_lzma_dictionary(job, size);
	rc = tfs_lzma_run(job, &stream, lzma_raw_decoder(&stream, filters));
	lzma_end(&stream);
	return rc;
}
