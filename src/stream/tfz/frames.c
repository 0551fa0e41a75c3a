/*
 * A plane of exponents is a frame of one block, with no matches and with codes of under three bits.
 * libzstd takes at most two of those with each look at its table, where four would fit, and that is
 * most of the time that unpacking takes. So such frames are decoded here, and all others by
 * libzstd, as is any that fails here.
 */
#include "config.h"

#include "stream/tfz/frames.h"

#include <zstd.h>

#include "stream/zstd/huffman.h"

#define INLINE static inline __attribute__((always_inline))

#define INDEXES (1U << TFS_HUFFMAN_MAX_BITS)
#define GROUP_CODES 4

/* A round takes one word of each stream, of which its groups use at most seven bytes. */
#define ROUND_GROUPS 5

/* Otherwise the table of groups does not pay. */
#define FEWEST_LITERALS 16384
#define LONGEST_MEAN_BITS 6

/* RFC 8878, section 3.1.1: the values of the header fields in such a frame. */
#define SINGLE_SEGMENT 0x20
#define LAST_COMPRESSED_BLOCK 5
#define FOUR_LONG_HUFFMAN_STREAMS 14

/* By a stream's next bits: the whole codes that they start with. */
struct groups {
	uint8_t bits[INDEXES], counts[INDEXES];
	uint8_t literals[INDEXES][GROUP_CODES];
};

struct decoder {
	struct tfs_huffman huffman;
	struct groups groups;
};

/* False unless the frame is one block of literals alone, with no checksum and no dictionary. */
static bool parse_plane(struct tfs_cursor frame, struct tfs_huffman_input *input)
{
	uint64_t magic = tfs_take_le(&frame, 4), descriptor = tfs_take_le(&frame, 1);
	uint64_t block, literals;

	if (magic != ZSTD_MAGICNUMBER || (descriptor & 0x3f) != SINGLE_SEGMENT)
		return false;
	tfs_take(&frame, 1U << (descriptor >> 6)); /* its size */
	block = tfs_take_le(&frame, 3);
	literals = tfs_take_le(&frame, 5);
	*input = (struct tfs_huffman_input){.count = literals >> 4 & 0x3ffff,
					    .streams = tfs_take_cursor(&frame, literals >> 22)};
	input->description = tfs_huffman_take_description(&input->streams);
	return (block & 7) == LAST_COMPRESSED_BLOCK &&
	       (literals & 15) == FOUR_LONG_HUFFMAN_STREAMS && !input->streams.overrun &&
	       frame.left == 1 && frame.at[0] == 0; /* no sequences */
}

static void build_groups(const struct tfs_huffman_table *table, struct groups *groups)
{
	for (unsigned index = 0; index < INDEXES; index++) {
		unsigned seen = 0, bits = 0, count = 0;

		UNROLLED
		for (size_t i = 0; i < GROUP_CODES; i++) {
			unsigned next = (index << (seen & 31)) % INDEXES;

			groups->literals[index][i] = table->literals[next];
			seen += table->lengths[next];
			count += seen <= TFS_HUFFMAN_MAX_BITS;
			bits = seen <= TFS_HUFFMAN_MAX_BITS ? seen : bits;
		}
		groups->counts[index] = (uint8_t)count;
		groups->bits[index] = (uint8_t)bits;
	}
}

/* How many rounds all lanes have the input and the room for, whatever their codes. */
static size_t safe_rounds(const struct tfs_huffman_lane *lanes, size_t width)
{
	size_t rounds = SIZE_MAX;

	for (size_t i = 0; i < width; i++) {
		rounds = tfs_min(rounds, lanes[i].count / ((size_t)ROUND_GROUPS * GROUP_CODES));
		rounds = tfs_min(rounds, tfs_lane_rounds(&lanes[i]));
	}
	return rounds;
}

