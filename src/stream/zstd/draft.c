#include "config.h"

#include "stream/zstd/draft.h"

#include <stdlib.h>
#include <string.h>

#include "base/search.h"

/*
 * Past these, decoding forward is likely to be quicker. The triangular mask of an attention layer,
 * whose rows each copy the one before, takes millions of steps.
 */
#define MAX_STEPS 8000000
#define MAX_RANGES 262144

/* Among more ranges than this a step misses the processor's cache, and counts as several. */
#define FEW_RANGES 32768
#define SCATTERED_STEP 8

/* `len` bytes at `at` in the draft equal those at `from` in the frame. */
struct tfs_missing {
	uint64_t from;
	uint32_t at, len;
};

/* A match that overlaps its source repeats it, so each step can go twice as far back. */
static void copy_match(uint8_t *to, size_t len, size_t offset)
{
	for (size_t done = 0, step; done < len; done += step, offset *= 2) {
		step = tfs_min(len - done, offset);
		tfs_copy_few(to + done, to + done - offset, step);
	}
}

void tfs_draft_finish(const struct tfs_draft *draft)
{
	for (size_t i = 0; i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];
		size_t outside = tfs_match_outside(match);

		copy_match(draft->bytes + match.at + outside, match.len - outside, match.offset);
	}
}

static void add_missing(struct tfs_lead_in *lead_in, uint64_t from, uint64_t at, uint64_t len)
{
	struct tfs_missing *added = len ? TFS_PUSH(&lead_in->missing) : NULL;

	if (added)
		*added = (struct tfs_missing){from, (uint32_t)at, (uint32_t)len};
	lead_in->steps += lead_in->missing.count > FEW_RANGES ? SCATTERED_STEP : 1;
	lead_in->failed |= (len && !added) || lead_in->steps > MAX_STEPS ||
			   lead_in->missing.count + lead_in->repeats.count > MAX_RANGES;
}

void tfs_lead_in_init(struct tfs_lead_in *lead_in, struct tfs_draft *draft, uint64_t start)
{
	*lead_in = (struct tfs_lead_in){.draft = draft};
	for (size_t i = 0; !lead_in->failed && i < draft->matches.count; i++) {
		struct tfs_match match = draft->matches.items[i];
		uint64_t from = start + match.at - match.offset, len = tfs_match_outside(match);

		if (!len)
			continue;
		lead_in->failed = match.offset > start + match.at;
		add_missing(lead_in, from, match.at, len);
		lead_in->end = tfs_max(lead_in->end, from + len);
	}
	lead_in->steps = 0; /* a decoder would have taken those too */
}

/*
 * `range` lies in a match that starts at `match_start` in the frame. That is the `offset` bytes
 * before it over and over, so at most one round of those is missing, and the rest repeats it.
 */
static void follow_match(struct tfs_lead_in *lead_in, struct tfs_missing range,
			 uint64_t match_start, uint32_t offset)
{
	uint64_t phase = (range.from - match_start) % tfs_max(offset, 1),
		 first = tfs_min(range.len, offset - phase);
	struct tfs_match *repeat = range.len > offset ? TFS_PUSH(&lead_in->repeats) : NULL;

	if (repeat)
		*repeat = (struct tfs_match){range.at + offset, range.len - offset, offset};
	lead_in->failed |= offset > match_start || (range.len > offset && !repeat);
	add_missing(lead_in, match_start - offset + phase, range.at, first);
	add_missing(lead_in, match_start - offset, range.at + first,
		    tfs_min(range.len - first, phase));
}

struct place {
	const struct tfs_match *matches;
	uint64_t offset;
};

static bool ends_before(const void *arg, size_t index)
{
	const struct place *place = arg;

	return place->matches[index].at + place->matches[index].len <= place->offset;
}

/* `range` lies within the piece. */
static void take_range(struct tfs_lead_in *lead_in, struct tfs_missing range,
		       const struct tfs_draft *piece, const uint8_t *bytes, uint64_t start)
{
	size_t next = tfs_lower_bound(piece->matches.count, ends_before,
				      &(struct place){piece->matches.items, range.from - start});

	while (range.len) {
		struct tfs_match match = next < piece->matches.count
						 ? piece->matches.items[next]
						 : (struct tfs_match){.at = (uint32_t)piece->len};
		uint64_t offset = range.from - start;
		struct tfs_missing part = range;

		if (offset < match.at) {
			part.len = (uint32_t)tfs_min(range.len, match.at - offset);
			tfs_copy_few(lead_in->draft->bytes + part.at, bytes + offset, part.len);
		} else {
			part.len = (uint32_t)tfs_min(range.len, match.at + match.len - offset);
			follow_match(lead_in, part, start + match.at, match.offset);
			next++;
		}
		range = (struct tfs_missing){range.from + part.len, range.at + part.len,
					     range.len - part.len};
	}
}

void tfs_lead_in_take(struct tfs_lead_in *lead_in, const struct tfs_draft *piece,
		      const uint8_t *bytes, uint64_t start)
{
	lead_in->end = 0;
	/* Ranges before `kept` need earlier pieces. The rest are a stack, which stays shallow. */
	for (size_t kept = 0; !lead_in->failed && kept < lead_in->missing.count;) {
		struct tfs_missing *items = lead_in->missing.items;
		struct tfs_missing range = items[--lead_in->missing.count];
		uint32_t before =
			range.from < start ? (uint32_t)tfs_min(range.len, start - range.from) : 0;

		if (before) {
			items[lead_in->missing.count++] = items[kept];
			items[kept++] = (struct tfs_missing){range.from, range.at, before};
			lead_in->end = tfs_max(lead_in->end, range.from + before);
		}
		if (before < range.len)
			take_range(lead_in,
				   (struct tfs_missing){range.from + before, range.at + before,
							range.len - before},
				   piece, bytes, start);
	}
}

void tfs_lead_in_end(struct tfs_lead_in *lead_in)
{
	if (!lead_in->failed && !lead_in->end) {
		for (size_t i = lead_in->repeats.count; i--;) {
			struct tfs_match repeat = lead_in->repeats.items[i];

			copy_match(lead_in->draft->bytes + repeat.at, repeat.len, repeat.offset);
		}
		tfs_draft_finish(lead_in->draft);
	}
	free(lead_in->missing.items);
	free(lead_in->repeats.items);
}
