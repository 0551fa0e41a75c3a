/* What `show` prints of a model as a whole. Both add to `out`, and may flush it. */
#ifndef TFS_CLI_DESCRIBE_H
#define TFS_CLI_DESCRIBE_H

#include "view/overview.h"

int describe_model(struct tfs_buf *out, const struct tfs_overview *overview, struct tfs_ctx *ctx);

/* A string as itself, with its controls escaped only on a terminal; anything else as JSON. */
int print_value(struct tfs_buf *out, const struct tfs_metadata *entry, bool as_json,
		struct tfs_ctx *ctx);

#endif
