/* A thread that closes idle descriptors now and then, even while no request comes. */
#include "config.h"

#include "base/pool.h"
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

bool tfs_sweeper_start(struct tfs_server *server)
{
	sem_init(&server->stopping, 0, 0);
	return tfs_thread_start(&server->sweeper, sweep, server);
}

void tfs_sweeper_stop(struct tfs_server *server)
{
	sem_post(&server->stopping);
	pthread_join(server->sweeper, NULL);
	sem_destroy(&server->stopping);
}
