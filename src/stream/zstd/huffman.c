/*
 * A table (RFC 8878, section 4.2) is described by a weight for each literal but the last, whose own
 * makes the sum of 2^(weight - 1) a power of two. A weight of 0 means absent, and each step up
 * makes the code one bit shorter. The description's first byte counts the bytes of FSE-compressed
 * weights, or from 128 on, plain weights of four bits.
 *
 * A code's length must be looked up before the next code can be, so one stream leaves most of a
 * processor idle. Even the four of one block, which libzstd interleaves, leave about half.
 */
#include "config.h"

#include "stream/zstd/huffman.h"

#define LITERALS 256
#define FIRST_PLAIN_HEADER 128
#define STREAM_LENGTH_BYTES 2
#define FEWEST_IN_FOUR_STREAMS 6
#define LANES (TFS_HUFFMAN_SLOTS * TFS_HUFFMAN_STREAMS)

/* A round takes one word of each stream, of which its codes use at most seven bytes. */
#define ROUND_CODES 5

#define INLINE inline __attribute__((always_inline))

/*
 * A round's literals of one stream. Stores that go by turns to eight cache lines are slow, so these
 * are collected in a vector register and stored together, with three bytes too many.
 */
typedef uint8_t round_bytes __attribute__((vector_size(8)));

struct weights {
	size_t count;
	uint8_t of[LITERALS];
};

struct tfs_cursor tfs_huffman_take_description(struct tfs_cursor *content)
{
	size_t header = content->left ? content->at[0] : 0;

	return tfs_take_cursor(
		content,
		1 + (header < FIRST_PLAIN_HEADER ? header : (header - FIRST_PLAIN_HEADER) / 2 + 1));
}

/* Two states take turns. When one runs out of bits, the other has the last weight. */
static bool read_compressed_weights(struct tfs_cursor bytes, struct weights *weights)
{
	struct tfs_fse_table table;
	struct tfs_zstd_bits bits;
	size_t states[2];

	if (!tfs_fse_read(&table, TFS_ZSTD_HUFFMAN, &bytes))
		return false;
	bits = tfs_zstd_bits_of(bytes);
	states[0] = tfs_zstd_take_bits(&bits, table.log);
	states[1] = tfs_zstd_take_bits(&bits, table.log);
	for (size_t turn = 0; weights->count < LITERALS - 1; turn ^= 1) {
		const struct tfs_fse_state *state = &table.states[states[turn]];

		weights->of[weights->count++] = (uint8_t)state->base;
		if (bits.overrun)
			return weights->count > 1;
		states[turn] = state->next + tfs_zstd_take_bits(&bits, state->next_bits);
	}
	return false;
}

static bool read_weights(struct tfs_cursor description, struct weights *weights)
{
	struct tfs_cursor bytes = tfs_huffman_take_description(&description);
	size_t header = (size_t)tfs_take_le(&bytes, 1);

	if (bytes.overrun)
		return false;
	if (header < FIRST_PLAIN_HEADER)
		return read_compressed_weights(bytes, weights);
	weights->count = header - FIRST_PLAIN_HEADER + 1;
	for (size_t i = 0; i < weights->count; i++)
		weights->of[i] = i % 2 ? bytes.at[i / 2] & 15 : bytes.at[i / 2] >> 4;
	return true;
}

static unsigned share_of(unsigned weight)
{
	return 1U << weight >> 1;
}

/* Adds the last weight, and returns the length of the longest code, of weight 1; 0 if none fits. */
static unsigned complete_weights(struct weights *weights)
{
	unsigned sum = 0, longest, rest;

	for (size_t i = 0; i < weights->count; i++)
		sum += share_of(weights->of[i]);
	if (!sum || sum >= 1U << TFS_HUFFMAN_MAX_BITS)
		return 0;
	longest = tfs_floor_log2(sum) + 1;
	rest = (1U << longest) - sum;
	weights->of[weights->count++] = (uint8_t)(tfs_floor_log2(rest) + 1);
	return rest & (rest - 1) || !memchr(weights->of, 1, weights->count) ? 0 : longest;
}