INLINE void run_rounds(const struct groups *groups, struct tfs_huffman_lane *lanes, size_t width,
		       size_t rounds)
{
	const uint8_t *in[TFS_HUFFMAN_STREAMS];
	uint8_t *out[TFS_HUFFMAN_STREAMS];
	uint64_t words[TFS_HUFFMAN_STREAMS];

	UNROLLED
	for (size_t i = 0; i < width; i++) {
		words[i] = tfs_lane_enter(&lanes[i], &in[i]);
		out[i] = lanes[i].out;
	}
	while (rounds--) {
		UNROLLED
		for (size_t i = 0; i < width; i++)
			words[i] = tfs_lane_refill(&in[i], words[i]);
		UNROLLED
		for (size_t turn = 0; turn < ROUND_GROUPS; turn++) {
			UNROLLED
			for (size_t i = 0; i < width; i++) {
				size_t next = words[i] >> (64 - TFS_HUFFMAN_MAX_BITS);

				words[i] <<= groups->bits[next] % 64;
				memcpy(out[i], groups->literals[next], GROUP_CODES);
				out[i] += groups->counts[next];
			}
		}
	}
	UNROLLED
	for (size_t i = 0; i < width; i++) {
		tfs_lane_leave(&lanes[i], in[i], words[i]);
		lanes[i].count -= (size_t)(out[i] - lanes[i].out);
		lanes[i].out = out[i];
	}
}

/* The lanes do not end together. */
INLINE void run_lanes(struct decoder *decoder)
{
	struct tfs_huffman_lane *lanes = decoder->huffman.lanes;
	size_t rounds;

	while ((rounds = safe_rounds(lanes, TFS_HUFFMAN_STREAMS)))
		run_rounds(&decoder->groups, lanes, TFS_HUFFMAN_STREAMS, rounds);
	for (size_t i = 0; i < TFS_HUFFMAN_STREAMS; i++)
		while ((rounds = safe_rounds(lanes + i, 1)))
			run_rounds(&decoder->groups, lanes + i, 1, rounds);
}

#ifdef __x86_64__
__attribute__((target("bmi,bmi2"))) static void run_with_bmi2(struct decoder *decoder)
{
	run_lanes(decoder);
}
#endif

static void run_fastest(struct decoder *decoder)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
		run_with_bmi2(decoder);
		return;
	}
#endif
	run_lanes(decoder);
}

/* Returns how many bytes it wrote, or 0 to leave the frame to libzstd. */
static size_t decode_plane(struct tfs_cursor frame, uint8_t *out, size_t room)
{
	struct tfs_huffman_input input;
	struct decoder decoder;

	if (!parse_plane(frame, &input) || input.count > room || input.count < FEWEST_LITERALS ||
	    input.count != ZSTD_getFrameContentSize(frame.at, frame.left) ||
	    8 * frame.left > LONGEST_MEAN_BITS * input.count)
		return 0;
	decoder.huffman = (struct tfs_huffman){0};
	if (!tfs_huffman_start(&decoder.huffman, 0, input, out))
		return 0;
	build_groups(decoder.huffman.tables, &decoder.groups);
	run_fastest(&decoder);
	return tfs_huffman_finish_one(&decoder.huffman, &(size_t){0}) ? input.count : 0;
}

int tfs_tfz_decode_frames(struct tfs_cursor frames, uint8_t *out, size_t len, struct tfs_ctx *ctx)
{
	ZSTD_DCtx *zstd = ZSTD_createDCtx();
	size_t done = 0, result = 0;

	if (!zstd)
		return tfs_no_memory(ctx);
	while (frames.left) {
		struct tfs_cursor frame;

		result = ZSTD_findFrameCompressedSize(frames.at, frames.left);
		if (ZSTD_isError(result))
			break;
		frame = tfs_take_cursor(&frames, result);
		result = decode_plane(frame, out + done, len - done);
		if (!result)
			result = ZSTD_decompressDCtx(zstd, out + done, len - done, frame.at,
						     frame.left);
		if (ZSTD_isError(result))
			break;
		done += result;
	}
	ZSTD_freeDCtx(zstd);
	return ZSTD_isError(result) || done != len
		       ? tfs_corrupt(ctx, "its zstd frames are malformed")
		       : 0;
}
