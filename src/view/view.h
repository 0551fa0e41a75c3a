/*
 * The ways to look at a model. Each gives a source that must not outlive the model, and whose size
 * is exact from the start.
 */
#ifndef TFS_VIEW_VIEW_H
#define TFS_VIEW_VIEW_H

#include "model/model.h"

/* A directory with a file for each tensor that it can show. */
struct tfs_view {
	const char *name;
	const char *suffix;
	bool holds_values; /* so it cannot be opened if the tensor's bytes are missing */
	bool (*shows)(const struct tfs_tensor *tensor); /* NULL for every tensor */
	struct tfs_source *(*open)(const struct tfs_model *model, const struct tfs_tensor *tensor);
};

extern const struct tfs_view tfs_raw_view, tfs_meta_view, tfs_npy_view, tfs_f32_view;

#define TFS_VIEW_COUNT 4
extern const struct tfs_view *const tfs_views[TFS_VIEW_COUNT];

/* A set of views has a bit for each of tfs_views, and these. */
#define TFS_VIEW_EXPORT (1U << TFS_VIEW_COUNT)
#define TFS_VIEW_FILES (2U << TFS_VIEW_COUNT)
#define TFS_ALL_VIEWS (2 * TFS_VIEW_FILES - 1)

#define TFS_EXPORT_NAME "model.safetensors"

/* The bit of the view with this name, or 0. */
unsigned tfs_view_bit(struct tfs_text name);

static inline bool tfs_view_shows(const struct tfs_view *view, const struct tfs_tensor *tensor)
{
	return !view->shows || view->shows(tensor);
}

/* model.json, tensors.tsv, errors.txt, export/model.safetensors and a file of arrays/. */
int tfs_open_summary(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx);
int tfs_open_table(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx);
int tfs_open_errors(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx);
int tfs_open_export(struct tfs_model *model, struct tfs_source **source, struct tfs_ctx *ctx);
int tfs_open_array(const struct tfs_metadata *array, struct tfs_source **source,
		   struct tfs_ctx *ctx);

/* Warns if the export's header is larger than the safetensors library accepts. */
int tfs_export_check_size(struct tfs_model *model, struct tfs_ctx *ctx);

/* .tensorfs/stats.json */
int tfs_open_stats(struct tfs_runtime *runtime, struct tfs_source **source, struct tfs_ctx *ctx);

/* Pieces of those, which the commands print too. */
void tfs_write_meta(struct tfs_json_writer *out, const struct tfs_model *model,
		    const struct tfs_tensor *tensor);
void tfs_write_totals(struct tfs_json_writer *out, const struct tfs_model *model);
void tfs_write_warnings(struct tfs_json_writer *out, const struct tfs_model *model);
void tfs_buf_shape(struct tfs_buf *buf, const struct tfs_tensor *tensor);

struct tfs_totals {
	uint64_t parameters;
	uint64_t bytes;
};

/* A sum that would overflow stops at the largest number. */
struct tfs_totals tfs_model_totals(const struct tfs_model *model);

/* Makes a source of text that was just generated. */
int tfs_open_text(struct tfs_buf *text, struct tfs_source **source, struct tfs_ctx *ctx);

#endif
