/* Tells which files of a folder keep a scan waiting, so that another scan can go round them. */
#ifndef TFS_CATALOG_STALLS_H
#define TFS_CATALOG_STALLS_H

#include "base/clock.h"
#include "base/list.h"

/* A call that has taken this long has stalled. */
#define TFS_STALL_NS (2 * TFS_NS_PER_SECOND)

struct tfs_scan_request;

struct tfs_stalls {
	pthread_mutex_t lock;
	struct tfs_list calls; /* oldest first */
};

void tfs_stalls_init(struct tfs_stalls *stalls);

/* When a call that still goes on last came to count as stalled, or 0. */
uint64_t tfs_stalled_at(struct tfs_stalls *stalls);

/* A call that a scan makes on one file's storage. */
struct tfs_storage_call {
	struct tfs_list link;
	const char *name;
	uint64_t since_ns;
};

/* Fails with -ETIMEDOUT if the scan skips what has stalled, and this may. Otherwise end it. */
int tfs_storage_call_begin(const struct tfs_scan_request *request, struct tfs_storage_call *call,
			   const char *name, struct tfs_ctx *ctx);
void tfs_storage_call_end(struct tfs_stalls *stalls, struct tfs_storage_call *call);

#endif
