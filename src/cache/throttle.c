#include "config.h"

#include "cache/throttle.h"

#include "base/math.h"

void tfs_throttle_init(struct tfs_throttle *throttle, uint64_t limit_bytes)
{
	*throttle = (struct tfs_throttle){.limit_bytes = limit_bytes,
					  .lock = PTHREAD_MUTEX_INITIALIZER,
					  .ended = PTHREAD_COND_INITIALIZER};
}

static struct tfs_permit admit(struct tfs_throttle *throttle, uint64_t bytes)
{
	throttle->bytes += bytes;
	throttle->changed_ns = tfs_now_ns();
	return (struct tfs_permit){bytes, throttle->stalls};
}

int tfs_throttle_enter(struct tfs_throttle *throttle, uint64_t bytes, struct tfs_permit *permit,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	pthread_mutex_lock(&throttle->lock);
	while (!rc && throttle->bytes && !tfs_fits(throttle->bytes, bytes, throttle->limit_bytes)) {
		if (tfs_now_ns() - throttle->changed_ns > TFS_THROTTLE_STALL_NS) {
			throttle->bytes = 0;
			throttle->stalls++;
		} else {
			rc = tfs_wait(&throttle->ended, &throttle->lock, ctx);
		}
	}
	if (!rc)
		*permit = admit(throttle, bytes);
	pthread_mutex_unlock(&throttle->lock);
	return rc;
}

struct tfs_permit tfs_throttle_enter_now(struct tfs_throttle *throttle, uint64_t bytes)
{
	struct tfs_permit permit;

	pthread_mutex_lock(&throttle->lock);
	permit = admit(throttle, bytes);
	pthread_mutex_unlock(&throttle->lock);
	return permit;
}

void tfs_throttle_leave(struct tfs_throttle *throttle, struct tfs_permit permit)
{
	pthread_mutex_lock(&throttle->lock);
	if (permit.stalls == throttle->stalls)
		throttle->bytes -= permit.bytes;
	throttle->changed_ns = tfs_now_ns();
	pthread_cond_broadcast(&throttle->ended);
	pthread_mutex_unlock(&throttle->lock);
}
