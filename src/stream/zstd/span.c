/*
 * The state of a restart point, before packing. Numbers take seven bits a byte, lowest first.
 *
 *   the span's offset in the input, its length there, and its decoded size
 *   the log of the frame's window
 *   the reach: how far before the span the dictionary's content starts
 *   three repeat offsets
 *   for each table, the length of its description and the description; 0 if it is not inherited
 *   up to the end, excerpts: the gap since the last one or the content's start, a length, the bytes
 *
 * A dictionary is a magic number, an id, the descriptions, the repeat offsets and the content.
 */
#include "config.h"

#include "stream/zstd/span.h"

#include <stdlib.h>
#include <zstd.h>

#include "base/heap.h"
#include "stream/zstd/frames.h"

#define MAX_STATE_BYTES (2 * TFS_ZSTD_MAX_EXCERPT_BYTES)
#define LEAST_REACH 8
#define DICTIONARY_ID 1 /* any but 0 */
#define DENSE_RATIO 512 /* with a state of this part of its reach, most pages hold an excerpt */
#define FEW_EXCERPTS 64
#define DIGIT_BITS 12
#define DIGITS (1U << DIGIT_BITS)

/* With this much more, libzstd's window fits where a dictionary was freed, on resident pages. */
#define WINDOW_EXTRA_BYTES (4 * TFS_ZSTD_BLOCK_BYTES)

static void add_number(struct tfs_buf *out, uint64_t value)
{
	uint8_t bytes[10];
	size_t len = 0;

	for (; value >= 128; value >>= 7)
		bytes[len++] = (uint8_t)(value | 128);
	bytes[len++] = (uint8_t)value;
	tfs_buf_add(out, bytes, len);
}

static uint64_t take_number(struct tfs_cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint64_t byte = tfs_take_le(cursor, 1);

		value |= (byte & 127) << shift;
		if (byte < 128)
			return value;
	}
	cursor->overrun = true;
	return 0;
}

void tfs_zstd_add_excerpt(struct tfs_zstd_excerpts *excerpts, uint64_t distance,
			  const uint8_t *bytes, size_t len)
{
	struct tfs_zstd_excerpt excerpt = {(uint32_t)distance, (uint32_t)len,
					   (uint32_t)excerpts->bytes.len};
	char *item = tfs_buf_extend(&excerpts->list, sizeof(excerpt));
	char *room = tfs_buf_extend(&excerpts->bytes, len);

	if (item && room) {
		memcpy(item, &excerpt, sizeof(excerpt));
		tfs_copy_few((uint8_t *)room, bytes, len);
	}
}

static void sort_by_digit(const struct tfs_zstd_excerpt *from, struct tfs_zstd_excerpt *to,
			  size_t count, unsigned shift)
{
	uint32_t starts[DIGITS + 1] = {0};

	for (size_t i = 0; i < count; i++)
		starts[(~(uint64_t)from[i].distance >> shift) % DIGITS + 1]++;
	for (size_t digit = 1; digit < DIGITS; digit++)
		starts[digit] += starts[digit - 1];
	for (size_t i = 0; i < count; i++)
		to[starts[(~(uint64_t)from[i].distance >> shift) % DIGITS]++] = from[i];
}

static int compare_excerpts(const void *left, const void *right)
{
	const struct tfs_zstd_excerpt *a = left, *b = right;

	return (a->distance < b->distance) - (a->distance > b->distance);
}

/* Farthest first. With dense matches qsort() would take longer than decoding the span. */
static int sort_excerpts(struct tfs_zstd_excerpt *excerpts, size_t count, struct tfs_ctx *ctx)
{
	struct tfs_zstd_excerpt *spare;
	uint64_t bits = 0;

	if (count < 2)
		return 0;
	if (count <= FEW_EXCERPTS) {
		qsort(excerpts, count, sizeof(*excerpts), compare_excerpts);
		return 0;
	}
	spare = reallocarray(NULL, count, sizeof(*spare));
	if (!spare)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++)
		bits |= excerpts[i].distance;
	for (unsigned shift = 0; bits >> shift; shift += 2 * DIGIT_BITS) {
		sort_by_digit(excerpts, spare, count, shift);
		sort_by_digit(spare, excerpts, count, shift + DIGIT_BITS);
	}
	free(spare);
	return 0;
}

