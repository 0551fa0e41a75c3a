/* zstd's entropy tables (RFC 8878, section 4), as far as following a block's sequences takes. */
#ifndef TFS_STREAM_ZSTD_TABLES_H
#define TFS_STREAM_ZSTD_TABLES_H

#include "base/bytes.h"

/* In the order in which a dictionary describes them. All but the first are FSE tables. */
enum tfs_zstd_table {
	TFS_ZSTD_HUFFMAN,
	TFS_ZSTD_OFFSETS,
	TFS_ZSTD_MATCH_LENGTHS,
	TFS_ZSTD_LITERAL_LENGTHS,
	TFS_ZSTD_TABLES,
};

/* A table as a block or a dictionary spells it. */
struct tfs_zstd_description {
	uint8_t len;
	uint8_t bytes[128];
};

/* The predefined distributions. There is no such Huffman table, so that one is just a valid one. */
extern const struct tfs_zstd_description tfs_zstd_predefined[TFS_ZSTD_TABLES];

/* A state stands for `base` plus `extra_bits` bits; the next is `next` plus `next_bits` bits. */
struct tfs_fse_state {
	uint32_t base;
	uint8_t extra_bits;
	uint8_t next_bits;
	uint16_t next;
};

#define TFS_FSE_MAX_LOG 9
#define TFS_HUFFMAN_MAX_BITS 11

struct tfs_fse_table {
	unsigned log; /* of the number of states */
	struct tfs_fse_state states[1 << TFS_FSE_MAX_LOG];
};

/*
 * Takes a description from the cursor and builds its table. False if it is not valid. For
 * TFS_ZSTD_HUFFMAN it is the table that compresses the weights of the codes.
 */
bool tfs_fse_read(struct tfs_fse_table *table, enum tfs_zstd_table kind, struct tfs_cursor *cursor);

/* The same for RLE mode, where the description is the only symbol. */
bool tfs_fse_read_rle(struct tfs_fse_table *table, enum tfs_zstd_table kind,
		      struct tfs_cursor *cursor);

#endif
