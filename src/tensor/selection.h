/* Part of a row-major tensor, chosen as NumPy's basic indexing does. */
#ifndef TFS_TENSOR_SELECTION_H
#define TFS_TENSOR_SELECTION_H

#include "base/limits.h"
#include "source/source.h"

struct tfs_selection {
	size_t rank; /* of the whole */
	struct tfs_axis_range {
		uint64_t length; /* of the whole */
		uint64_t start, count;
		int64_t step;
		bool dropped; /* by a single index */
	} axes[TFS_MAX_RANK];
};

/* Takes text such as "1000:1004,:8" or "[..., -1]". -EINVAL if NumPy would refuse it. */
int tfs_selection_parse(const char *text, const uint64_t *shape, size_t rank,
			struct tfs_selection *selection, struct tfs_ctx *ctx);

/* Returns the part's rank. */
size_t tfs_selection_shape(const struct tfs_selection *selection, uint64_t *shape);

/* Where the part's element of this number lies in the whole. */
void tfs_selection_place(const struct tfs_selection *selection, uint64_t element, uint64_t *place);

/* The part, row-major. It reads little else of `whole`. An element has at most 16 bytes. */
struct tfs_source *tfs_selected_new(struct tfs_source *whole, size_t element_bytes,
				    const struct tfs_selection *selection);

#endif
