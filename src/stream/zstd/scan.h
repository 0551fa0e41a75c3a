/*
 * Follows the compressed blocks of a zstd frame without decoding them, to learn what each inherits
 * from those before: entropy tables, repeat offsets, and bytes of the window.
 */
#ifndef TFS_STREAM_ZSTD_SCAN_H
#define TFS_STREAM_ZSTD_SCAN_H

#include "stream/zstd/tables.h"

#define TFS_ZSTD_REPEATS 3

/* A decoder's state between two blocks, but for the window. */
struct tfs_zstd_entropy {
	struct tfs_zstd_description tables[TFS_ZSTD_TABLES]; /* empty for none, and for RLE mode */
	uint32_t repeats[TFS_ZSTD_REPEATS];
};

/* Sets of tables have a bit for each enum tfs_zstd_table. */
struct tfs_zstd_scanner {
	struct tfs_zstd_entropy entropy;
	unsigned known;	     /* the tables that any block has set */
	unsigned rle;	     /* those of them that are now in RLE mode */
	unsigned predefined; /* and in predefined mode */
	struct tfs_fse_table fse[TFS_ZSTD_TABLES];
};

enum tfs_zstd_literals_type {
	TFS_ZSTD_RAW_LITERALS,
	TFS_ZSTD_RLE_LITERALS,
	TFS_ZSTD_HUFFMAN_LITERALS,
	TFS_ZSTD_TREELESS_LITERALS, /* with the last Huffman table */
};

struct tfs_zstd_literals {
	enum tfs_zstd_literals_type type;
	size_t count;
	bool four_streams;
	size_t section_len; /* with its header */
	struct tfs_cursor content;
};

/* Copy so many literals, then `len` bytes from `offset` back. */
struct tfs_zstd_sequence {
	uint32_t literals, len, offset;
};

/* One block's scan. */
struct tfs_zstd_scan {
	size_t max_bytes; /* of output */
	/* Gets each sequence once its lengths are known to fit the block. May be NULL. */
	void (*sequence)(void *arg, struct tfs_zstd_sequence sequence);
	void *arg;

	/* Results. */
	size_t decoded_bytes;
	unsigned defined;
	unsigned repeated;
};

/* For the start of a frame. */
void tfs_zstd_scanner_init(struct tfs_zstd_scanner *scanner);

/* For a restart, whose entropy has the set of tables `known`. False if one is not valid. */
bool tfs_zstd_scanner_resume(struct tfs_zstd_scanner *scanner,
			     const struct tfs_zstd_entropy *entropy, unsigned known);

/* Takes the first part of a compressed block. If that is cut off, `content` has what there is. */
struct tfs_zstd_literals tfs_zstd_take_literals(struct tfs_cursor *body);

/* False if the body is not valid or gives too much. After that the scanner is of no use. */
bool tfs_zstd_scan_block(struct tfs_zstd_scanner *scanner, struct tfs_cursor body,
			 struct tfs_zstd_scan *scan);

/*
 * The same in two steps, for a skim. The first needs only the block's first TFS_ZSTD_HEAD_BYTES,
 * and gives the length of its literals. The second takes what follows those.
 */
#define TFS_ZSTD_HEAD_BYTES (5 + 129)
bool tfs_zstd_scan_head(struct tfs_zstd_scanner *scanner, struct tfs_cursor head,
			size_t *literals_len, struct tfs_zstd_scan *scan);
bool tfs_zstd_scan_tail(struct tfs_zstd_scanner *scanner, struct tfs_cursor tail,
			struct tfs_zstd_scan *scan);

/* Whether a compressed block decodes to nothing. */
bool tfs_zstd_body_is_empty(struct tfs_cursor body);

#endif
