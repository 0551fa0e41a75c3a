/*
 * A compressed block (RFC 8878, section 3.1.1.3) is literals and then sequences. The literals have
 * a header with their sizes, so they can be skipped. The sequences have a count, a byte that gives
 * the mode of each FSE table, the tables' descriptions, and a stream of bits that is read
 * backwards. Each sequence says: copy so many literals, then so many bytes from so far back.
 */
#include "config.h"

#include "stream/zstd/scan.h"

#include "stream/zstd/bits.h"
#include "stream/zstd/huffman.h"

enum table_mode {
	PREDEFINED_MODE,
	RLE_MODE,
	DESCRIBED_MODE,
	REPEAT_MODE,
};

void tfs_zstd_scanner_init(struct tfs_zstd_scanner *scanner)
{
	scanner->entropy = (struct tfs_zstd_entropy){.repeats = {1, 4, 8}};
	scanner->known = scanner->rle = scanner->predefined = 0;
}

bool tfs_zstd_scanner_resume(struct tfs_zstd_scanner *scanner,
			     const struct tfs_zstd_entropy *entropy, unsigned known)
{
	scanner->entropy = *entropy;
	scanner->known = known;
	scanner->rle = scanner->predefined = 0;
	for (enum tfs_zstd_table kind = TFS_ZSTD_OFFSETS; kind < TFS_ZSTD_TABLES; kind++) {
		struct tfs_cursor description = {.at = entropy->tables[kind].bytes,
						 .left = entropy->tables[kind].len};

		if (known & 1U << kind && !tfs_fse_read(&scanner->fse[kind], kind, &description))
			return false;
	}
	return true;
}

struct tfs_zstd_literals tfs_zstd_take_literals(struct tfs_cursor *body)
{
	static const uint8_t plain_widths[] = {1, 2, 1, 3}, coded_widths[] = {3, 3, 4, 5};
	uint64_t header = tfs_take_le(body, 1), format = header >> 2 & 3, len;
	struct tfs_zstd_literals literals = {.type = (enum tfs_zstd_literals_type)(header & 3)};
	bool coded = literals.type >= TFS_ZSTD_HUFFMAN_LITERALS;
	size_t width = coded ? coded_widths[format] : plain_widths[format];

	header |= tfs_take_le(body, width - 1) << 8;
	if (coded) {
		size_t bits = (8 * width - 4) / 2;

		literals.count = header >> 4 & ((1U << bits) - 1);
		len = header >> 4 >> bits;
		literals.four_streams = format != 0;
	} else {
		literals.count = (size_t)(header >> (width == 1 ? 3 : 4));
		len = literals.type == TFS_ZSTD_RLE_LITERALS ? 1 : literals.count;
	}
	literals.section_len = width + len;
	literals.content = (struct tfs_cursor){body->at, tfs_min(len, body->left), body->overrun};
	tfs_take(body, len);
	return literals;
}

static size_t take_sequence_count(struct tfs_cursor *body)
{
	size_t first = (size_t)tfs_take_le(body, 1);

	if (first == 255)
		return 0x7f00 + (size_t)tfs_take_le(body, 2);
	return first < 128 ? first : (first - 128) << 8 | (size_t)tfs_take_le(body, 1);
}

bool tfs_zstd_body_is_empty(struct tfs_cursor body)
{
	return !tfs_zstd_take_literals(&body).count && !take_sequence_count(&body);
}

/* An empty description stands for RLE mode. */
static bool define_table(struct tfs_zstd_scanner *scanner, enum tfs_zstd_table kind,
			 const uint8_t *bytes, size_t len, struct tfs_zstd_scan *scan)
{
	struct tfs_zstd_description *description = &scanner->entropy.tables[kind];
	unsigned bit = 1U << kind;

	if (len > sizeof(description->bytes))
		return false;
	memcpy(description->bytes, bytes, len);
	description->len = (uint8_t)len;
	scanner->known |= bit;
	scanner->rle = len ? scanner->rle & ~bit : scanner->rle | bit;
	scan->defined |= bit;
	return true;
}

