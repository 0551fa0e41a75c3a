#include "config.h"

#include "stream/feed.h"

#include <string.h>

#include "base/limits.h"

/* Spares a read for each small field, and is cheap to throw away at a jump. */
#define SPARE_BYTES (4 * TFS_KIB)

static int refill(struct tfs_feed *feed, size_t len, struct tfs_ctx *ctx)
{
	size_t got;
	char *room;
	int rc;

	if (feed->left)
		memmove(feed->window.data, feed->at, feed->left);
	tfs_buf_truncate(&feed->window, feed->left);
	room = tfs_buf_extend(&feed->window, len);
	feed->at = (const uint8_t *)feed->window.data;
	if (!room)
		return tfs_no_memory(ctx);
	rc = tfs_source_read_some(feed->source, room, len, feed->offset + feed->left, &got, ctx);
	if (!rc)
		feed->left += got;
	return rc;
}

int tfs_feed_want(struct tfs_feed *feed, size_t len, struct tfs_ctx *ctx)
{
	uint64_t from = feed->offset + feed->left;
	int rc;

	if (feed->left >= len || from >= feed->end)
		return 0;
	rc = tfs_check_cancel(ctx);
	if (rc)
		return rc;
	return refill(feed, (size_t)tfs_min(len - feed->left + SPARE_BYTES, feed->end - from), ctx);
}

int tfs_feed_need(struct tfs_feed *feed, size_t len, struct tfs_ctx *ctx)
{
	int rc = tfs_feed_want(feed, len, ctx);

	return rc || feed->left >= len ? rc : tfs_feed_starved(feed, ctx);
}

void tfs_feed_skip(struct tfs_feed *feed, uint64_t len)
{
	feed->offset += len;
	if (len < feed->left) {
		feed->at += len;
		feed->left -= (size_t)len;
	} else {
		feed->left = 0;
	}
}

void tfs_feed_free(struct tfs_feed *feed)
{
	tfs_buf_free(&feed->window);
}

int tfs_feed_corrupt(const struct tfs_feed *feed, const char *reason, struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "corrupt %s data: %s", feed->format, reason);
}

int tfs_feed_starved(const struct tfs_feed *feed, struct tfs_ctx *ctx)
{
	if (feed->offset + feed->left >= feed->end)
		return tfs_feed_corrupt(feed, "it runs past its stated end", ctx);
	return tfs_fail(ctx, TFS_ETRUNCATED, "truncated in the middle of its %s data",
			feed->format);
}

int tfs_feed_magic(struct tfs_feed *feed, const uint8_t *magic, size_t len, bool *found,
		   struct tfs_ctx *ctx)
{
	size_t same = 0;
	int rc = tfs_feed_want(feed, len, ctx);

	*found = false;
	if (rc || !feed->left)
		return rc;
	for (size_t i = 0; i < len && i < feed->left; i++)
		same += feed->at[i] == magic[i];
	if (feed->left < len)
		return same == feed->left ? tfs_feed_starved(feed, ctx) : 0;
	if (same == len - 1)
		return tfs_feed_corrupt(feed, "a magic number is damaged", ctx);
	*found = same == len;
	return 0;
}
