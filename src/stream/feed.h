/* Compressed input: a buffer that moves forward over a source, and the faults that input has. */
#ifndef TFS_STREAM_FEED_H
#define TFS_STREAM_FEED_H

#include "source/source.h"

struct tfs_feed {
	const char *format;	   /* for messages */
	struct tfs_source *source; /* borrowed */
	uint64_t offset;	   /* of `at` */
	uint64_t end;		   /* nothing is read from here on; may be TFS_UNKNOWN */
	const uint8_t *at;
	size_t left;
	struct tfs_buf window;
};

static inline struct tfs_feed tfs_feed_at(const char *format, struct tfs_source *source,
					  uint64_t offset, uint64_t end)
{
	return (struct tfs_feed){.format = format, .source = source, .offset = offset, .end = end};
}

/* Makes `left` at least `len`, or else all that there is. Reads little more than that. */
int tfs_feed_want(struct tfs_feed *feed, size_t len, struct tfs_ctx *ctx);

/* The same, but less is an error. */
int tfs_feed_need(struct tfs_feed *feed, size_t len, struct tfs_ctx *ctx);

/* `len` may be more than `left`. */
void tfs_feed_skip(struct tfs_feed *feed, uint64_t len);

void tfs_feed_free(struct tfs_feed *feed);

/* Fails with "corrupt FORMAT data: REASON". */
int tfs_feed_corrupt(const struct tfs_feed *feed, const char *reason, struct tfs_ctx *ctx);

/* Fails for want of input: as truncated, or as corrupt if the feed has got to its `end`. */
int tfs_feed_starved(const struct tfs_feed *feed, struct tfs_ctx *ctx);

/*
 * Looks for a magic number where a frame may start or the stream may end. A part of one is
 * truncation, and one with a single wrong byte is damage: neither may pass for trailing bytes.
 */
int tfs_feed_magic(struct tfs_feed *feed, const uint8_t *magic, size_t len, bool *found,
		   struct tfs_ctx *ctx);

#endif
