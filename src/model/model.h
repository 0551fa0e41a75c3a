/*
 * A model: its files, tensors and metadata. One thread builds it with the functions here. After
 * that it does not change, except for its faults and what is computed from it, and any thread may
 * read it.
 */
#ifndef TFS_MODEL_MODEL_H
#define TFS_MODEL_MODEL_H

#include <pthread.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/json_writer.h"
#include "cache/runtime.h"
#include "source/readahead.h"
#include "source/store.h"
#include "tensor/dtype.h"

/* A metadata array with more items than this is shown as a file of its own. */
#define TFS_LONG_ARRAY_ITEMS 1024

#define TFS_CONFIG_NAME "config.json"

struct tfs_tensor {
	struct tfs_text name; /* the true name */
	const struct tfs_dtype *dtype;
	const uint64_t *shape; /* in elements, outermost first */
	uint64_t nbytes;
	/*
	 * With no `source`, the bytes lie at `offset` in the file. Otherwise `source` is the whole
	 * tensor, little-endian and row-major, and `offset` only gives its place in storage order.
	 */
	uint64_t offset;
	struct tfs_source *source;
	/* If set, one of the model's checks, which must pass before any of its bytes is served. */
	struct tfs_source *guard;
	const char *attributes;	  /* a JSON object, or NULL */
	const char *quantization; /* the same, for a tensor that is decoded from several others */
	uint32_t file;		  /* its position in the model's files */
	uint8_t rank;
	bool layout_in_doubt;  /* served as stored, and never converted */
	bool lost;	       /* each read fails, and a fault says why */
	bool deferred;	       /* `offset` leaves out a header that is yet to be read */
	bool has_range_source; /* its source is one range of the file, which it verifies */
};

struct tfs_model_file {
	const char *name;	   /* as in the source directory */
	const char *shown_name;	   /* under files/ */
	const char *compression;   /* or NULL */
	struct tfs_source *source; /* decompressed; NULL if the file is only named */
	const char *path;	   /* from the root of the disk; NULL if it is in no one place */
};

struct tfs_metadata {
	struct tfs_text key;
	struct tfs_json value;
	uint64_t long_count; /* the number of items of a long array; otherwise 0 */
	/*
	 * Optional: reads from the file on demand, in place of `value`. It writes the items of a
	 * long array; for any other entry it writes the whole member, key and value, or nothing.
	 */
	int (*write)(const void *arg, struct tfs_json_writer *out, struct tfs_ctx *ctx);
	const void *arg; /* in the model's arena */
};

/* A further member of model.json. */
struct tfs_summary_field {
	const char *key; /* static */
	struct tfs_json value;
};

/* Where one of the pieces starts from which a tensor is joined. */
struct tfs_piece {
	uint64_t offset;
	const struct tfs_dtype *dtype;
	uint32_t file;
};

struct tfs_check {
	struct tfs_source *source;
	uint32_t file;
};

/* A file that the model was read from, or looked for. */
struct tfs_watch {
	const char *name;
	uint64_t stamp;
};

/* What a file says about the set that it belongs to. */
struct tfs_shard_claim {
	bool made;	  /* its format records this */
	uint64_t number;  /* from 0 */
	uint64_t count;	  /* 1 for a file that is whole */
	uint64_t tensors; /* in the whole set, or TFS_UNKNOWN */
};

struct tfs_fault {
	struct tfs_fault *_Atomic next;
	struct tfs_error error;
};

struct tfs_model {
	struct tfs_runtime *runtime;
	const char *format;
	struct tfs_arena arena;
	TFS_ARRAY(struct tfs_model_file) files;
	TFS_ARRAY(struct tfs_tensor) tensors;
	TFS_ARRAY(struct tfs_piece) pieces;
	TFS_ARRAY(struct tfs_metadata) metadata;
	TFS_ARRAY(struct tfs_summary_field) summary_fields;
	TFS_ARRAY(const char *) warnings;
	TFS_ARRAY(struct tfs_check) checks;
	TFS_ARRAY(struct tfs_watch) watches;
	struct tfs_hash_table tensor_names;
	struct tfs_hash_table metadata_keys;
	size_t long_array_count;
	uint64_t skipped_count; /* tensors that the files hold and that are not shown */
	struct tfs_store
		*store; /* its folder, or the directory that it is; holds the watched files */
	bool live;	/* a tensor's bytes can change while the model stays the same */
	bool opened_with_faults;
	bool is_directory;
	bool is_beside;		      /* it is shown beside its files, which stay ordinary files */
	struct tfs_chain *chain;      /* its tensors, in storage order */
	struct tfs_shard_claim shard; /* set by the reader of one file */
	uint64_t files_version; /* a hash of the times and sizes that its files were opened with */
	uint64_t stored_bytes;	/* on the disk; 0 if that is not known */
	struct tfs_source *config;	      /* the export's config.json, or NULL */
	const struct tfs_error *config_error; /* why one that exists cannot be opened */

