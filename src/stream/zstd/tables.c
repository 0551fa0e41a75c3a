#include "config.h"

#include "stream/zstd/tables.h"

#include "base/math.h"

#define MAX_SYMBOLS 53
#define MIN_LOG 5
#define RARE (-1) /* a probability of "less than one" */

/* The distributions of RFC 8878, section 3.1.1.3.2.2, spelt as its section 4.1.1 says. */
const struct tfs_zstd_description tfs_zstd_predefined[TFS_ZSTD_TABLES] = {
	[TFS_ZSTD_HUFFMAN] = {2, {0x80, 0x10}},
	[TFS_ZSTD_OFFSETS] = {14,
			      {0x20, 0x84, 0x10, 0x42, 0x66, 0x46, 0x44, 0x44, 0x44, 0x44, 0x24,
			       0x49, 0x02, 0x00}},
	[TFS_ZSTD_MATCH_LENGTHS] = {29, {0x21, 0x14, 0xc4, 0x18, 0x63, 0x8c, 0x21, 0x84, 0x10, 0x42,
					 0x08, 0x21, 0x84, 0x10, 0x42, 0x08, 0x21, 0x44, 0x44, 0x44,
					 0x44, 0x44, 0x44, 0x44, 0x44, 0x24, 0x09, 0x00, 0x00}},
	[TFS_ZSTD_LITERAL_LENGTHS] = {20,
				      {0x51, 0x10, 0x63, 0x8c, 0x31, 0xc6, 0x18, 0x63, 0x0c, 0x21,
				       0xc4, 0x18, 0x63, 0x66, 0x66, 0x86, 0x46, 0x92, 0x04, 0x00}},
};

/* Symbols stand for ranges that follow one another from `least`, each as wide as its extra bits. */
static const struct alphabet {
	unsigned symbols;
	unsigned max_log;
	uint32_t least;
	uint8_t extra_bits[MAX_SYMBOLS];
} alphabets[TFS_ZSTD_TABLES] = {
	[TFS_ZSTD_HUFFMAN] = {TFS_HUFFMAN_MAX_BITS + 1, 6, 0, {0}}, /* its weights */
	[TFS_ZSTD_OFFSETS] = {32, 8, 1, {0,  1,	 2,  3,	 4,  5,	 6,  7,	 8,  9,	 10,
					 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
					 22, 23, 24, 25, 26, 27, 28, 29, 30, 31}},
	[TFS_ZSTD_MATCH_LENGTHS] = {53, 9, 3, {[32] = 1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
					       7,	 8, 9, 10, 11, 12, 13, 14, 15, 16}},
	[TFS_ZSTD_LITERAL_LENGTHS] = {36, 9, 0, {[16] = 1, 1, 1, 1,  2,	 2,  3,	 3,  4,	 6,
						 7,	   8, 9, 10, 11, 12, 13, 14, 15, 16}},
};

struct distribution {
	unsigned log;
	int counts[MAX_SYMBOLS];
};

/* Bits from the lowest of the first byte on. Past the end they are zeros. */
struct bit_reader {
	const struct tfs_cursor *bytes;
	size_t position;
};

static unsigned take_bits(struct bit_reader *reader, unsigned count)
{
	size_t byte = tfs_min(reader->position / 8, reader->bytes->left);
	uint64_t bits = tfs_load_uint(reader->bytes->at + byte,
				      tfs_min(3, reader->bytes->left - byte), false);

	bits >>= reader->position % 8;
	reader->position += count;
	return (unsigned)bits & ((1U << count) - 1);
}

/* A number from 0 to `most`. The lowest take one bit fewer, so that no code is wasted. */
static unsigned take_up_to(struct bit_reader *reader, unsigned most)
{
	unsigned bits = tfs_floor_log2(most), short_codes = (2U << bits) - 1 - most;
	unsigned value = take_bits(reader, bits);

	if (value >= short_codes && take_bits(reader, 1))
		value += (1U << bits) - short_codes;
	return value;
}