/* Writes sorted excerpts, joining those that touch. */
static void add_excerpts(struct tfs_buf *out, const struct tfs_zstd_excerpt *excerpts, size_t count,
			 const char *bytes, uint64_t reach)
{
	for (size_t first = 0, next; first < count; first = next) {
		uint64_t from = excerpts[first].distance, to = from;
		char *room;

		for (next = first; next < count && excerpts[next].distance >= to; next++)
			to = tfs_min(to, excerpts[next].distance - excerpts[next].len);
		add_number(out, reach - from);
		add_number(out, from - to);
		room = tfs_buf_extend(out, (size_t)(from - to));
		for (size_t i = first; room && i < next; i++)
			tfs_copy_few((uint8_t *)room + (from - excerpts[i].distance),
				     (const uint8_t *)bytes + excerpts[i].at, excerpts[i].len);
		reach = to;
	}
}

static void add_head(struct tfs_buf *out, const struct tfs_zstd_span *span, uint64_t reach)
{
	add_number(out, span->in_start);
	add_number(out, span->in_end - span->in_start);
	add_number(out, span->size);
	add_number(out, span->window_log);
	add_number(out, reach);
	for (size_t i = 0; i < TFS_ZSTD_REPEATS; i++)
		add_number(out, span->entropy.repeats[i]);
	for (size_t i = 0; i < TFS_ZSTD_TABLES; i++) {
		size_t len = span->inherited & 1U << i ? span->entropy.tables[i].len : 0;

		add_number(out, len);
		tfs_buf_add(out, span->entropy.tables[i].bytes, len);
	}
}

int tfs_zstd_span_save(const struct tfs_zstd_span *span, struct tfs_zstd_excerpts *excerpts,
		       struct tfs_buf *state, struct tfs_ctx *ctx)
{
	struct tfs_zstd_excerpt *list = (void *)excerpts->list.data;
	size_t count = excerpts->list.len / sizeof(*list);
	struct tfs_buf plain = {0};
	uint64_t reach;
	int rc = sort_excerpts(list, count, ctx);

	if (rc)
		return rc;
	/* libzstd wants a dictionary's repeat offsets inside its content, used or not. */
	reach = tfs_max(LEAST_REACH, count ? list[0].distance : 0);
	for (size_t i = 0; i < TFS_ZSTD_REPEATS; i++)
		reach = tfs_max(reach, span->entropy.repeats[i]);
	add_head(&plain, span, reach);
	add_excerpts(&plain, list, count, excerpts->bytes.data, reach);
	rc = tfs_state_pack(&plain, state, ctx);
	tfs_buf_free(&plain);
	return rc;
}

static bool take_extent(struct tfs_cursor *state, struct tfs_zstd_span *span)
{
	uint64_t in_start = take_number(state), in_len = take_number(state);
	uint64_t size = take_number(state), window_log = take_number(state);

	*span = (struct tfs_zstd_span){.in_start = in_start,
				       .in_end = in_start + in_len,
				       .size = size,
				       .window_log = (unsigned)window_log};
	return tfs_fits(in_start, in_len, TFS_MAX_FILE_BYTES) && size &&
	       window_log >= TFS_ZSTD_BLOCK_LOG && window_log <= TFS_ZSTD_MAX_WINDOW_LOG;
}

