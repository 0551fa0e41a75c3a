/* Drives a compression's decoders as the seekable stream does, and holds them to their contract. */
#ifndef TFS_UNIT_RECORDING_H
#define TFS_UNIT_RECORDING_H

#include "stream/compression.h"
#include "support.h"

enum data_kind {
	DATA_BF16, /* weights */
	DATA_F32,
	DATA_TEXT,
	DATA_ZEROS,
	DATA_PERIODIC,
	DATA_NOISE,
	DATA_RECORDS, /* every match has the same lengths */
	DATA_MIXED,   /* stretches of all the others */
	DATA_KINDS,
};

struct tfs_buf test_data(enum data_kind kind, size_t len, uint64_t seed);

#define PICK(seed, array) (array)[test_random(seed) % TFS_COUNT(array)]

struct zstd_settings {
	int level;
	int window_log; /* 0 for the level's own */
	bool long_mode;
	bool stated_size;
	bool no_checksum;
	size_t flush_bytes; /* at most this much goes between flushes; 0 for none */
};

/* One frame. */
struct tfs_buf test_zstd(const struct tfs_buf *data, struct zstd_settings settings);

struct recorded_frame {
	struct tfs_frame frame;
	uint64_t start; /* in the content */
	TFS_ARRAY(size_t) pieces;
	TFS_ARRAY(struct tfs_restart) points;
};

/* All zeros but for `compression`, before it is recorded. */
struct recording {
	const struct tfs_compression *compression;
	struct tfs_source *input;
	struct tfs_buf content;
	TFS_ARRAY(struct recorded_frame) frames;
	bool listed;	       /* the frames came from a table */
	size_t library_frames; /* in which our own decoder failed */
	size_t piece_count;
	size_t point_count;
	uint64_t index_bytes;
};

/* Decodes a whole file, or just this frame of it. What precedes a failure is kept. */
int record_file(struct recording *recording, const void *file, size_t len, struct tfs_ctx *ctx);
int record_frame(struct recording *recording, const void *file, size_t len, struct tfs_frame frame,
		 struct tfs_ctx *ctx);
void recording_free(struct recording *recording);

/* Decodes the pieces of a point, or with NULL of the frame, again. Sets whether they match. */
int replay(const struct recording *recording, const struct recorded_frame *frame,
	   const struct tfs_restart *point, bool *same, struct tfs_ctx *ctx);

/* Asserts the content, that each frame and each point gives it again, and the index's budget. */
void assert_recording(const struct recording *recording, const struct tfs_buf *content);

/* Records the file and asserts the above. The caller frees the result. */
struct recording assert_decodes(const struct tfs_compression *compression,
				const struct tfs_buf *file, const struct tfs_buf *content);

void assert_refused(const struct tfs_compression *compression, const struct tfs_buf *file, int code,
		    const char *words);

/* Cuts at `from` and every `stride` bytes on. Returns the most content that a cut file gave. */
size_t assert_cuts(const struct tfs_compression *compression, const struct tfs_buf *file,
		   const struct tfs_buf *content, size_t from, size_t stride);

/* Flips a bit of each byte from `from` on: each gives an error, or else the whole content. */
void assert_flips(const struct tfs_compression *compression, const struct tfs_buf *file,
		  const struct tfs_buf *content, size_t from);

/* Cuts and changes the state of the first point, which must give errors but no crash. */
void assert_damaged_states(const struct recording *recording);

#endif
