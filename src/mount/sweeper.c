/* A thread that closes idle descriptors now and then, even while no request comes. */
#include "config.h"

#include <signal.h>

#include "mount/internal.h"

#define SWEEP_SECONDS 5

static void *sweep(void *arg)
{
	struct tfs_server *server = arg;
	struct timespec due;

	for (;;) {
		clock_gettime(CLOCK_REALTIME, &due);
		due.tv_sec += SWEEP_SECONDS;
		if (sem_timedwait(&server->stopping, &due) == 0)
			return NULL;
		tfs_disk_close_idle(tfs_tree_disk(server->tree));
	}
}

/* The thread blocks all signals, which must reach libfuse's loop. */
bool tfs_sweeper_start(struct tfs_server *server)
{
	sigset_t all, before;
	bool started;

	sem_init(&server->stopping, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	started = pthread_create(&server->sweeper, NULL, sweep, server) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return started;
}

void tfs_sweeper_stop(struct tfs_server *server)
{
	sem_post(&server->stopping);
	pthread_join(server->sweeper, NULL);
	sem_destroy(&server->stopping);
}
