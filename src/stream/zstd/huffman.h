/* Decodes the Huffman-coded literals of two zstd blocks side by side. */
#ifndef TFS_STREAM_ZSTD_HUFFMAN_H
#define TFS_STREAM_ZSTD_HUFFMAN_H

#include "stream/zstd/bits.h"
#include "stream/zstd/tables.h"

#define TFS_HUFFMAN_SLOTS 2   /* each for one block */
#define TFS_HUFFMAN_STREAMS 4 /* in each block */

/* One block's literals. */
struct tfs_huffman_input {
	size_t count;
	bool one_stream;
	struct tfs_cursor description; /* of the table; other bytes may follow it */
	struct tfs_cursor streams;     /* the lengths of the first three, then all four */
};

/* By a stream's next bits: the code that they start with. */
struct tfs_huffman_table {
	uint8_t literals[1 << TFS_HUFFMAN_MAX_BITS];
	uint8_t lengths[1 << TFS_HUFFMAN_MAX_BITS];
};

/* What is left of one stream. */
struct tfs_huffman_lane {
	struct tfs_zstd_bits bits;
	uint8_t *out;
	size_t count;
};

#define TFS_HUFFMAN_WORD_BYTES 8

/*
 * The fast loops read a lane by words. A word has its unused bits at the top, and under them a set
 * bit, whose place counts the bits that were used. A round may use seven of its bytes.
 */
static inline size_t tfs_lane_rounds(const struct tfs_huffman_lane *lane)
{
	size_t bytes = lane->bits.left / 8;

	return (bytes - tfs_min(bytes, TFS_HUFFMAN_WORD_BYTES)) / (TFS_HUFFMAN_WORD_BYTES - 1);
}

static inline uint64_t tfs_lane_enter(const struct tfs_huffman_lane *lane, const uint8_t **in)
{
	*in = lane->bits.bytes + tfs_div_up(lane->bits.left, 8) - TFS_HUFFMAN_WORD_BYTES;
	return UINT64_C(1) << -lane->bits.left % 8;
}

/* Each round starts with this. */
static inline uint64_t tfs_lane_refill(const uint8_t **in, uint64_t word)
{
	size_t used = (unsigned)__builtin_ctzll(word);

	*in -= used / 8;
	return (tfs_le64(*in) | 1) << used % 8;
}

static inline void tfs_lane_leave(struct tfs_huffman_lane *lane, const uint8_t *in, uint64_t word)
{
	lane->bits.left = 8 * (size_t)(in + TFS_HUFFMAN_WORD_BYTES - lane->bits.bytes) -
			  (size_t)__builtin_ctzll(word);
}

/* It starts as all zeros. */
struct tfs_huffman {
	bool busy[TFS_HUFFMAN_SLOTS]; /* the rest is private */
	struct tfs_huffman_table tables[TFS_HUFFMAN_SLOTS];
	struct tfs_huffman_lane lanes[TFS_HUFFMAN_SLOTS * TFS_HUFFMAN_STREAMS];
};

/* Takes the description of a table. The result is overrun if it is cut off. */
struct tfs_cursor tfs_huffman_take_description(struct tfs_cursor *content);

/*
 * Gives a block to a slot that is not busy. `out` has room for its literals, and must last, like
 * its streams, until the slot is done. False if the input is not valid.
 */
bool tfs_huffman_start(struct tfs_huffman *huffman, size_t slot, struct tfs_huffman_input input,
		       uint8_t *out);

/* A slot must be busy. Decodes until one is done, and says which. False if it was not valid. */
bool tfs_huffman_finish_one(struct tfs_huffman *huffman, size_t *slot);

#endif