/* `count` is 0 or a power of two. Newer encoders cut blocks so small that this loop counts. */
static void fill(uint8_t *entries, size_t count, uint8_t entry)
{
	const uint8_t four[] = {entry, entry, entry, entry};

	for (size_t i = 0; count < TFS_COUNT(four) && i < count; i++)
		entries[i] = entry;
	for (size_t i = 0; i + TFS_COUNT(four) <= count; i += TFS_COUNT(four))
		memcpy(entries + i, four, sizeof(four));
}

/* Codes are given out from the lowest weight to the highest, and among equals by their literal. */
static bool build_table(struct tfs_cursor description, struct tfs_huffman_table *table)
{
	struct weights weights = {0};
	unsigned starts[TFS_HUFFMAN_MAX_BITS + 2] = {0};
	unsigned longest = read_weights(description, &weights) ? complete_weights(&weights) : 0;
	unsigned scale = TFS_HUFFMAN_MAX_BITS - longest;

	if (!longest)
		return false;
	for (size_t i = 0; i < weights.count; i++)
		starts[weights.of[i] + 1] += share_of(weights.of[i]) << scale;
	for (unsigned weight = 1; weight <= longest; weight++) {
		starts[weight] += starts[weight - 1];
		memset(table->lengths + starts[weight], (int)(longest + 1 - weight),
		       starts[weight + 1]);
	}
	for (unsigned literal = 0; literal < weights.count; literal++) {
		unsigned weight = weights.of[literal], count = share_of(weight) << scale;

		fill(table->literals + starts[weight], count, (uint8_t)literal);
		starts[weight] += count;
	}
	return true;
}

static bool open_lanes(struct tfs_huffman_input input, uint8_t *out, struct tfs_huffman_lane *lanes)
{
	size_t streams = input.one_stream ? 1 : TFS_HUFFMAN_STREAMS;
	struct tfs_cursor lengths =
		tfs_take_cursor(&input.streams, (streams - 1) * STREAM_LENGTH_BYTES);
	size_t per_stream = (size_t)tfs_div_up(input.count, streams);

	if (!input.one_stream && input.count < FEWEST_IN_FOUR_STREAMS)
		return false;
	/* Empty lanes allow no round, so finish_lane() takes all of one stream: at most 1,023
	 * codes. */
	memset(lanes, 0, TFS_HUFFMAN_STREAMS * sizeof(*lanes));
	for (struct tfs_huffman_lane *lane = lanes; lane < lanes + streams; lane++) {
		uint64_t len = lengths.left ? tfs_take_le(&lengths, STREAM_LENGTH_BYTES)
					    : input.streams.left;

		lane->bits = tfs_zstd_bits_of(tfs_take_cursor(&input.streams, len));
		lane->out = out;
		lane->count = (size_t)tfs_min(per_stream, input.count);
		out += lane->count;
		input.count -= lane->count;
		if (lane->bits.overrun)
			return false;
	}
	return true;
}

bool tfs_huffman_start(struct tfs_huffman *huffman, size_t slot, struct tfs_huffman_input input,
		       uint8_t *out)
{
	huffman->busy[slot] = build_table(input.description, &huffman->tables[slot]) &&
			      open_lanes(input, out, huffman->lanes + slot * TFS_HUFFMAN_STREAMS);
	return huffman->busy[slot];
}

/* How many rounds all of these lanes have the input and the room for, whatever their codes. */
static size_t safe_rounds(const struct tfs_huffman_lane *lanes, size_t width)
{
	size_t rounds = SIZE_MAX;

	for (const struct tfs_huffman_lane *lane = lanes; lane < lanes + width; lane++) {
		size_t room = lane->count - tfs_min(lane->count, sizeof(round_bytes) - ROUND_CODES);

		rounds = tfs_min(rounds, room / ROUND_CODES);
		rounds = tfs_min(rounds, tfs_lane_rounds(lane));
	}
	return rounds;
}

