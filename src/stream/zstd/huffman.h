/* Decodes the Huffman-coded literals of two zstd blocks side by side. */
#ifndef TFS_STREAM_ZSTD_HUFFMAN_H
#define TFS_STREAM_ZSTD_HUFFMAN_H

#include "stream/zstd/frames.h"
#include "stream/zstd/tables.h"

#define TFS_HUFFMAN_BLOCKS 2
#define TFS_HUFFMAN_STREAMS 4 /* in each block */

/* The excess keeps the streams out of each other's cache sets. */
#define TFS_HUFFMAN_ROW_BYTES (TFS_ZSTD_BLOCK_BYTES / TFS_HUFFMAN_STREAMS + 320)

/* One block's literals. With a `count` of 0 the rest is ignored. */
struct tfs_huffman_input {
	size_t count;
	bool one_stream; /* then there are at most 1,023, and all go into the first row */
	struct tfs_cursor description; /* of the table; other bytes may follow it */
	struct tfs_cursor streams;     /* the lengths of the first three, then all four */
};

/* It is one allocation so that a single register reaches all of it. */
struct tfs_huffman {
	/* A row of literals for each stream. All but a block's last have tfs_huffman_row_len(). */
	uint8_t rows[TFS_HUFFMAN_BLOCKS * TFS_HUFFMAN_STREAMS * TFS_HUFFMAN_ROW_BYTES];

	/* Private. By a stream's next bits: the code's length, and its literal in the high byte. */
	uint16_t tables[TFS_HUFFMAN_BLOCKS][1 << TFS_HUFFMAN_MAX_BITS];
};

static inline size_t tfs_huffman_row_len(const struct tfs_huffman_input *input)
{
	return input->one_stream ? input->count
				 : (size_t)tfs_div_up(input->count, TFS_HUFFMAN_STREAMS);
}

/* Takes the description of a table. The result is overrun if it is cut off. */
struct tfs_cursor tfs_huffman_take_description(struct tfs_cursor *content);

/* False if either input is not valid. */
bool tfs_huffman_decode(struct tfs_huffman *huffman,
			const struct tfs_huffman_input inputs[TFS_HUFFMAN_BLOCKS]);

#endif
