/*
 * A thread that watches the requests that take long, and does the mount's periodic work.
 *
 * The kernel's interrupts are both too many and too few. It reports any signal to a waiting caller,
 * but failing a read for a timer or a child's exit would surprise most programs, and in a mapping
 * it becomes SIGBUS. And it reports none for read-ahead or O_DIRECT, whose callers wait all the
 * same. So the watchdog looks at each caller's signals. It also gives the answer, since the
 * request's own thread may be held by stalled storage.
 */
#include "config.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "mount/internal.h"

#define LOOK_EVERY_NS (100 * TFS_NS_PER_MS)
#define STALLED_NS TFS_NS_PER_SECOND
#define SWEEP_EVERY_NS (3 * TFS_NS_PER_SECOND)
#define BIT(signal) (UINT64_C(1) << ((signal)-1))
#define STOP_SIGNALS (BIT(SIGKILL) | BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGQUIT) | BIT(SIGHUP))

static uint64_t signals_in(const char *line, const char *field)
{
	return tfs_text_starts(tfs_text_of(line), field) ? strtoull(line + strlen(field), NULL, 16)
							 : 0;
}

static bool gives_up(pid_t caller)
{
	uint64_t pending = 0, blocked = 0;
	char line[256];
	FILE *status;

	snprintf(line, sizeof(line), "/proc/%d/status", (int)caller);
	status = fopen(line, "re");
	/* It has gone, or is in another container, where a timer cannot be told from Ctrl-C. */
	if (!status)
		return caller > 0 && kill(caller, 0) != 0 && errno == ESRCH;
	while (fgets(line, sizeof(line), status)) {
		pending |= signals_in(line, "SigPnd:") | signals_in(line, "ShdPnd:");
		blocked |= signals_in(line, "SigBlk:");
	}
	fclose(status);
	return pending & ~blocked & STOP_SIGNALS;
}

static bool is_cancelled(void *arg)
{
	const struct tfs_request *request = arg;

	return request->given_up || fuse_session_exited(request->server->session);
}

struct tfs_ctx *tfs_request_begin(struct tfs_request *request, fuse_req_t fuse)
{
	struct tfs_server *server = fuse_req_userdata(fuse);

	*request = (struct tfs_request){
		.ctx = {.cancelled = is_cancelled, .cancel_arg = request},
		.server = server,
		.fuse = fuse,
		.caller = fuse_req_ctx(fuse)->pid,
		.next_look_ns = tfs_now_ns() + LOOK_EVERY_NS,
	};
	pthread_mutex_lock(&server->lock);
	tfs_list_append(&server->requests, &request->link);
	if (server->watchdog_rests)
		pthread_cond_signal(&server->wake_watchdog);
	server->watchdog_rests = false;
	pthread_mutex_unlock(&server->lock);
	return &request->ctx;
}

bool tfs_request_end(struct tfs_request *request)
{
	pthread_mutex_lock(&request->server->lock);
	tfs_list_remove(&request->link);
	pthread_mutex_unlock(&request->server->lock);
	return !request->given_up;
}

/* With the lock held, which it releases meanwhile. False if no request is due. */
static bool look_at_one(struct tfs_server *server, uint64_t now_ns)
{
	struct tfs_request *first = TFS_CONTAINER(server->requests.next, struct tfs_request, link);
	bool giving_up;
	pid_t caller;

	if (tfs_list_empty(&server->requests) || first->next_look_ns > now_ns)
		return false;
	caller = first->caller;
	pthread_mutex_unlock(&server->lock);
	giving_up = gives_up(caller);
	pthread_mutex_lock(&server->lock);
	for (struct tfs_list *link = server->requests.next, *next; link != &server->requests;
	     link = next) {
		struct tfs_request *request = TFS_CONTAINER(link, struct tfs_request, link);

		next = link->next;
		if (request->next_look_ns > now_ns)
			break;
		if (request->caller != caller)
			continue;
		tfs_list_remove(link);
		request->next_look_ns = tfs_now_ns() + LOOK_EVERY_NS;
		request->given_up = giving_up;
		if (giving_up)
			fuse_reply_err(request->fuse, EINTR);
		else
			tfs_list_append(&server->requests, link);
	}
	return true;
}

/* A pass that has outlasted a sweep gets a line at each. Returns whether one is running. */
static bool log_verifying(const struct tfs_runtime *runtime, bool was_running)
{
	uint64_t done = runtime->verified_bytes, all = runtime->verifying_bytes;
	char line[128];

	if (done >= all)
		return false;
	snprintf(line, sizeof(line), "verifying checksums: %s of %s\n", tfs_size_text(done).text,
		 tfs_size_text(all).text);
	if (was_running)
		tfs_mount_log(tfs_text_of(line));
	return true;
}

static void *watch(void *arg)
{
	struct tfs_server *server = arg;
	uint64_t stalled_ns = 0, sweep_ns = tfs_now_ns() + SWEEP_EVERY_NS;
	bool verifying = false;

	pthread_mutex_lock(&server->lock);
	while (!server->stopping) {
		uint64_t now_ns = tfs_now_ns();

		while (look_at_one(server, now_ns))
			;
		pthread_mutex_unlock(&server->lock);
		if (now_ns >= stalled_ns) {
			stalled_ns = now_ns + STALLED_NS;
			tfs_pool_replace_stalled(tfs_tree_runtime(server->tree)->pool);
		}
		if (now_ns >= sweep_ns) {
			sweep_ns = now_ns + SWEEP_EVERY_NS;
			tfs_tree_sweep(server->tree);
			verifying = log_verifying(tfs_tree_runtime(server->tree), verifying);
		}
		tfs_sleep_ns(LOOK_EVERY_NS / 2);
		pthread_mutex_lock(&server->lock);
		server->watchdog_rests = tfs_list_empty(&server->requests);
		if (server->watchdog_rests && !server->stopping)
			tfs_wait_for(&server->wake_watchdog, &server->lock, STALLED_NS);
	}
	pthread_mutex_unlock(&server->lock);
	return NULL;
}

int tfs_watchdog_start(struct tfs_server *server, struct tfs_ctx *ctx)
{
	return tfs_thread_start(&server->watchdog, watch, server) ? 0 : tfs_no_memory(ctx);
}

void tfs_watchdog_stop(struct tfs_server *server)
{
	pthread_mutex_lock(&server->lock);
	server->stopping = true;
	pthread_cond_signal(&server->wake_watchdog);
	pthread_mutex_unlock(&server->lock);
	pthread_join(server->watchdog, NULL);
}