static bool repeat_table(const struct tfs_zstd_scanner *scanner, enum tfs_zstd_table kind,
			 struct tfs_zstd_scan *scan)
{
	scan->repeated |= 1U << kind;
	return scanner->known & 1U << kind;
}

static bool scan_huffman(struct tfs_zstd_scanner *scanner, struct tfs_zstd_literals literals,
			 struct tfs_zstd_scan *scan)
{
	struct tfs_cursor description;

	if (literals.type == TFS_ZSTD_TREELESS_LITERALS)
		return repeat_table(scanner, TFS_ZSTD_HUFFMAN, scan);
	if (literals.type != TFS_ZSTD_HUFFMAN_LITERALS)
		return true;
	description = tfs_huffman_take_description(&literals.content);
	return !description.overrun &&
	       define_table(scanner, TFS_ZSTD_HUFFMAN, description.at, description.left, scan);
}

static bool scan_table(struct tfs_zstd_scanner *scanner, enum tfs_zstd_table kind, uint64_t mode,
		       struct tfs_cursor *body, struct tfs_zstd_scan *scan)
{
	struct tfs_cursor predefined = {.at = tfs_zstd_predefined[kind].bytes,
					.left = tfs_zstd_predefined[kind].len};
	struct tfs_cursor *from = mode == PREDEFINED_MODE ? &predefined : body;
	const uint8_t *start = from->at;

	if (mode == REPEAT_MODE)
		return repeat_table(scanner, kind, scan);
	/* Most blocks of weights use these, and building a table takes longer than their sequences.
	 */
	if (mode == PREDEFINED_MODE && scanner->predefined & 1U << kind) {
		scan->defined |= 1U << kind;
		return true;
	}
	scanner->predefined =
		(scanner->predefined & ~(1U << kind)) | (unsigned)(mode == PREDEFINED_MODE) << kind;
	if (mode == RLE_MODE)
		return tfs_fse_read_rle(&scanner->fse[kind], kind, from) &&
		       define_table(scanner, kind, start, 0, scan);
	return tfs_fse_read(&scanner->fse[kind], kind, from) &&
	       define_table(scanner, kind, start, (size_t)(from->at - start), scan);
}

static inline const struct tfs_fse_state *first_state(struct tfs_zstd_bits *reader,
						      const struct tfs_fse_table *table)
{
	return &table->states[tfs_zstd_take_bits(reader, table->log)];
}

/* The bits that a sequence takes, in the order of the stream. */
enum field {
	OFFSET_BITS,
	MATCH_BITS,
	LITERAL_BITS,
	NEXT_LITERAL_STATE,
	NEXT_MATCH_STATE,
	NEXT_OFFSET_STATE,
	FIELDS,
};

/* Replaces each width by so many bits. Nearly always one word holds them all. */
static inline void take_fields(struct tfs_zstd_bits *reader, uint32_t fields[FIELDS])
{
	size_t total = 0, byte;
	uint64_t word;

	UNROLLED
	for (size_t i = 0; i < FIELDS; i++)
		total += fields[i];
	byte = (reader->left - total) / 8;
	if (total > 64 - 7 || total > reader->left || reader->len - byte < sizeof(word)) {
		UNROLLED
		for (size_t i = 0; i < FIELDS; i++)
			fields[i] = tfs_zstd_take_bits(reader, fields[i]);
		return;
	}
	reader->left -= total;
	word = tfs_le64(reader->bytes + byte) >> reader->left % 8;
	UNROLLED
	for (size_t i = FIELDS; i > 0; i--) {
		uint32_t width = fields[i - 1];

		fields[i - 1] = (uint32_t)(word & ((UINT64_C(1) << width) - 1));
		word >>= width;
	}
}

/* Values up to 3 choose among the recent offsets, and the one that is used moves to the front. */
static inline uint32_t resolve_offset(uint32_t *repeats, uint32_t value, bool has_literals)
{
	uint32_t choice = value - has_literals, offset;

	if (value > TFS_ZSTD_REPEATS) {
		offset = value - TFS_ZSTD_REPEATS;
		choice = TFS_ZSTD_REPEATS;
	} else {
		offset = choice < TFS_ZSTD_REPEATS ? repeats[choice] : repeats[0] - 1;
	}
	if (choice > 1)
		repeats[2] = repeats[1];
	if (choice > 0)
		repeats[1] = repeats[0];
	return repeats[0] = offset;
}