/* libzstd checks these when it loads the dictionary. */
static bool take_entropy(struct tfs_cursor *state, struct tfs_zstd_span *span)
{
	struct tfs_zstd_entropy *entropy = &span->entropy;

	for (size_t i = 0; i < TFS_ZSTD_REPEATS; i++)
		entropy->repeats[i] = (uint32_t)take_number(state);
	for (size_t i = 0; i < TFS_ZSTD_TABLES; i++) {
		struct tfs_zstd_description *table = &entropy->tables[i];
		uint64_t len = take_number(state);
		const uint8_t *bytes = tfs_take(state, len);

		if (!bytes || len > sizeof(table->bytes))
			return false;
		*table = tfs_zstd_predefined[i];
		if (len) {
			table->len = (uint8_t)len;
			span->inherited |= 1U << i;
		}
		memcpy(table->bytes, bytes, (size_t)len);
	}
	return true;
}

static bool take_excerpts(struct tfs_cursor *state, uint8_t *content, uint64_t reach)
{
	for (uint64_t at = 0; state->left;) {
		uint64_t gap = take_number(state), len = take_number(state);
		const uint8_t *bytes = tfs_take(state, len);

		if (!bytes || !tfs_fits(gap, len, reach - at))
			return false;
		tfs_copy_few(content + at + gap, bytes, (size_t)len);
		at += gap + len;
	}
	return true;
}

/* Returns where the content goes. */
static uint8_t *put_dictionary_head(uint8_t *at, const struct tfs_zstd_entropy *entropy)
{
	tfs_store_le(at, ZSTD_MAGIC_DICTIONARY, 4);
	tfs_store_le(at + 4, DICTIONARY_ID, 4);
	at += 8;
	for (size_t i = 0; i < TFS_ZSTD_TABLES; i++)
		at = mempcpy(at, entropy->tables[i].bytes, entropy->tables[i].len);
	for (size_t i = 0; i < TFS_ZSTD_REPEATS; i++, at += 4)
		tfs_store_le(at, entropy->repeats[i], 4);
	return at;
}

static int load_state(struct tfs_cursor state, uint64_t start, struct tfs_zstd_span *span,
		      struct tfs_zstd_dictionary *dictionary, struct tfs_ctx *ctx)
{
	bool valid = take_extent(&state, span);
	uint64_t reach = take_number(&state);
	uint8_t *content;
	size_t len;

	if (!valid || !take_entropy(&state, span))
		return tfs_fail_state(ctx);
	if (!dictionary)
		return 0;
	if (reach < LEAST_REACH || reach > tfs_min(start, UINT64_C(1) << span->window_log))
		return tfs_fail_state(ctx);
	/*
	 * Not zeroed: that could take longer than the decoding. A true state sets every byte that
	 * is used, and what a false one yields fails the piece's checksum.
	 */
	len = 8 + sizeof(span->entropy) + (size_t)reach;
	dictionary->bytes = state.left > reach / DENSE_RATIO
				    ? tfs_heap_alloc_large(len + WINDOW_EXTRA_BYTES)
				    : malloc(len);
	if (!dictionary->bytes)
		return tfs_no_memory(ctx);
	content = put_dictionary_head(dictionary->bytes, &span->entropy);
	dictionary->content_len = (size_t)reach;
	dictionary->len = (size_t)(content - dictionary->bytes) + dictionary->content_len;
	return take_excerpts(&state, content, reach) ? 0 : tfs_fail_state(ctx);
}

int tfs_zstd_span_load(const struct tfs_restart *point, struct tfs_zstd_span *span,
		       struct tfs_zstd_dictionary *dictionary, struct tfs_ctx *ctx)
{
	struct tfs_buf storage = {0};
	struct tfs_cursor state;
	int rc = tfs_state_unpack(&point->state, MAX_STATE_BYTES, &storage, &state, ctx);

	span->goes_on = false;
	if (!rc)
		rc = load_state(state, point->start, span, dictionary, ctx);
	tfs_buf_free(&storage);
	return rc;
}
