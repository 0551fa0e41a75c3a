#include "config.h"

#include "cache/admission.h"

#include <assert.h>

#include "base/limits.h"
#include "base/math.h"

#define SMALLEST_CLASS_BYTES TFS_MIB
#define CLASS_RATIO 16

static _Thread_local struct tfs_work *innermost;

void tfs_admission_init(struct tfs_admission *admission, struct tfs_cache *cache,
			uint64_t limit_bytes)
{
	*admission = (struct tfs_admission){.cache = cache,
					    .limit_bytes = limit_bytes,
					    .lock = PTHREAD_MUTEX_INITIALIZER,
					    .changed = PTHREAD_COND_INITIALIZER};
	tfs_list_init(&admission->queue);
}

static unsigned size_class(const struct tfs_work *work)
{
	unsigned steps = 0;

	for (uint64_t bytes = work->input_bytes; bytes > SMALLEST_CLASS_BYTES; bytes /= CLASS_RATIO)
		steps++;
	return steps;
}

static bool share_lane(const struct tfs_work *a, const struct tfs_work *b)
{
	return a->kind == b->kind && a->depth == b->depth && size_class(a) == size_class(b);
}

static bool may_begin(const struct tfs_admission *admission, const struct tfs_work *work)
{
	uint64_t now_ns = tfs_now_ns(), held_bytes = 0;
	bool ahead = true, lane_is_empty = true;

	tfs_list_for_each (link, &admission->queue) {
		const struct tfs_work *other = TFS_CONTAINER(link, struct tfs_work, link);

		ahead = ahead && other != work;
		if (!other->begun && ahead && share_lane(other, work))
			return false;
		if (!other->begun || other->progress_ns + TFS_WORK_STALL_NS < now_ns)
			continue;
		held_bytes += other->memory_bytes;
		lane_is_empty = lane_is_empty && !share_lane(other, work);
	}
	return lane_is_empty || tfs_fits(held_bytes, work->memory_bytes, admission->limit_bytes);
}

int tfs_work_begin(struct tfs_admission *admission, struct tfs_work *work, struct tfs_ctx *ctx)
{
	int rc = 0;

	work->admission = admission;
	work->outer = innermost;
	for (const struct tfs_work *outer = innermost; outer; outer = outer->outer)
		work->depth += outer->kind == work->kind;

	pthread_mutex_lock(&admission->lock);
	tfs_list_append(&admission->queue, &work->link);
	admission->waiting++;
	while (!rc && !may_begin(admission, work)) {
		tfs_work_note_progress(); /* the outer work waits its turn, and has not stalled */
		rc = tfs_wait(&admission->changed, &admission->lock, ctx);
	}
	admission->waiting--;
	work->begun = !rc;
	work->progress_ns = tfs_now_ns();
	if (rc)
		tfs_list_remove(&work->link);
	pthread_cond_broadcast(&admission->changed); /* another is first in the lane now */
	pthread_mutex_unlock(&admission->lock);
	if (rc)
		return rc;

	innermost = work;
	tfs_cache_reserve(admission->cache, (int64_t)work->memory_bytes);
	tfs_cache_make_room(admission->cache);
	return 0;
}

void tfs_work_end(struct tfs_work *work)
{
	struct tfs_admission *admission = work->admission;

	assert(work == innermost);
	innermost = work->outer;
	/* The next work would fill its memory before this one's result has pushed anything out. */
	if (admission->waiting) {
		tfs_cache_reserve(admission->cache, (int64_t)work->memory_bytes);
		tfs_cache_make_room(admission->cache);
		tfs_cache_reserve(admission->cache, -(int64_t)work->memory_bytes);
	}
	tfs_cache_reserve(admission->cache, -(int64_t)work->memory_bytes);
	pthread_mutex_lock(&admission->lock);
	tfs_list_remove(&work->link);
	pthread_cond_broadcast(&admission->changed);
	pthread_mutex_unlock(&admission->lock);
}

void tfs_work_note_progress(void)
{
	for (struct tfs_work *work = innermost; work; work = work->outer)
		work->progress_ns = tfs_now_ns();
}
