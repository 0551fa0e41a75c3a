/*
 * The .xz and .lzma containers. Either may declare a dictionary of up to 4 GiB, which liblzma's own
 * readers would allocate. So their headers are taken apart here, and the dictionary is cut down.
 */
#include "config.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "codec/liblzma.h"

#define XZ_FIRST_BYTE 0xFD /* no valid start of an .lzma file */
#define INDEX_FIRST_BYTE 0
#define PADDING_BYTES 4

#define LZMA_HEADER_BYTES 13
#define LZMA_DICTIONARY_AT 1

static int decode_block(struct tfs_decoding *job, lzma_stream *stream, lzma_check check,
			lzma_index_hash *index)
{
	lzma_filter filters[LZMA_FILTERS_MAX + 1];
	lzma_block block = {.check = check, .filters = filters};
	const uint8_t *header;
	int rc;

	block.header_size = lzma_block_header_size_decode(*job->input);
	header = tfs_decoding_take(job, block.header_size);
	if (!header)
		return tfs_decoding_ends_early(job);
	rc = tfs_lzma_explain(lzma_block_header_decode(&block, NULL, header), job);
	if (rc)
		return rc;
	for (lzma_filter *filter = filters; filter->id != LZMA_VLI_UNKNOWN; filter++) {
		lzma_options_lzma *options = filter->options;

		if (filter->id == LZMA_FILTER_LZMA2)
			options->dict_size = tfs_lzma_dictionary(job, options->dict_size);
	}
	rc = tfs_lzma_run(job, stream, lzma_block_decoder(stream, &block));
	for (lzma_filter *filter = filters; filter->id != LZMA_VLI_UNKNOWN; filter++)
		free(filter->options);
	if (rc)
		return rc;
	return tfs_lzma_explain(lzma_index_hash_append(index, lzma_block_unpadded_size(&block),
						       block.uncompressed_size),
				job);
}

/* The index must list the blocks that were seen, and the footer must match it and the header. */
static int check_trailer(struct tfs_decoding *job, lzma_stream_flags *flags, lzma_index_hash *index)
{
	lzma_stream_flags repeated;
	const uint8_t *footer;
	size_t len = 0;
	int rc = tfs_lzma_explain(lzma_index_hash_decode(index, job->input, &len, job->input_left),
				  job);

	if (rc)
		return rc;
	tfs_decoding_take(job, len);
	footer = tfs_decoding_take(job, LZMA_STREAM_HEADER_SIZE);
	if (!footer)
		return tfs_decoding_ends_early(job);
	flags->backward_size = lzma_index_hash_size(index);
	if (lzma_stream_footer_decode(&repeated, footer) != LZMA_OK ||
	    lzma_stream_flags_compare(flags, &repeated) != LZMA_OK)
		return tfs_decoding_damaged(job, NULL);
	while (job->input_left >= PADDING_BYTES && !tfs_le32(job->input))
		tfs_decoding_take(job, PADDING_BYTES);
	return 0;
}

static int decode_xz_stream(struct tfs_decoding *job, lzma_stream *stream)
{
	const uint8_t *header = tfs_decoding_take(job, LZMA_STREAM_HEADER_SIZE);
	lzma_stream_flags flags;
	lzma_index_hash *index;
	int rc;

	if (!header)
		return tfs_decoding_ends_early(job);
	rc = tfs_lzma_explain(lzma_stream_header_decode(&flags, header), job);
	if (rc)
		return rc;
	if (!lzma_check_is_supported(flags.check))
		return tfs_lzma_explain(LZMA_UNSUPPORTED_CHECK, job);
	index = lzma_index_hash_init(NULL, NULL);
	if (!index)
		return tfs_no_memory(job->ctx);
	while (!rc && job->input_left && *job->input != INDEX_FIRST_BYTE)
		rc = decode_block(job, stream, flags.check, index);
	if (!rc)
		rc = check_trailer(job, &flags, index);
	lzma_index_hash_end(index, NULL);
	return rc;
}

static int decode_lzma_file(struct tfs_decoding *job, lzma_stream *stream)
{
	const uint8_t *stored = tfs_decoding_take(job, LZMA_HEADER_BYTES);
	uint8_t header[LZMA_HEADER_BYTES], *dictionary = header + LZMA_DICTIONARY_AT, spare;
	lzma_ret result;

	if (!stored)
		return tfs_decoding_ends_early(job);
	memcpy(header, stored, sizeof(header));
	tfs_store_le(dictionary, tfs_lzma_dictionary(job, tfs_le32(dictionary)), sizeof(uint32_t));
	result = lzma_alone_decoder(stream, UINT64_MAX);
	/* A header gives no output, but is read only if there is room for some. */
	stream->next_in = header;
	stream->avail_in = sizeof(header);
	stream->next_out = &spare;
	stream->avail_out = sizeof(spare);
	if (result == LZMA_OK)
		result = lzma_code(stream, LZMA_RUN);
	stream->next_in = stream->next_out = NULL;
	return tfs_lzma_run(job, stream, result);
}

int tfs_decode_xz(struct tfs_decoding *job)
{
	lzma_stream stream = LZMA_STREAM_INIT;
	int rc = 0;

	if (*job->input != XZ_FIRST_BYTE)
		rc = decode_lzma_file(job, &stream);
	else
		while (!rc && job->input_left)
			rc = decode_xz_stream(job, &stream);
	lzma_end(&stream);
	return rc;
}