/* Adds the matches to `decoded_bytes`, which counts the literals already. */
static bool scan_sequences(struct tfs_zstd_scanner *scanner, struct tfs_zstd_bits bits,
			   size_t count, struct tfs_zstd_scan *scan)
{
	const struct tfs_fse_table *literal_table = &scanner->fse[TFS_ZSTD_LITERAL_LENGTHS];
	const struct tfs_fse_table *offset_table = &scanner->fse[TFS_ZSTD_OFFSETS];
	const struct tfs_fse_table *match_table = &scanner->fse[TFS_ZSTD_MATCH_LENGTHS];
	const struct tfs_fse_state *literal_state = first_state(&bits, literal_table);
	const struct tfs_fse_state *offset_state = first_state(&bits, offset_table);
	const struct tfs_fse_state *match_state = first_state(&bits, match_table);

	for (size_t at = 0;;) {
		bool more = --count > 0;
		uint32_t fields[FIELDS] = {
			offset_state->extra_bits,	   match_state->extra_bits,
			literal_state->extra_bits,	   more ? literal_state->next_bits : 0,
			more ? match_state->next_bits : 0, more ? offset_state->next_bits : 0};
		uint32_t len, literals, offset;

		take_fields(&bits, fields);
		len = match_state->base + fields[MATCH_BITS];
		literals = literal_state->base + fields[LITERAL_BITS];
		offset = resolve_offset(scanner->entropy.repeats,
					offset_state->base + fields[OFFSET_BITS], literals != 0);
		at += literals;
		scan->decoded_bytes += len;
		if (!offset || bits.overrun || at + len > scan->decoded_bytes ||
		    scan->decoded_bytes > scan->max_bytes)
			return false;
		if (scan->sequence)
			scan->sequence(scan->arg,
				       (struct tfs_zstd_sequence){literals, len, offset});
		at += len;
		if (!more)
			return !bits.left;
		literal_state =
			&literal_table->states[literal_state->next + fields[NEXT_LITERAL_STATE]];
		match_state = &match_table->states[match_state->next + fields[NEXT_MATCH_STATE]];
		offset_state =
			&offset_table->states[offset_state->next + fields[NEXT_OFFSET_STATE]];
	}
}

bool tfs_zstd_scan_head(struct tfs_zstd_scanner *scanner, struct tfs_cursor head,
			size_t *literals_len, struct tfs_zstd_scan *scan)
{
	struct tfs_zstd_literals literals = tfs_zstd_take_literals(&head);

	*literals_len = literals.section_len;
	scan->decoded_bytes = literals.count;
	return !literals.content.overrun && literals.count <= scan->max_bytes &&
	       scan_huffman(scanner, literals, scan);
}

bool tfs_zstd_scan_tail(struct tfs_zstd_scanner *scanner, struct tfs_cursor tail,
			struct tfs_zstd_scan *scan)
{
	size_t count = take_sequence_count(&tail);
	uint64_t modes;

	if (tail.overrun || !count)
		return !tail.overrun && !tail.left;
	modes = tfs_take_le(&tail, 1);
	return scan_table(scanner, TFS_ZSTD_LITERAL_LENGTHS, modes >> 6, &tail, scan) &&
	       scan_table(scanner, TFS_ZSTD_OFFSETS, modes >> 4 & 3, &tail, scan) &&
	       scan_table(scanner, TFS_ZSTD_MATCH_LENGTHS, modes >> 2 & 3, &tail, scan) &&
	       !tail.overrun && scan_sequences(scanner, tfs_zstd_bits_of(tail), count, scan);
}

bool tfs_zstd_scan_block(struct tfs_zstd_scanner *scanner, struct tfs_cursor body,
			 struct tfs_zstd_scan *scan)
{
	size_t literals_len;

	return tfs_zstd_scan_head(scanner, body, &literals_len, scan) &&
	       tfs_take(&body, literals_len) && tfs_zstd_scan_tail(scanner, body, scan);
}
