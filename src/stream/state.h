/* Keeps the state of a restart point until a decoder or the index needs it. */
#ifndef TFS_STREAM_STATE_H
#define TFS_STREAM_STATE_H

#include "cache/runtime.h"
#include "stream/map.h"

/* Turns a new restart into a point whose holder the caller puts. False if there is no memory. */
bool tfs_point_make(struct tfs_runtime *runtime, struct tfs_restart *restart,
		    struct tfs_point *point);

/* The reverse. A state that is gone or altered is TFS_ECORRUPT. The caller frees the state. */
int tfs_point_load(const struct tfs_point *point, struct tfs_restart *restart, struct tfs_ctx *ctx);

#endif
