/*
 * A draft is a piece with its literals in place and its matches only listed, so that it can be made
 * on any thread and in any order. Finishing it takes bytes of the pieces before, which in turn need
 * only be drafts: a byte there is a literal, or else a copy of one still further back.
 */
#ifndef TFS_STREAM_ZSTD_DRAFT_H
#define TFS_STREAM_ZSTD_DRAFT_H

#include <string.h>

#include "base/buf.h"
#include "base/math.h"

/* `len` bytes at `at` repeat those from `offset` further back, which they may overlap. */
struct tfs_match {
	uint32_t at, len, offset;
};

struct tfs_draft {
	uint8_t *bytes;
	size_t len;
	TFS_ARRAY(struct tfs_match) matches; /* by `at` */
	uint64_t window_bytes;		     /* no match reaches further */
	unsigned inherited;		     /* the tables from before the piece that it has used */
};

/* memmove(), with no call for the few bytes that most matches and runs of literals have. */
static inline void tfs_copy_few(uint8_t *to, const uint8_t *from, size_t len)
{
	if (len - 4 <= 12) {
		size_t second = len / 8 * 4, third = len - 4 - second;
		uint32_t words[4];

		memcpy(&words[0], from, 4);
		memcpy(&words[1], from + second, 4);
		memcpy(&words[2], from + third, 4);
		memcpy(&words[3], from + len - 4, 4);
		memcpy(to, &words[0], 4);
		memcpy(to + second, &words[1], 4);
		memcpy(to + third, &words[2], 4);
		memcpy(to + len - 4, &words[3], 4);
	} else if (len - 1 < 3) {
		uint8_t first = from[0], middle = from[len / 2], last = from[len - 1];

		to[0] = first;
		to[len / 2] = middle;
		to[len - 1] = last;
	} else {
		memmove(to, from, len);
	}
}

/* How many of a match's first bytes come from before its piece. */
static inline uint32_t tfs_match_outside(struct tfs_match match)
{
	return match.offset > match.at ? (uint32_t)tfs_min(match.len, match.offset - match.at) : 0;
}

/* Copies what the matches take from within the piece. The rest must be in place. */
void tfs_draft_finish(const struct tfs_draft *draft);

/* The bytes that a draft still lacks. Offsets count from the start of the frame. */
struct tfs_lead_in {
	struct tfs_draft *draft;
	TFS_ARRAY(struct tfs_missing) missing;
	TFS_ARRAY(struct tfs_match) repeats; /* within the draft; the later ones come first */
	uint64_t end; /* of the last byte that is missing; 0 once there is none */
	uint64_t steps;
	bool failed; /* a match reaches before the frame, there are too many steps, or there is no
			memory */
};

/* For a draft at `start`. */
void tfs_lead_in_init(struct tfs_lead_in *lead_in, struct tfs_draft *draft, uint64_t start);

/* Takes what it can from the piece at `start` that holds byte `end - 1`: a draft, or one with no
 * matches left. */
void tfs_lead_in_take(struct tfs_lead_in *lead_in, const struct tfs_draft *piece,
		      const uint8_t *bytes, uint64_t start);

/* Finishes the draft if nothing is missing, and frees the rest. */
void tfs_lead_in_end(struct tfs_lead_in *lead_in);

#endif