	struct tfs_cache_owner computed; /* pictures and statistics of its tensors */

	/* For a derived model: */
	const struct tfs_model *parent; /* borrowed */
	uint64_t layer_count;		/* the parent's quantised layers */
	uint64_t refused_count;		/* those of them that are left out */

	/*
	 * Only while a file is read: appends the file of this name, relative to `store`, to
	 * `files`, and watches it. A compressed copy stands in for it. -ENOENT if there
	 * is none.
	 */
	int (*add_neighbour)(struct tfs_model *model, const char *name, struct tfs_ctx *ctx);

	pthread_mutex_t fault_lock; /* for adding one; the list only grows, so readers need none */
	struct tfs_fault *_Atomic first_fault;
	atomic_uint fault_count;
	atomic_bool has_damage;
	atomic_bool has_passing_fault; /* one that is not the data's, so reading again may help */
	void (*log)(struct tfs_text line); /* hears each fault once; may be NULL */
};

struct tfs_model *tfs_model_new(struct tfs_runtime *runtime);
void tfs_model_free(struct tfs_model *model);

/* Roughly, the memory that it holds outside the cache. */
uint64_t tfs_model_bytes(const struct tfs_model *model);

/*
 * A model with the parent's files, metadata, warnings and first faults, and no tensors yet. It
 * must not outlive the parent. `store` is the parent's folder.
 */
int tfs_model_derive(struct tfs_model *parent, struct tfs_store *store, bool keeps_quantization,
		     struct tfs_model **model, struct tfs_ctx *ctx);

/* Copies the names, and takes its own reference to the source. */
int tfs_model_add_file(struct tfs_model *model, const struct tfs_model_file *file,
		       struct tfs_ctx *ctx);

/*
 * Copies the name, shape and attributes, and takes its own reference to the source. A name that is
 * there already is replaced, with a warning. Readers add tensors in any order. `quantization` is
 * borrowed.
 */
int tfs_model_add_tensor(struct tfs_model *model, const struct tfs_tensor *tensor,
			 struct tfs_ctx *ctx);

/* Adds a tensor whose bytes are not to be had. The error is a fault, and what each read gives. */
int tfs_model_add_lost(struct tfs_model *model, struct tfs_tensor tensor,
		       const struct tfs_error *error, struct tfs_ctx *ctx);

/* Copies the name. A tensor that was added already is found by it only after a merge. */
int tfs_model_rename(struct tfs_model *part, struct tfs_tensor *tensor, struct tfs_text name,
		     struct tfs_ctx *ctx);

/* For a reader that finds its table untrustworthy. */
void tfs_model_clear_tensors(struct tfs_model *model);

/* The address is valid until the next tensor is added. */
const struct tfs_tensor *tfs_model_find(const struct tfs_model *model, struct tfs_text name);

/* A type that is served raw under this name. */
const struct tfs_dtype *tfs_model_foreign_dtype(struct tfs_model *model, struct tfs_text name);

/* Gives such a type to a tensor that is yet to be added, with a warning. */
int tfs_model_serve_raw(struct tfs_model *model, struct tfs_tensor *tensor, struct tfs_text dtype,
			struct tfs_ctx *ctx);

/* These copy what they are given. The first value of a key wins. `except` may be NULL. */
int tfs_model_add_metadata(struct tfs_model *model, struct tfs_text key, struct tfs_json value,
			   struct tfs_ctx *ctx);
int tfs_model_add_members(struct tfs_model *model, struct tfs_json object, const char *except,
			  struct tfs_ctx *ctx);
int tfs_model_add_long_array(struct tfs_model *model, const struct tfs_metadata *array,
			     struct tfs_ctx *ctx);
int tfs_model_add_summary_field(struct tfs_model *model, const char *key, struct tfs_json value,
				struct tfs_ctx *ctx);
const struct tfs_metadata *tfs_model_find_metadata(const struct tfs_model *model,
						   struct tfs_text key);

/* The whole value, which may lie in `room`. It is absent if the file's copy is damaged. */
int tfs_metadata_load(const struct tfs_metadata *entry, struct tfs_buf *room,
		      struct tfs_json *value, struct tfs_ctx *ctx);

/* Notes a harmless oddity. Past a thousand, the rest are left out. */
int tfs_model_warn(struct tfs_model *model, struct tfs_ctx *ctx, const char *format, ...)
	TFS_PRINTF(3, 4);

/* A warning that also counts one tensor as left out. */
#define tfs_model_skip(model, ctx, ...) \
	((model)->skipped_count++, tfs_model_warn(model, ctx, __VA_ARGS__))

/* Warns if the model's only file is known to go on after `end`. */
int tfs_model_warn_of_trailing(struct tfs_model *model, uint64_t end, struct tfs_ctx *ctx);

