#include "config.h"

#include "cache/turns.h"

#include "base/math.h"

void tfs_turns_init(struct tfs_turns *turns, uint64_t limit_bytes)
{
	*turns = (struct tfs_turns){.limit_bytes = limit_bytes,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .ended = PTHREAD_COND_INITIALIZER};
}

int tfs_turn_begin(struct tfs_turns *turns, uint64_t bytes, struct tfs_turn *turn,
		   struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&turns->lock);
	while (!rc && turns->bytes && !tfs_fits(turns->bytes, bytes, turns->limit_bytes)) {
		if (tfs_now_ns() - turns->changed_ns > TFS_TURN_STALL_NS) {
			turns->bytes = 0;
			turns->stalls++;
		} else {
			rc = tfs_wait(&turns->ended, &turns->lock, ctx);
		}
	}
	if (!rc) {
		*turn = (struct tfs_turn){bytes, turns->stalls};
		turns->bytes += bytes;
		turns->changed_ns = tfs_now_ns();
	}
	pthread_mutex_unlock(&turns->lock);
	return rc;
}

void tfs_turn_end(struct tfs_turns *turns, struct tfs_turn turn)
{
	pthread_mutex_lock(&turns->lock);
	if (turn.stalls == turns->stalls)
		turns->bytes -= turn.bytes;
	turns->changed_ns = tfs_now_ns();
	pthread_cond_broadcast(&turns->ended);
	pthread_mutex_unlock(&turns->lock);
}