static unsigned take_zero_run(struct bit_reader *reader)
{
	unsigned run = 0, step;

	do {
		step = take_bits(reader, 2);
		run += step;
	} while (step == 3 && run < MAX_SYMBOLS);
	return run;
}

static bool read_distribution(const struct alphabet *alphabet, struct tfs_cursor *cursor,
			      struct distribution *distribution)
{
	struct bit_reader reader = {.bytes = cursor};
	unsigned left;

	distribution->log = MIN_LOG + take_bits(&reader, 4);
	if (distribution->log > alphabet->max_log)
		return false;
	left = 1U << distribution->log;
	for (unsigned symbol = 0; left && symbol < alphabet->symbols; symbol++) {
		int count = (int)take_up_to(&reader, left + 1) - 1;

		distribution->counts[symbol] = count;
		left -= count == RARE ? 1 : (unsigned)count;
		if (!count)
			symbol += take_zero_run(&reader);
	}
	return !left && tfs_take(cursor, tfs_div_up(reader.position, 8));
}

/* Rare symbols take the last states, and the others are scattered over the rest. */
static void spread_symbols(const struct distribution *distribution, uint8_t *symbols)
{
	unsigned size = 1U << distribution->log, step = size / 2 + size / 8 + 3;
	unsigned common = size, state = 0;

	for (uint8_t symbol = 0; symbol < MAX_SYMBOLS; symbol++)
		if (distribution->counts[symbol] == RARE)
			symbols[--common] = symbol;
	for (uint8_t symbol = 0; symbol < MAX_SYMBOLS; symbol++) {
		for (int i = 0; i < distribution->counts[symbol]; i++) {
			symbols[state] = symbol;
			do
				state = (state + step) & (size - 1);
			while (state >= common);
		}
	}
}

static void list_bases(const struct alphabet *alphabet, uint32_t *bases)
{
	bases[0] = alphabet->least;
	for (unsigned symbol = 1; symbol < MAX_SYMBOLS; symbol++)
		bases[symbol] = bases[symbol - 1] + (1U << alphabet->extra_bits[symbol - 1]);
}

bool tfs_fse_read(struct tfs_fse_table *table, enum tfs_zstd_table kind, struct tfs_cursor *cursor)
{
	const struct alphabet *alphabet = &alphabets[kind];
	struct distribution distribution = {0};
	uint8_t symbols[1 << TFS_FSE_MAX_LOG] = {0};
	unsigned seen[MAX_SYMBOLS] = {0};
	uint32_t bases[MAX_SYMBOLS];

	if (!read_distribution(alphabet, cursor, &distribution))
		return false;
	spread_symbols(&distribution, symbols);
	list_bases(alphabet, bases);
	table->log = distribution.log;
	for (unsigned state = 0; state < 1U << table->log; state++) {
		unsigned symbol = symbols[state];
		int count = distribution.counts[symbol];
		unsigned rank = (count == RARE ? 1 : (unsigned)count) + seen[symbol]++;
		unsigned bits = table->log - tfs_floor_log2(rank);

		table->states[state] = (struct tfs_fse_state){
			.base = bases[symbol],
			.extra_bits = alphabet->extra_bits[symbol],
			.next_bits = (uint8_t)bits,
			.next = (uint16_t)((rank << bits) - (1U << table->log)),
		};
	}
	return true;
}

bool tfs_fse_read_rle(struct tfs_fse_table *table, enum tfs_zstd_table kind,
		      struct tfs_cursor *cursor)
{
	const struct alphabet *alphabet = &alphabets[kind];
	uint64_t symbol = tfs_take_le(cursor, 1);
	uint32_t bases[MAX_SYMBOLS];

	if (cursor->overrun || symbol >= alphabet->symbols)
		return false;
	list_bases(alphabet, bases);
	table->log = 0;
	table->states[0] = (struct tfs_fse_state){.base = bases[symbol],
						  .extra_bits = alphabet->extra_bits[symbol]};
	return true;
}
