/* What diff has found, as a table or as JSON. */
#ifndef TFS_CLI_DIFF_REPORT_H
#define TFS_CLI_DIFF_REPORT_H

#include "cli/pairing.h"
#include "model/difference.h"

enum change {
	SAME,
	REMOVED,
	ADDED,
	SHAPE,
	DTYPE,
	VALUES
};

struct finding {
	const struct tfs_tensor *a, *b; /* one may be NULL */
	enum change change;
	struct tfs_difference difference;
	size_t position, kind; /* for print_diff() */
};

struct diff_report {
	TFS_ARRAY(struct finding) findings; /* those that are SAME only with a pairing */
	size_t same, different;
	const struct pairing *pairing; /* NULL without --match */
	uint64_t top;		       /* if not 0, only this many of the worst get a row */
	bool as_json;
};

/* May reorder the findings. */
int print_diff(struct diff_report *report, struct tfs_ctx *ctx);

#endif
