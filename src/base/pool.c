#include "config.h"

#include "base/pool.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/math.h"

#define WIDE_THREADS 32
#define SPARE_THREADS 224     /* that stand in for stalled ones */
#define STALLED_CPU_SHARE 200 /* a worker that ran for less of the time has stalled */
#define WIDE_NS (500 * TFS_NS_PER_MS)
#define MAX_QUEUED_JOBS 16384
#define WORKER_NICENESS 5

struct worker {
	struct tfs_pool *pool;
	pthread_t thread;
	bool busy;
	bool was_busy; /* with the same job, at the last look */
	bool stalled;
	uint64_t cpu_ns; /* at the last look */
};

struct tfs_pool {
	unsigned threads;
	atomic_bool stopping;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t has_work;
	struct tfs_job *first, *last;
	size_t queued;
	_Atomic uint64_t wide_until_ns;
	unsigned running; /* and not stalled */
	unsigned stalled;
	unsigned started;
	uint64_t looked_ns;
	struct worker workers[];
};

static unsigned most_workers(unsigned threads)
{
	return threads > WIDE_THREADS ? threads : WIDE_THREADS;
}

static unsigned width(const struct tfs_pool *pool)
{
	return tfs_now_ns() < pool->wide_until_ns ? most_workers(pool->threads) : pool->threads;
}

static bool is_stopping(void *pool)
{
	return ((struct tfs_pool *)pool)->stopping;
}

/*
 * A worker that competes with the reader on one core holds both back, and the kernel does not move
 * such short work to a core that is idle. On Linux a nice value belongs to one thread.
 */
static void lower_priority(void)
{
	/* From the main thread's value: the thread that started this one may be a worker. */
	setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, (id_t)getpid()) + WORKER_NICENESS);
}

static void set_stalled(struct worker *worker, bool stalled)
{
	worker->pool->stalled += (unsigned)(stalled - worker->stalled);
	worker->pool->running -= (unsigned)(stalled - worker->stalled);
	worker->stalled = stalled;
}

static void *work(void *arg)
{
	struct worker *worker = arg;
	struct tfs_pool *pool = worker->pool;
	struct tfs_ctx ctx = {.cancelled = is_stopping, .cancel_arg = pool};

	lower_priority();
	pthread_mutex_lock(&pool->lock);
	while (pool->first || !pool->stopping) {
		struct tfs_job *job = pool->first;

		if (!job || (pool->running >= width(pool) && !pool->stopping)) {
			pthread_cond_wait(&pool->has_work, &pool->lock);
			continue;
		}
		pool->first = job->next;
		pool->queued--;
		pool->running++;
		worker->busy = true;
		pthread_mutex_unlock(&pool->lock);
		job->run(job, &ctx);
		pthread_mutex_lock(&pool->lock);
		set_stalled(worker, false);
		worker->busy = worker->was_busy = false;
		pool->running--;
	}
	pthread_mutex_unlock(&pool->lock);
	return NULL;
}

bool tfs_thread_start(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	started = pthread_create(thread, NULL, run, arg) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

static void start_workers(struct tfs_pool *pool, size_t wanted)
{
	wanted = tfs_min(wanted, width(pool)) + tfs_min(pool->stalled, SPARE_THREADS);
	for (; pool->started < wanted && !pool->stopping; pool->started++) {
		struct worker *worker = &pool->workers[pool->started];

		worker->pool = pool;
		if (!tfs_thread_start(&worker->thread, work, worker))
			return;
	}
}

struct tfs_pool *tfs_pool_new(unsigned threads)
{
	struct tfs_pool *pool = calloc(1, sizeof(*pool) + (most_workers(threads) + SPARE_THREADS) *
								  sizeof(struct worker));

	if (!pool)
		return NULL;
	pool->threads = threads;
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->has_work, NULL);
	return pool;
}

void tfs_pool_drain(struct tfs_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_cond_broadcast(&pool->has_work);
	pthread_mutex_unlock(&pool->lock);
	while (pool->started)
		pthread_join(pool->workers[--pool->started].thread, NULL);
	pool->stopping = false;
}