/* With a constant for `width`, the words stay in registers. */
static INLINE void run_rounds(const struct tfs_huffman_table *tables,
			      struct tfs_huffman_lane *lanes, size_t width, size_t rounds)
{
	size_t count = rounds * ROUND_CODES;
	const uint8_t *in[LANES];
	uint64_t words[LANES];

	UNROLLED
	for (size_t i = 0; i < width; i++)
		words[i] = tfs_lane_enter(&lanes[i], &in[i]);
	for (size_t done = 0; done < count; done += ROUND_CODES) {
		round_bytes literals[LANES] = {0};

		UNROLLED
		for (size_t i = 0; i < width; i++)
			words[i] = tfs_lane_refill(&in[i], words[i]);
		UNROLLED
		for (size_t code = 0; code < ROUND_CODES; code++) {
			UNROLLED
			for (size_t i = 0; i < width; i++) {
				size_t slot = i / TFS_HUFFMAN_STREAMS;
				size_t next = words[i] >> (64 - TFS_HUFFMAN_MAX_BITS);

				words[i] <<= tables[slot].lengths[next] % 64;
				literals[i][code] = tables[slot].literals[next];
			}
		}
		UNROLLED
		for (size_t i = 0; i < width; i++)
			memcpy(lanes[i].out + done, &literals[i], sizeof(round_bytes));
	}
	UNROLLED
	for (size_t i = 0; i < width; i++) {
		tfs_lane_leave(&lanes[i], in[i], words[i]);
		lanes[i].out += count;
		lanes[i].count -= count;
	}
}

static INLINE void run_slots(struct tfs_huffman *huffman, size_t first, size_t count)
{
	struct tfs_huffman_lane *lanes = huffman->lanes + first * TFS_HUFFMAN_STREAMS;
	size_t width = count * TFS_HUFFMAN_STREAMS;

	for (size_t rounds; (rounds = safe_rounds(lanes, width));)
		run_rounds(huffman->tables + first, lanes, width, rounds);
}

/* Until one of them allows no further round. */
static INLINE void run_busy_slots(struct tfs_huffman *huffman)
{
	if (huffman->busy[0] && huffman->busy[1])
		run_slots(huffman, 0, TFS_HUFFMAN_SLOTS);
	else
		run_slots(huffman, huffman->busy[1], 1);
}

#ifdef __x86_64__
/* BMI2 shifts by a code's length in one step, and SSE4.1 loads a byte straight into a vector. */
__attribute__((target("bmi,bmi2,sse4.1"))) static void run_with_bmi2(struct tfs_huffman *huffman)
{
	run_busy_slots(huffman);
}
#endif

static void run_fastest(struct tfs_huffman *huffman)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
	    __builtin_cpu_supports("sse4.1")) {
		run_with_bmi2(huffman);
		return;
	}
#endif
	run_busy_slots(huffman);
}

/* The codes that rounds have left, one at a time. They must use up the stream exactly. */
static bool finish_lane(const struct tfs_huffman_table *table, struct tfs_huffman_lane lane)
{
	for (size_t i = 0; i < lane.count && !lane.bits.overrun; i++) {
		struct tfs_zstd_bits ahead = lane.bits;
		unsigned known = (unsigned)tfs_min(ahead.left, TFS_HUFFMAN_MAX_BITS);
		size_t next = tfs_zstd_take_bits(&ahead, known) << (TFS_HUFFMAN_MAX_BITS - known);

		tfs_zstd_take_bits(&lane.bits, table->lengths[next]);
		lane.out[i] = table->literals[next];
	}
	return !lane.bits.left && !lane.bits.overrun;
}

bool tfs_huffman_finish_one(struct tfs_huffman *huffman, size_t *slot)
{
	run_fastest(huffman);
	*slot = huffman->busy[0] && !safe_rounds(huffman->lanes, TFS_HUFFMAN_STREAMS) ? 0 : 1;
	huffman->busy[*slot] = false;
	for (size_t i = 0; i < TFS_HUFFMAN_STREAMS; i++)
		if (!finish_lane(&huffman->tables[*slot],
				 huffman->lanes[*slot * TFS_HUFFMAN_STREAMS + i]))
			return false;
	return true;
}
