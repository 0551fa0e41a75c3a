/*
 * The kernel reports any signal to a waiting caller as an interrupt. Failing a read for a timer or
 * a child's exit would surprise most programs, and in a mapping it becomes SIGBUS. So a request is
 * given up only for the signals that mean "stop".
 */
#include "config.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "mount/internal.h"

#define BIT(signal) (UINT64_C(1) << ((signal)-1))
#define STOP_SIGNALS (BIT(SIGKILL) | BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGQUIT) | BIT(SIGHUP))

/* A caller whose signals we cannot see is believed. */
static bool is_told_to_stop(pid_t caller)
{
	uint64_t pending = 0;
	char line[256];
	FILE *status;

	snprintf(line, sizeof(line), "/proc/%d/status", (int)caller);
	status = fopen(line, "re");
	if (!status)
		return true;
	while (fgets(line, sizeof(line), status))
		if (tfs_text_starts(tfs_text_of(line), "SigPnd:") ||
		    tfs_text_starts(tfs_text_of(line), "ShdPnd:"))
			pending |= strtoull(strchr(line, ':') + 1, NULL, 16);
	fclose(status);
	return pending & STOP_SIGNALS;
}

static bool is_cancelled(void *request)
{
	const struct tfs_server *server = fuse_req_userdata(request);

	return fuse_session_exited(server->session) ||
	       (fuse_req_interrupted(request) && is_told_to_stop(fuse_req_ctx(request)->pid));
}

void tfs_request_ctx(fuse_req_t request, struct tfs_ctx *ctx)
{
	*ctx = (struct tfs_ctx){.cancelled = is_cancelled, .cancel_arg = request};
}
