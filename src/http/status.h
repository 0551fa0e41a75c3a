/* What a status and the headers beside it mean. */
#ifndef TFS_HTTP_STATUS_H
#define TFS_HTTP_STATUS_H

#include "http/client.h"

#define TFS_EOVERLOADED EBUSY /* a status that is worth a retry */

/* Fails with the cause and cure of a status that was not wanted. */
int tfs_fail_status(const struct tfs_answer *answer, struct tfs_ctx *ctx);

/* How long the server asks us to wait, or 0. */
uint64_t tfs_asked_wait_seconds(const struct tfs_response *response);

#endif
