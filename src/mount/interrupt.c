/*
 * The kernel's interrupts are both too many and too few. It reports any signal to a waiting caller,
 * but failing a read for a timer or a child's exit would surprise most programs, and in a mapping
 * it becomes SIGBUS. And it reports none for read-ahead or O_DIRECT, whose callers wait all the
 * same. So a request that takes long looks at its caller's signals for itself.
 */
#include "config.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "mount/internal.h"

#define LOOK_EVERY_NS (100 * TFS_NS_PER_MS)
#define BIT(signal) (UINT64_C(1) << ((signal)-1))
#define STOP_SIGNALS (BIT(SIGKILL) | BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGQUIT) | BIT(SIGHUP))

static uint64_t signals_in(const char *line, const char *field)
{
	return tfs_text_starts(tfs_text_of(line), field) ? strtoull(line + strlen(field), NULL, 16)
							 : 0;
}

static bool caller_gives_up(fuse_req_t request)
{
	pid_t caller = fuse_req_ctx(request)->pid;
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
	struct tfs_request *request = arg;
	const struct tfs_server *server = fuse_req_userdata(request->fuse);
	uint64_t now_ns = tfs_now_ns();

	if (now_ns >= request->next_look_ns && !request->given_up) {
		request->next_look_ns = now_ns + LOOK_EVERY_NS;
		request->given_up = caller_gives_up(request->fuse);
	}
	return request->given_up || fuse_session_exited(server->session);
}

struct tfs_ctx *tfs_request_begin(struct tfs_request *request, fuse_req_t fuse)
{
	*request = (struct tfs_request){
		.ctx = {.cancelled = is_cancelled, .cancel_arg = request},
		.fuse = fuse,
		.next_look_ns = tfs_now_ns() + LOOK_EVERY_NS,
	};
	return &request->ctx;
}
