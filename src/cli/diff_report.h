/* What diff has found, as tables or as JSON. */
#ifndef TFS_CLI_DIFF_REPORT_H
#define TFS_CLI_DIFF_REPORT_H

#include "cli/cli.h"
#include "compare/compare.h"

/* May reorder the findings. */
int print_diff(struct tfs_comparison *comparison, const struct options *options,
	       struct tfs_ctx *ctx);

#endif
