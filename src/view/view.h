/*
 * What a model's directory holds. A view is one file there, or a directory with a file for each of
 * some items: tensors, the model's files, long arrays. Its sources must not outlive the model.
 */
#ifndef TFS_VIEW_VIEW_H
#define TFS_VIEW_VIEW_H

#include "model/statistics.h"

/* What the files of a view are made for. Views of the same items share one tree of names. */
enum tfs_items {
	TFS_ITEMS_NONE, /* the view is a single file, whose item is 0 */
	TFS_ITEMS_TENSORS,
	TFS_ITEMS_EXPORT,
	TFS_ITEMS_FILES,
	TFS_ITEMS_METADATA,
	TFS_ITEMS_KINDS,
};

#define TFS_EXPORT_NAME "model.safetensors"

/* The items of TFS_ITEMS_EXPORT. */
enum {
	TFS_EXPORT_TENSORS,
	TFS_EXPORT_CONFIG,
	TFS_EXPORT_ITEMS,
};

struct tfs_view {
	const char *name;
	enum tfs_items items;
	const char *suffix; /* after an item's name */
	bool optional;	    /* `views=` can leave it out */
	bool on_request;    /* it exists only if `views=` names it */
	bool holds_values;  /* so it cannot be opened if the tensor's bytes are missing */
	bool live;	    /* it changes by itself */
	bool slow_size;	    /* too slow for a listing; it is found on demand, and remembered */

	bool (*exists)(const struct tfs_model *model);		   /* NULL for always */
	bool (*shows)(const struct tfs_model *model, size_t item); /* NULL for every item */

	/* Optional: whether this one item's size is too slow for a listing. */
	bool (*size_reads_file)(const struct tfs_model *model, size_t item);

	/* Optional: the exact size, where that takes less than opening the file. */
	int (*size)(struct tfs_model *model, size_t item, uint64_t *size, struct tfs_ctx *ctx);
	int (*open)(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx);
};

extern const struct tfs_view tfs_summary_view, tfs_table_view, tfs_raw_view, tfs_meta_view,
	tfs_npy_view, tfs_f32_view, tfs_f16_view, tfs_bf16_view, tfs_png_view, tfs_stats_view,
	tfs_export_view, tfs_files_view, tfs_arrays_view, tfs_errors_view;

/* In the order of a listing; NULL ends it. A set of views has the bit of each one's position. */
#define TFS_MAX_VIEWS 15
#define TFS_ALL_VIEWS ((1U << TFS_MAX_VIEWS) - 1)
extern const struct tfs_view *const tfs_views[TFS_MAX_VIEWS + 1];

/* The set of those that are not on request. */
unsigned tfs_default_views(void);

/* The position of the view with this name, or -1. */
int tfs_view_find(struct tfs_text name);

/* Appends the names of the views that pass the test, as in "a, b and c". */
void tfs_buf_view_names(struct tfs_buf *buf, bool (*passes)(const struct tfs_view *view),
			const char *conjunction);

size_t tfs_item_count(const struct tfs_model *model, enum tfs_items items);

/* Sets *escape to whether the name comes from inside a file, and so is no file name yet. */
struct tfs_text tfs_item_name(const struct tfs_model *model, enum tfs_items items, size_t item,
			      bool *escape);

static inline bool tfs_view_exists(const struct tfs_view *view, const struct tfs_model *model)
{
	return !view->exists || view->exists(model);
}

static inline bool tfs_view_shows(const struct tfs_view *view, const struct tfs_model *model,
				  size_t item)
{
	return !view->shows || view->shows(model, item);
}

int tfs_view_size(const struct tfs_view *view, struct tfs_model *model, size_t item, uint64_t *size,
		  struct tfs_ctx *ctx);

/* Ends an `open` with a source that was just made, which is NULL if there was no memory. */
static inline int tfs_view_give(struct tfs_source *made, struct tfs_source **source,
				struct tfs_ctx *ctx)
{
	*source = made;
	return made ? 0 : tfs_no_memory(ctx);
}

/* A .npy file of a tensor that NumPy has the type of, whose bytes are `data`. */
struct tfs_source *tfs_npy_new(const struct tfs_tensor *tensor, struct tfs_source *data);

/* Pieces of the views, which the commands print too. */
int tfs_write_meta(struct tfs_json_writer *out, struct tfs_model *model,
		   const struct tfs_tensor *tensor, struct tfs_ctx *ctx);
int tfs_write_origin(struct tfs_json_writer *out, struct tfs_model *model,
		     const struct tfs_tensor *tensor, struct tfs_ctx *ctx);

/* The members of stats/, in two parts. The first takes NULL for a tensor that cannot be read. */
void tfs_write_figures(struct tfs_json_writer *out, const struct tfs_tensor *tensor,
		       const struct tfs_statistics *statistics);
void tfs_write_distribution(struct tfs_json_writer *out, const struct tfs_tensor *tensor,
			    const struct tfs_statistics *statistics);
void tfs_write_totals(struct tfs_json_writer *out, const struct tfs_model *model);
void tfs_write_warnings(struct tfs_json_writer *out, const struct tfs_model *model);
void tfs_buf_shape(struct tfs_buf *buf, const struct tfs_tensor *tensor);

/* The tensor that scales this one, going by its name; or NULL. */
const struct tfs_tensor *tfs_find_scale(const struct tfs_model *model,
					const struct tfs_tensor *tensor);

struct tfs_totals {
	uint64_t parameters;
	uint64_t bytes;
};

/* A sum that would overflow stops at the largest number. */
struct tfs_totals tfs_model_totals(const struct tfs_model *model);

#endif
