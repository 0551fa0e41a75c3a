/* Finds chunks by their own headers. Only a damaged file needs this. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "stream/tfz/layout.h"

#define BLOCK_BYTES (64 * TFS_KIB)

/* Among chunks of any size, a range this long holds the start of one. */
#define WINDOW_BYTES (TFS_TFZ_CHUNK_HEADER_BYTES + (UINT64_C(2) << TFS_TFZ_MAX_SHIFT))

struct search {
	struct tfs_source *input;
	const struct tfs_tfz_file *file; /* the chunks of any other are passed over; may be NULL */
	uint8_t *block;
	uint64_t offset; /* of the header that was found last, or TFS_UNKNOWN */
	struct tfs_tfz_chunk_header header;
};

/* Looks in the `len` bytes at `offset`. A chunk of a later version ends the search. */
static int search_block(struct search *search, uint64_t offset, size_t len, size_t *got,
			struct tfs_ctx *ctx)
{
	int rc = tfs_source_read_some(search->input, search->block, len, offset, got, ctx);
	const uint8_t *at = search->block, *end = at + *got;

	search->offset = TFS_UNKNOWN;
	while (!rc &&
	       (at = memmem(at, (size_t)(end - at), TFS_TFZ_CHUNK_MAGIC, TFS_TFZ_MAGIC_BYTES)) &&
	       end - at >= TFS_TFZ_CHUNK_HEADER_BYTES) {
		int parsed = tfs_tfz_parse_chunk_header(at, &search->header, ctx);

		if (parsed == -TFS_EUNSUPPORTED && !search->file)
			return parsed;
		if (!parsed &&
		    (!search->file || tfs_tfz_same_file(search->file, &search->header.file))) {
			search->offset = offset + (uint64_t)(at - search->block);
			break;
		}
		at++;
	}
	return rc ? rc : tfs_check_cancel(ctx);
}

/* Finds the first header that starts in [from, until). */
static int find_header(struct search *search, uint64_t from, uint64_t until, struct tfs_ctx *ctx)
{
	size_t overlap = TFS_TFZ_CHUNK_HEADER_BYTES - 1;

	search->offset = TFS_UNKNOWN;
	while (from < until) {
		size_t step = tfs_min(until - from, BLOCK_BYTES - overlap), got;
		int rc = search_block(search, from, step + overlap, &got, ctx);

		if (rc || search->offset != TFS_UNKNOWN || got < step + overlap)
			return rc;
		from += step;
	}
	return 0;
}

/* A file that is no packed file at all costs few windows, as they lie ever further apart. */
static int find_file(struct search *search, struct tfs_tfz_file *file, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_size(search->input, &size, ctx);

	for (uint64_t from = 0; !rc && search->offset == TFS_UNKNOWN && from < size;
	     from = tfs_max(2 * from, WINDOW_BYTES))
		rc = find_header(search, from, from + WINDOW_BYTES, ctx);
	if (rc)
		return rc;
	if (search->offset == TFS_UNKNOWN)
		return tfs_corrupt(ctx, "it has neither the header nor a chunk of a packed file");
	*file = search->header.file;

	/* With no header to say whose the file is, a second chunk must not say otherwise. */
	rc = find_header(search, tfs_max(search->offset + 1, size - tfs_min(size, WINDOW_BYTES)),
			 size, ctx);
	if (!rc && search->offset != TFS_UNKNOWN && !tfs_tfz_same_file(file, &search->header.file))
		return tfs_corrupt(ctx, "its header is damaged, and it has chunks of two files");
	return rc;
}

int tfs_tfz_search_file(struct tfs_source *input, struct tfs_tfz_file *file, struct tfs_ctx *ctx)
{
	struct search search = {
		.input = input, .block = malloc(BLOCK_BYTES), .offset = TFS_UNKNOWN};
	int rc = search.block ? find_file(&search, file, ctx) : tfs_no_memory(ctx);

	free(search.block);
	return rc;
}

/* Bisects for an offset that lies a little before the chunks from `index` on. */
static int approach(struct search *search, uint64_t index, uint64_t size, uint64_t *low,
		    struct tfs_ctx *ctx)
{
	uint64_t high = index ? size : 0;

	for (*low = 0; high - *low > BLOCK_BYTES;) {
		uint64_t middle = *low + (high - *low) / 2;
		int rc = find_header(search, middle, high, ctx);

		if (rc)
			return rc;
		if (search->offset != TFS_UNKNOWN && search->header.index < index)
			*low = search->offset + 1;
		else
			high = middle;
	}
	return 0;
}

/* The next chunk starts where this one ends, unless bytes were lost or added. */
static int find_next(struct search *search, uint64_t size, struct tfs_ctx *ctx)
{
	uint64_t start = search->offset,
		 end = start + TFS_TFZ_CHUNK_HEADER_BYTES + search->header.body_bytes;
	uint64_t expected = (uint64_t)search->header.index + 1;
	int rc = find_header(search, end, end + 1, ctx);

	if (rc || (search->offset != TFS_UNKNOWN && search->header.index == expected))
		return rc;
	return find_header(search, start + 1, size, ctx);
}

int tfs_tfz_search_page(struct tfs_source *input, const struct tfs_tfz_file *file, uint64_t page,
			struct tfs_tfz_place *places, struct tfs_ctx *ctx)
{
	struct search search = {.input = input, .file = file, .block = malloc(BLOCK_BYTES)};
	uint64_t first = page * TFS_TFZ_PAGE_CHUNKS, size, from;
	size_t count = tfs_tfz_page_chunks(file, page);
	int rc = search.block ? tfs_source_size(input, &size, ctx) : tfs_no_memory(ctx);

	memset(places, 0, count * sizeof(*places));
	if (!rc)
		rc = approach(&search, first, size, &from, ctx);
	if (!rc)
		rc = find_header(&search, from, size, ctx);
	while (!rc && search.offset != TFS_UNKNOWN && search.header.index < first + count) {
		if (search.header.index >= first)
			places[search.header.index - first] = (struct tfs_tfz_place){
				search.offset,
				TFS_TFZ_CHUNK_HEADER_BYTES + search.header.body_bytes};
		rc = find_next(&search, size, ctx);
	}
	free(search.block);
	return rc;
}
