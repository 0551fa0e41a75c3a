/* The lines that end a listing on a terminal. */
#ifndef TFS_CLI_TOTALS_H
#define TFS_CLI_TOTALS_H

#include "model/model.h"

/* All zeros is empty. Sums are doubles, which a file cannot make overflow. */
struct totals {
	uint64_t models, tensors;
	double parameters, bytes;
	double stored_bytes;
	bool stored_unknown;
	double bytes_of[TFS_FOREIGN + 1]; /* each dtype */
};

void totals_add_model(struct totals *totals, const struct tfs_model *model);
void totals_add_tensor(struct totals *totals, const struct tfs_tensor *tensor);

/* Appends lines no wider than `width`. */
void totals_write(const struct totals *totals, bool with_models, unsigned width,
		  struct tfs_buf *out);

struct count_text {
	char text[16];
};

/* "768", "134.5M". Use as `count_text(n).text` within one expression. */
struct count_text count_text(double count);

#endif
