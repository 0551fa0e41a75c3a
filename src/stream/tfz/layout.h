/*
 * The records of a packed file: a header, a table in pages, and the chunks. Each chunk repeats
 * what the header says, and gives its own number, so it can be found and checked without either.
 */
#ifndef TFS_STREAM_TFZ_LAYOUT_H
#define TFS_STREAM_TFZ_LAYOUT_H

#include "base/math.h"
#include "source/source.h"

#define TFS_TFZ_MAGIC "\x89TFZ"
#define TFS_TFZ_CHUNK_MAGIC "\x89TFC"
#define TFS_TFZ_MAGIC_BYTES 4
#define TFS_TFZ_VERSION 1

#define TFS_TFZ_HEADER_BYTES 40
#define TFS_TFZ_CHUNK_HEADER_BYTES 56
#define TFS_TFZ_PART_BYTES 8
#define TFS_TFZ_PAGE_CHUNKS 1024
#define TFS_TFZ_PAGE_BYTES(chunks) (8 + 4 * (chunks) + 8)

#define TFS_TFZ_MIN_SHIFT 12
#define TFS_TFZ_MAX_SHIFT 20
#define TFS_TFZ_MAX_CHUNKS UINT32_MAX

enum tfs_tfz_method {
	TFS_TFZ_PLANES,
	TFS_TFZ_ROTATED_PLANES,
};

/* What the header and each chunk say of the original. */
struct tfs_tfz_file {
	unsigned chunk_shift;
	uint64_t size;
	uint64_t id; /* the sum of its chunks' content checksums */
};

struct tfs_tfz_chunk_header {
	struct tfs_tfz_file file;
	uint32_t index;
	uint32_t body_bytes;
	uint64_t content_checksum, body_checksum;
};

/* Where a chunk lies in the packed file, with its header. All zeros for one that is lost. */
struct tfs_tfz_place {
	uint64_t offset;
	uint32_t len;
};

uint64_t tfs_tfz_checksum(const void *bytes, size_t len, uint64_t seed);

static inline bool tfs_tfz_same_file(const struct tfs_tfz_file *a, const struct tfs_tfz_file *b)
{
	return a->chunk_shift == b->chunk_shift && a->size == b->size && a->id == b->id;
}

static inline size_t tfs_tfz_chunk_bytes(const struct tfs_tfz_file *file)
{
	return (size_t)1 << file->chunk_shift;
}

static inline uint64_t tfs_tfz_chunk_count(const struct tfs_tfz_file *file)
{
	return tfs_div_up(file->size, tfs_tfz_chunk_bytes(file));
}

/* How much of the original this chunk holds. */
static inline size_t tfs_tfz_chunk_len(const struct tfs_tfz_file *file, uint64_t index)
{
	return tfs_min(tfs_tfz_chunk_bytes(file), file->size - (index << file->chunk_shift));
}

/* The most that a chunk may take in the packed file. */
static inline size_t tfs_tfz_max_stored(const struct tfs_tfz_file *file)
{
	return TFS_TFZ_CHUNK_HEADER_BYTES + 2 * tfs_tfz_chunk_bytes(file);
}

static inline size_t tfs_tfz_page_chunks(const struct tfs_tfz_file *file, uint64_t page)
{
	return tfs_min(TFS_TFZ_PAGE_CHUNKS, tfs_tfz_chunk_count(file) - page * TFS_TFZ_PAGE_CHUNKS);
}

static inline uint64_t tfs_tfz_page_offset(uint64_t page)
{
	return TFS_TFZ_HEADER_BYTES + page * TFS_TFZ_PAGE_BYTES(TFS_TFZ_PAGE_CHUNKS);
}

/* Where the table ends, and the first chunk starts. */
uint64_t tfs_tfz_table_end(const struct tfs_tfz_file *file);

/* Each parser fails with TFS_ECORRUPT unless the record is sound. */

void tfs_tfz_format_header(uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t packed_bytes);
int tfs_tfz_parse_header(const uint8_t *bytes, struct tfs_tfz_file *file, uint64_t *packed_bytes,
			 struct tfs_ctx *ctx);

/* The chunks of a page follow one another. */
void tfs_tfz_format_page(uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t page,
			 const struct tfs_tfz_place *places);
int tfs_tfz_parse_page(const uint8_t *bytes, const struct tfs_tfz_file *file, uint64_t page,
		       struct tfs_tfz_place *places, struct tfs_ctx *ctx);

void tfs_tfz_format_chunk_header(uint8_t *bytes, const struct tfs_tfz_chunk_header *header);
int tfs_tfz_parse_chunk_header(const uint8_t *bytes, struct tfs_tfz_chunk_header *header,
			       struct tfs_ctx *ctx);

/* search.c: the same facts from the chunks alone, for a file that is damaged. */

/* In place of the header. */
int tfs_tfz_search_file(struct tfs_source *input, struct tfs_tfz_file *file, struct tfs_ctx *ctx);

/* In place of a page. */
int tfs_tfz_search_page(struct tfs_source *input, const struct tfs_tfz_file *file, uint64_t page,
			struct tfs_tfz_place *places, struct tfs_ctx *ctx);

#endif
