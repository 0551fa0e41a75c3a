#include "config.h"

#include "catalog/stalls.h"

#include "catalog/catalog.h"

void tfs_stalls_init(struct tfs_stalls *stalls)
{
	pthread_mutex_init(&stalls->lock, NULL);
	tfs_list_init(&stalls->calls);
}

/* With the lock held. When the latest call that has stalled on this name, or any, did so; or 0. */
static uint64_t stalled_at(const struct tfs_stalls *stalls, const char *name)
{
	uint64_t latest_ns = 0, now_ns = tfs_now_ns();

	tfs_list_for_each (link, &stalls->calls) {
		const struct tfs_storage_call *call =
			TFS_CONTAINER(link, struct tfs_storage_call, link);

		if (call->since_ns + TFS_STALL_NS > now_ns)
			break;
		if (!name || strcmp(name, call->name) == 0)
			latest_ns = call->since_ns + TFS_STALL_NS;
	}
	return latest_ns;
}

uint64_t tfs_stalled_at(struct tfs_stalls *stalls)
{
	uint64_t at_ns;

	pthread_mutex_lock(&stalls->lock);
	at_ns = stalled_at(stalls, NULL);
	pthread_mutex_unlock(&stalls->lock);
	return at_ns;
}

int tfs_storage_call_begin(const struct tfs_scan_request *request, struct tfs_storage_call *call,
			   const char *name, struct tfs_ctx *ctx)
{
	struct tfs_stalls *stalls = request->stalls;
	char target[PATH_MAX];
	bool skipped = false;

	/* Links tend to lead to the same storage, and each that is tried would hold a thread. */
	if (request->skips_stalled && tfs_stalled_at(stalls))
		skipped = strchr(name, '/') ||
			  tfs_disk_read_link(request->disk, request->directory, name, target);
	pthread_mutex_lock(&stalls->lock);
	skipped |= request->skips_stalled && stalled_at(stalls, name);
	*call = (struct tfs_storage_call){.name = name, .since_ns = tfs_now_ns()};
	if (!skipped)
		tfs_list_append(&stalls->calls, &call->link);
	pthread_mutex_unlock(&stalls->lock);
	return skipped ? tfs_fail(ctx, ETIMEDOUT, "its storage does not answer") : 0;
}

void tfs_storage_call_end(struct tfs_stalls *stalls, struct tfs_storage_call *call)
{
	pthread_mutex_lock(&stalls->lock);
	tfs_list_remove(&call->link);
	pthread_mutex_unlock(&stalls->lock);
}