void tfs_pool_free(struct tfs_pool *pool)
{
	if (!pool)
		return;
	tfs_pool_drain(pool);
	pthread_cond_destroy(&pool->has_work);
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

static bool submit(struct tfs_pool *pool, struct tfs_job *job, bool first)
{
	bool taken = false;

	pthread_mutex_lock(&pool->lock);
	if (!pool->stopping && pool->queued < MAX_QUEUED_JOBS) {
		start_workers(pool, pool->running + pool->queued + 1);
		taken = pool->started > 0;
	}
	if (taken) {
		job->next = first ? pool->first : NULL;
		*(pool->first && !first ? &pool->last->next : &pool->first) = job;
		if (!job->next)
			pool->last = job;
		pool->queued++;
		if (pool->running < width(pool))
			pthread_cond_signal(&pool->has_work);
	}
	pthread_mutex_unlock(&pool->lock);
	return taken;
}

bool tfs_pool_submit(struct tfs_pool *pool, struct tfs_job *job)
{
	return submit(pool, job, false);
}

bool tfs_pool_submit_first(struct tfs_pool *pool, struct tfs_job *job)
{
	return submit(pool, job, true);
}

static void use_room(struct tfs_pool *pool)
{
	if (pool->first && !pool->stopping) {
		start_workers(pool, pool->running + pool->queued);
		pthread_cond_broadcast(&pool->has_work);
	}
}

void tfs_pool_widen(struct tfs_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->wide_until_ns = tfs_now_ns() + WIDE_NS;
	use_room(pool);
	pthread_mutex_unlock(&pool->lock);
}

static uint64_t cpu_ns_of(pthread_t thread)
{
	struct timespec used = {0};
	clockid_t clock;

	if (pthread_getcpuclockid(thread, &clock) == 0)
		clock_gettime(clock, &used);
	return tfs_ns_of(used);
}

void tfs_pool_replace_stalled(struct tfs_pool *pool)
{
	uint64_t now_ns = tfs_now_ns();

	pthread_mutex_lock(&pool->lock);
	for (unsigned i = 0; !pool->stopping && i < pool->started; i++) {
		struct worker *worker = &pool->workers[i];
		uint64_t cpu_ns = worker->busy ? cpu_ns_of(worker->thread) : 0;

		set_stalled(worker, worker->was_busy &&
					    cpu_ns - worker->cpu_ns <
						    (now_ns - pool->looked_ns) / STALLED_CPU_SHARE);
		worker->was_busy = worker->busy;
		worker->cpu_ns = cpu_ns;
	}
	pool->looked_ns = now_ns;
	use_room(pool);
	pthread_mutex_unlock(&pool->lock);
}

bool tfs_pool_is_wide(struct tfs_pool *pool)
{
	return tfs_now_ns() < pool->wide_until_ns;
}

/* One tfs_pool_for_each(). A queued job can outlive the call, so the last user frees this. */
struct loop {
	tfs_item_fn *each;
	void *arg;
	struct tfs_ctx outcome; /* the caller's cancellation, and the first failure */
	pthread_mutex_t lock;
	pthread_cond_t finished;
	size_t next, count;
	size_t running;
	size_t users;
	struct loop_job {
		struct tfs_job job;
		struct loop *loop;
	} jobs[];
};

/* Called, and returns, with the lock held. */
static void run_items(struct loop *loop)
{
	struct tfs_ctx ctx = tfs_ctx_fork(&loop->outcome);

	while (loop->next < loop->count && !loop->outcome.error.code) {
		size_t index = loop->next++;
		int rc;

		loop->running++;
		pthread_mutex_unlock(&loop->lock);
		rc = loop->each(loop->arg, index, &ctx);
		if (!rc)
			rc = tfs_check_cancel(&ctx);
		pthread_mutex_lock(&loop->lock);
		loop->running--;
		if (rc && !loop->outcome.error.code)
			loop->outcome.error = ctx.error;
	}
	if (!loop->running)
		pthread_cond_signal(&loop->finished);
}

static void leave_loop(struct loop *loop)
{
	bool last = --loop->users == 0;

	pthread_mutex_unlock(&loop->lock);
	if (!last)
		return;
	pthread_cond_destroy(&loop->finished);
	pthread_mutex_destroy(&loop->lock);
	free(loop);
}

static void help_loop(struct tfs_job *job, struct tfs_ctx *ctx)
{
	struct loop *loop = TFS_CONTAINER(job, struct loop_job, job)->loop;

	(void)ctx;
	pthread_mutex_lock(&loop->lock);
	run_items(loop);
	leave_loop(loop);
}

int tfs_pool_for_each(struct tfs_pool *pool, size_t count, tfs_item_fn *each, void *arg,
		      struct tfs_ctx *ctx)
{
	size_t helpers = tfs_min(count - 1, most_workers(pool->threads));
	struct loop *loop;
	int rc;

	if (count <= 1)
		return count ? each(arg, 0, ctx) : 0;
	loop = calloc(1, sizeof(*loop) + helpers * sizeof(loop->jobs[0]));
	if (!loop)
		return tfs_no_memory(ctx);
	loop->each = each;
	loop->arg = arg;
	loop->outcome = tfs_ctx_fork(ctx);
	loop->count = count;
	loop->users = 1;
	pthread_mutex_init(&loop->lock, NULL);
	pthread_cond_init(&loop->finished, NULL);

	pthread_mutex_lock(&loop->lock);
	for (size_t i = 0; i < helpers; i++) {
		loop->jobs[i] = (struct loop_job){{.run = help_loop}, loop};
		loop->users += tfs_pool_submit(pool, &loop->jobs[i].job);
	}
	run_items(loop);
	while (loop->running)
		pthread_cond_wait(&loop->finished, &loop->lock);
	rc = loop->outcome.error.code ? tfs_fail_with(ctx, &loop->outcome.error) : 0;
	leave_loop(loop);
	return rc;
}

/* One tfs_pool_in_order(). */
struct order {
	tfs_item_fn *make, *emit;
	void *arg;
	size_t window;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t moved;
	size_t emitted;
	bool failed;
	bool *made; /* by slot; cleared by the thread that takes the item to emit it */
};

/* Whoever makes the item that is due emits it, and all behind it that are waiting. */
static int emit_due(struct order *order, struct tfs_ctx *ctx)
{
	int rc = 0;

	while (!rc && !order->failed && order->made[order->emitted % order->window]) {
		size_t index = order->emitted;

		order->made[index % order->window] = false;
		pthread_mutex_unlock(&order->lock);
		rc = order->emit(order->arg, index, ctx);
		pthread_mutex_lock(&order->lock);
		order->emitted += !rc;
		pthread_cond_broadcast(&order->moved);
	}
	return rc;
}

/* Indexes are begun in rising order, so the item that is due always has a thread. */
static int make_and_emit(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct order *order = arg;
	int rc = 0;

	pthread_mutex_lock(&order->lock);
	while (!order->failed && index - order->emitted >= order->window)
		pthread_cond_wait(&order->moved, &order->lock);
	if (!order->failed) {
		pthread_mutex_unlock(&order->lock);
		rc = order->make(order->arg, index, ctx);
		pthread_mutex_lock(&order->lock);
		order->made[index % order->window] = !rc;
	}
	if (!rc)
		rc = emit_due(order, ctx);
	if (rc) {
		order->failed = true;
		pthread_cond_broadcast(&order->moved);
	}
	pthread_mutex_unlock(&order->lock);
	return rc;
}

int tfs_pool_in_order(struct tfs_pool *pool, size_t count, size_t window, tfs_item_fn *make,
		      tfs_item_fn *emit, void *arg, struct tfs_ctx *ctx)
{
	struct order order = {.make = make, .emit = emit, .arg = arg, .window = window};
	int rc;

	order.made = calloc(window, sizeof(*order.made));
	if (!order.made)
		return tfs_no_memory(ctx);
	pthread_mutex_init(&order.lock, NULL);
	pthread_cond_init(&order.moved, NULL);
	rc = tfs_pool_for_each(pool, count, make_and_emit, &order, ctx);
	pthread_cond_destroy(&order.moved);
	pthread_mutex_destroy(&order.lock);
	free(order.made);
	return rc;
}