/*
 * Once all tensors are added: if the model's only file goes on after `end`, that is a fault and
 * none is served. Where the size is not known yet, the first read of a tensor finds it.
 */
int tfs_model_expect_end(struct tfs_model *model, uint64_t end, struct tfs_ctx *ctx);

/* Takes over `inner`, and makes its reads wait for the guard. Either may be NULL. */
struct tfs_source *tfs_guarded_new(struct tfs_source *inner, struct tfs_source *guard);

/* Takes over a source whose `verify` vouches for the last file. NULL is a lack of memory. */
int tfs_model_add_check(struct tfs_model *model, struct tfs_source *source, struct tfs_ctx *ctx);

/* The model is read again once this name of its store no longer has this stamp. */
int tfs_model_watch(struct tfs_model *model, const char *name, uint64_t stamp, struct tfs_ctx *ctx);

/*
 * Adds a fault, unless it is there. An error that names no file is put down to the model's first.
 * Thread-safe.
 */
void tfs_model_fault(struct tfs_model *model, const struct tfs_error *error);

/* Appends a printable line for each, as in errors.txt. */
void tfs_model_copy_faults(struct tfs_model *model, struct tfs_buf *out);

/* Turns a failure into a fault and returns 0, unless it is cancellation or a lack of memory. */
int tfs_model_absorb(struct tfs_model *model, int rc, struct tfs_ctx *ctx);

/* Verifies the checksums of its files and its checks. A mismatch becomes a fault. */
int tfs_model_verify(struct tfs_model *model, struct tfs_ctx *ctx);

/* Whether all its faults are things that we cannot read, with nothing known to be damaged. */
bool tfs_model_is_only_unsupported(const struct tfs_model *model);

/* Whether one of its files or checks awaits a pass. Such a model is never called "ok". */
bool tfs_model_is_unchecked(const struct tfs_model *model);

/* For tfs_model_merge() and tfs_model_derive(). */
void tfs_model_adopt_faults(struct tfs_model *model, struct tfs_model *part);

/* Sorts the tensors by file, offset and name. */
int tfs_model_sort(struct tfs_model *model, struct tfs_ctx *ctx);

/* Sets *chosen to whether an index puts the tensor of this name in this file. */
typedef int tfs_choose_fn(void *arg, struct tfs_text name, const struct tfs_model_file *file,
			  bool *chosen, struct tfs_ctx *ctx);

/*
 * Moves what `part` holds to the end of `model`, and frees `part`, even on failure. Copies of a
 * name among which nothing chooses are served only once they have been found to be the same.
 */
int tfs_model_merge(struct tfs_model *model, struct tfs_model *part, tfs_choose_fn *choose,
		    void *arg, struct tfs_ctx *ctx);

/* After the last merge: a fault for each name whose copies differ in dtype or shape. */
void tfs_model_report_copies(struct tfs_model *model);

/* For tfs_model_merge(). */
int tfs_model_expect_same(struct tfs_model *model, struct tfs_tensor *shown,
			  const struct tfs_tensor *copy, struct tfs_ctx *ctx);
void tfs_tensor_forget_copies(const struct tfs_tensor *tensor);

/* The tensor's raw bytes. The source must not outlive the model. */
struct tfs_source *tfs_tensor_open(const struct tfs_model *model, const struct tfs_tensor *tensor);

/* The same for its values as float32, if tfs_tensor_has_f32(). */
struct tfs_source *tfs_tensor_open_f32(const struct tfs_model *model,
				       const struct tfs_tensor *tensor);

/* Starts read-ahead of a source. If that is a view of `tensor`, it goes on into the next one. */
void tfs_model_read_ahead(struct tfs_readahead *ahead, const struct tfs_model *model,
			  const struct tfs_tensor *tensor, struct tfs_source *source);

/* Its `offset`, with any deferred header counted in, which may take reading the file. */
int tfs_tensor_find_offset(const struct tfs_tensor *tensor, uint64_t *offset, struct tfs_ctx *ctx);

/* Gives a copy of a tensor other bytes. It borrows the source. */
static inline void tfs_tensor_replace_source(struct tfs_tensor *tensor, struct tfs_source *source)
{
	tensor->source = source;
	tensor->deferred = tensor->has_range_source = false;
}

/* Whether its raw bytes are one range of its file. */
static inline bool tfs_tensor_is_range(const struct tfs_tensor *tensor)
{
	return !tensor->source || tensor->has_range_source;
}

/* False if the tensor is lost, or is known to lie past the end of its file. */
bool tfs_tensor_is_present(const struct tfs_model *model, const struct tfs_tensor *tensor);
uint64_t tfs_tensor_elements(const struct tfs_tensor *tensor);
bool tfs_tensor_has_f32(const struct tfs_tensor *tensor);

#endif
