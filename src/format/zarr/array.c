/*
 * Finds and decodes an array's chunks. A file is named by its place in the grid, as "1.0.2" or
 * "c/1/0/2", and is absent if it would hold only the fill value. It is one chunk, or a shard:
 * smaller blocks in any order, with an index before or after them. The index has an offset and a
 * length, each a u64, for every block in row-major order; both are 2^64 - 1 for an absent one.
 *
 * A cache key includes the file's stamp, so a rewritten file is decoded again.
 */
#include "config.h"

#include "format/zarr/array.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "stream/stream.h"
#include "tensor/gather.h"
#include "tensor/grid.h"
#include "zip/zip.h"

#define ABSENT_ENTRY UINT64_MAX
#define MAX_ATTEMPTS 5 /* to read a file that keeps changing */

/* What the cache holds for one level of the layout. */
struct level_cache {
	struct tfs_cache_owner blocks; /* chunks, or shards that are read whole */
	struct tfs_cache_owner indexes;
	bool costly;
	atomic_bool read_whole; /* its shards cannot be read in part */
};

struct array {
	struct tfs_runtime *runtime;
	struct tfs_store *store;
	struct tfs_zarr_layout *layout;
	const uint64_t *chunk_shape;
	char *metadata_path;
	size_t folder_len; /* of the folder in `metadata_path`, with its slash */
	uint64_t stamp;
	_Atomic uint64_t resized_stamp; /* of later metadata with the same tfs_zarr_encoding() */
	size_t level_count;
	struct level_cache caches[];
};

/* The search for one chunk through a file's shards. */
struct descent {
	struct array *array;
	bool opens_at_once;	       /* otherwise the file is opened only on a cache miss */
	uint64_t corner[TFS_MAX_RANK]; /* the chunk's first element */
	struct tfs_buf path;
	uint64_t stamp;
	/* The block that has been reached: a range of `shard` if there is one, else of `file`. */
	const struct tfs_zarr_level *level;
	struct level_cache *cache;
	struct tfs_source *file;
	struct tfs_chunk *shard;
	uint64_t offset, len; /* TFS_UNKNOWN for all of the file */
};

static void find_corner(const struct array *array, uint64_t index, uint64_t *corner)
{
	for (size_t i = array->layout->rank; i--;) {
		uint64_t chunks = tfs_div_up(array->layout->shape[i], array->chunk_shape[i]);

		corner[i] = index % chunks * array->chunk_shape[i];
		index /= chunks;
	}
}

static int name_file(struct descent *descent, char separator, struct tfs_ctx *ctx)
{
	const struct array *array = descent->array;
	const struct tfs_zarr_layout *layout = array->layout;
	struct tfs_buf *path = &descent->path;

	tfs_buf_truncate(path, 0);
	tfs_buf_add(path, array->metadata_path, array->folder_len);
	if (layout->keys_start_with_c)
		tfs_buf_putc(path, 'c');
	else if (!layout->rank)
		tfs_buf_putc(path, '0');
	for (size_t i = 0; i < layout->rank; i++) {
		if (i || layout->keys_start_with_c)
			tfs_buf_putc(path, separator);
		tfs_buf_decimal(path, descent->corner[i] / layout->file->shape[i]);
	}
	return tfs_buf_check(path, ctx);
}

/*
 * A file that someone has compressed must not pass for an absent one. A folder unpacks the
 * compressions that we read, but a zip archive does not.
 */
static int check_absence(struct descent *descent, struct tfs_ctx *ctx)
{
	static const char *const unread[] = {".bz2", ".lz4"};
	struct tfs_store *store = descent->array->store;
	size_t len = descent->path.len;
	uint64_t stamp = TFS_ABSENT;
	int rc = 0;

	for (size_t i = 0; !rc && stamp == TFS_ABSENT; i++) {
		if (i >= TFS_COUNT(unread) &&
		    (store->live || !tfs_compressions[i - TFS_COUNT(unread)]))
			return 0;
		tfs_buf_puts(&descent->path,
			     i < TFS_COUNT(unread)
				     ? unread[i]
				     : tfs_compressions[i - TFS_COUNT(unread)]->suffix);
		rc = descent->path.failed ? tfs_no_memory(ctx)
					  : tfs_store_stamp(store, descent->path.data, &stamp, ctx);
		tfs_buf_truncate(&descent->path, len);
	}
	return rc ? rc
		  : tfs_cure(ctx,
			     tfs_fail(ctx, TFS_EUNSUPPORTED,
				      "it is there only compressed, under a longer name"),
			     "decompress it");
}

static int stamp_file(struct descent *descent, char separator, uint64_t *stamp, struct tfs_ctx *ctx)
{
	struct tfs_store *store = descent->array->store;
	int rc = name_file(descent, separator, ctx);

	if (rc)
		return rc;
	rc = descent->opens_at_once
		     ? tfs_store_open(store, descent->path.data, &descent->file, stamp, ctx)
		     : tfs_store_stamp(store, descent->path.data, stamp, ctx);
	return rc == -ENOENT || (!rc && *stamp == TFS_ABSENT) ? check_absence(descent, ctx) : rc;
}

/* Sets `descent->path`. Before 2.8, zarr-python nested chunks without recording that it did. */
static int find_file(struct descent *descent, uint64_t *stamp, struct tfs_ctx *ctx)
{
	const struct tfs_zarr_layout *layout = descent->array->layout;
	int rc = stamp_file(descent, layout->separator, stamp, ctx);

	if (!rc && *stamp == TFS_ABSENT && layout->may_be_nested)
		rc = stamp_file(descent, '/', stamp, ctx);
	return rc;
}

static struct tfs_chunk_key key_of(const struct descent *descent, struct tfs_cache_owner *owner)
{
	const struct tfs_zarr_layout *layout = descent->array->layout;
	const uint64_t *shape = descent->level->shape;
	uint64_t index = 0;

	for (size_t i = 0; i < layout->rank; i++)
		index = index * tfs_div_up(layout->shape[i], shape[i]) +
			descent->corner[i] / shape[i];
	return (struct tfs_chunk_key){owner, index, descent->stamp};
}

/* After this the block's length is known. */
static int open_block(struct descent *descent, struct tfs_ctx *ctx)
{
	uint64_t stamp = descent->stamp;
	int rc = 0;

	if (!descent->shard && !descent->file)
		rc = tfs_store_open(descent->array->store, descent->path.data, &descent->file,
				    &stamp, ctx);
	if (!rc && stamp != descent->stamp)
		rc = tfs_fail(ctx, ESTALE, "it changed while it was being read");
	if (!rc && descent->len == TFS_UNKNOWN)
		rc = tfs_source_size(descent->file, &descent->len, ctx);
	return rc;
}

/* Reads a range of the open block. The caller frees the bytes either way. */
static int load(const struct descent *descent, uint64_t offset, uint64_t len,
		struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	struct tfs_buf buf = {0};
	int rc;

	offset += descent->offset;
	if (descent->shard)
		rc = tfs_buf_extend(&buf, (size_t)len)
			     ? tfs_chunk_read(descent->shard, buf.data, (size_t)len, offset, ctx)
			     : tfs_no_memory(ctx);
	else
		rc = tfs_source_load(descent->file, offset, len, &buf, ctx);
	*bytes = (struct tfs_bytes){(uint8_t *)buf.data, buf.len};
	return rc;
}

static int load_block(struct descent *descent, struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	const struct tfs_zarr_level *level = descent->level;
	int rc;

	if (descent->len > tfs_zarr_chain_bound(&level->chain, level->bytes))
		return tfs_corrupt(ctx, "%s is too long for a chunk of %s",
				   tfs_size_text(descent->len).text,
				   tfs_size_text(level->bytes).text);
	rc = load(descent, 0, descent->len, bytes, ctx);
	/* An archive has a checksum for the whole file. */
	if (!rc && level == descent->array->layout->file)
		rc = tfs_source_verify(descent->file, ctx);
	return rc ? rc : tfs_zarr_chain_decode(&level->chain, bytes, level->bytes, ctx);
}

/* Replaces the bytes with row-major ones. The caller frees them either way. */
static int untranspose(const struct tfs_zarr_layout *layout, const struct tfs_zarr_level *chunk,
		       struct tfs_bytes *bytes, struct tfs_ctx *ctx)
{
	struct tfs_gather_box box = {.run_bytes = layout->dtype->block_bytes, .rank = layout->rank};
	struct tfs_buf buf = {.data = (char *)bytes->data, .len = bytes->len};
	struct tfs_source *stored = tfs_memory_new(&buf);
	uint64_t stride = box.run_bytes;
	int rc;

	for (size_t i = layout->rank; i--;) {
		uint8_t axis = chunk->order[i];

		box.axes[axis] = (struct tfs_gather_axis){chunk->shape[axis], stride};
		stride *= chunk->shape[axis];
	}
	bytes->data = stored ? malloc(bytes->len) : NULL;
	rc = bytes->data ? tfs_gather(stored, &box, bytes->data, ctx) : tfs_no_memory(ctx);
	tfs_source_put(stored);
	return rc;
}

static int arrange_chunk(const struct descent *descent, struct tfs_bytes *bytes,
			 struct tfs_ctx *ctx)
{
	const struct tfs_zarr_level *chunk = descent->level;

	if (bytes->len < chunk->bytes)
		return tfs_fail_truncated(ctx, chunk->bytes - bytes->len);
	if (bytes->len > chunk->bytes)
		return tfs_corrupt(ctx, "it decodes to more than a chunk");
	return chunk->transposed ? untranspose(descent->array->layout, chunk, bytes, ctx) : 0;
}

static int hand_over(int rc, struct tfs_bytes bytes, bool costly, struct tfs_decoded *out)
{
	if (rc)
		free(bytes.data);
	else
		*out = (struct tfs_decoded){bytes.data, bytes.len, costly};
	return rc;
}

/* Decodes a chunk, or a shard that is read whole. */
static int decode_block(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	struct descent *descent = arg;
	struct tfs_runtime *runtime = descent->array->runtime;
	const struct tfs_zarr_level *level = descent->level;
	struct tfs_work work = {.kind = TFS_WORK_CHUNK,
				.memory_bytes = 2 * level->bytes,
				.input_bytes = level->bytes};
	struct tfs_bytes bytes = {0};
	int rc = open_block(descent, ctx);

	(void)key;
	if (!rc)
		rc = tfs_work_begin(&runtime->admission, &work, ctx);
	if (rc)
		return rc;
	rc = load_block(descent, &bytes, ctx);
	if (!rc && !level->inner)
		rc = arrange_chunk(descent, &bytes, ctx);
	if (!rc && !level->inner)
		runtime->bytes_decoded += bytes.len;
	tfs_work_end(&work);
	return hand_over(rc, bytes, descent->cache->costly, out);
}

/* Caches a deflated zip member whole: each read of a part would inflate it from its start. */
static void notice_deflation(const struct descent *descent)
{
	const struct array *array = descent->array;

	if (descent->file && descent->level == array->layout->file &&
	    descent->level->bytes < TFS_MAX_CHUNK_BYTES && tfs_zip_is_deflated(descent->file))
		descent->cache->read_whole = true;
}

static int decode_index(void *arg, const struct tfs_chunk_key *key, struct tfs_decoded *out,
			struct tfs_ctx *ctx)
{
	struct descent *descent = arg;
	const struct tfs_zarr_level *shard = descent->level;
	uint64_t len = tfs_zarr_chain_bound(&shard->index_chain, shard->index_bytes);
	struct tfs_bytes bytes = {0};
	int rc = open_block(descent, ctx);

	(void)key;
	if (!rc && descent->len < len)
		rc = tfs_fail(ctx, TFS_ETRUNCATED,
			      "truncated, the shard is shorter than its index");
	if (rc)
		return rc;
	notice_deflation(descent);
	rc = load(descent, shard->index_at_start ? 0 : descent->len - len, len, &bytes, ctx);
	if (!rc)
		rc = tfs_zarr_chain_decode(&shard->index_chain, &bytes, shard->index_bytes, ctx);
	if (rc)
		tfs_error_prefix(ctx, "the shard's index");
	return hand_over(rc, bytes, false, out);
}

static int decode_whole(struct descent *descent, struct tfs_ctx *ctx)
{
	struct tfs_chunk *shard;
	int rc = tfs_cache_get(key_of(descent, &descent->cache->blocks), decode_block, descent,
			       &shard, ctx);

	if (rc)
		return rc;
	tfs_chunk_put(descent->shard);
	descent->shard = shard;
	descent->offset = 0;
	descent->len = tfs_chunk_size(shard);
	return 0;
}

static int read_entry(struct descent *descent, uint8_t *entry, struct tfs_ctx *ctx)
{
	const struct tfs_zarr_level *shard = descent->level;
	struct tfs_chunk *index;
	uint64_t position = 0;
	int rc = tfs_cache_get(key_of(descent, &descent->cache->indexes), decode_index, descent,
			       &index, ctx);

	if (rc)
		return rc;
	for (size_t i = 0; i < descent->array->layout->rank; i++) {
		uint8_t axis = shard->order[i];
		uint64_t outer = shard->shape[axis], inner = shard->inner->shape[axis];

		position = position * (outer / inner) + descent->corner[axis] % outer / inner;
	}
	rc = tfs_chunk_read(index, entry, TFS_ZARR_ENTRY_BYTES, position * TFS_ZARR_ENTRY_BYTES,
			    ctx);
	tfs_chunk_put(index);
	return rc;
}

/* Steps from a shard to the block in it that holds the chunk; `level` is NULL if it is absent. */
static int enter_shard(struct descent *descent, struct tfs_ctx *ctx)
{
	uint8_t entry[TFS_ZARR_ENTRY_BYTES];
	uint64_t offset, len;
	int rc = descent->cache->read_whole ? decode_whole(descent, ctx) : 0;

	if (!rc)
		rc = read_entry(descent, entry, ctx);
	if (rc)
		return rc;
	offset = tfs_le64(entry);
	len = tfs_le64(entry + sizeof(offset));
	if (offset == ABSENT_ENTRY && len == ABSENT_ENTRY) {
		descent->level = NULL;
		return 0;
	}
	/* With a cached index the file's size is unknown, so load() is what checks against it. */
	if (!tfs_fits(offset, len,
		      descent->shard || descent->cache != descent->array->caches
			      ? descent->len
			      : TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "the shard's index points outside the shard");
	descent->offset += offset;
	descent->len = len;
	descent->level = descent->level->inner;
	descent->cache++;
	return 0;
}

/* With `chunk` NULL the chunk is only brought into the cache. */
static int descend(struct descent *descent, struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	int rc = 0;

	descent->level = descent->stamp == TFS_ABSENT ? NULL : descent->array->layout->file;
	descent->cache = descent->array->caches;
	descent->offset = 0;
	descent->len = TFS_UNKNOWN;
	while (!rc && descent->level && descent->level->inner)
		rc = enter_shard(descent, ctx);
	if (!rc && descent->level) {
		struct tfs_chunk_key key = key_of(descent, &descent->cache->blocks);

		if (chunk)
			rc = tfs_cache_get(key, decode_block, descent, chunk, ctx);
		else
			tfs_cache_warm(key, decode_block, descent, ctx);
	}
	tfs_chunk_put(descent->shard);
	tfs_source_put(descent->file);
	descent->shard = NULL;
	descent->file = NULL;
	return rc;
}

/* Tries again if the file's stamp changed during a failed attempt: a writer may be the cause. */
static int descend_until_stable(struct descent *descent, struct tfs_chunk **chunk,
				struct tfs_ctx *ctx)
{
	int rc = 0;

	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		uint64_t stamp;
		int failed = find_file(descent, &stamp, ctx);

		if (failed)
			return failed;
		if (rc && stamp == descent->stamp)
			return rc;
		descent->stamp = stamp;
		rc = descend(descent, chunk, ctx);
		if (!tfs_is_damage(rc) && rc != -ESTALE && rc != -ENOENT)
			return rc;
	}
	return tfs_fail(ctx, ESTALE, "it keeps changing while it is being read");
}

static int fetch(struct array *array, uint64_t index, struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	/* On a disk, a stamp costs nearly as much as an open. */
	struct descent descent = {.array = array, .opens_at_once = !chunk && array->store->live};
	int rc;

	find_corner(array, index, descent.corner);
	rc = descend_until_stable(&descent, chunk, ctx);
	if (rc)
		tfs_error_set_file(ctx, tfs_buf_text(&descent.path));
	tfs_source_put(descent.file);
	tfs_buf_free(&descent.path);
	return rc;
}

static int get_chunk(void *array, uint64_t index, struct tfs_chunk **chunk, struct tfs_ctx *ctx)
{
	*chunk = NULL;
	return fetch(array, index, chunk, ctx);
}

/* The reader that needs the chunk will meet any failure again. */
static void warm_chunk(void *array, uint64_t index, struct tfs_ctx *ctx)
{
	fetch(array, index, NULL, ctx);
}

static int fail_changed(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, ESTALE, "the array changed after it was opened");
}

static int check_only_resized(struct array *array, struct tfs_ctx *ctx)
{
	struct tfs_source *file;
	struct tfs_buf text = {0};
	struct tfs_json metadata;
	uint64_t stamp;
	int rc = tfs_store_open(array->store, array->metadata_path, &file, &stamp, ctx);

	if (!rc)
		rc = tfs_source_load_all(file, &text, ctx);
	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&text), &metadata, ctx);
	if (!rc && tfs_zarr_encoding(metadata) == array->layout->encoding)
		array->resized_stamp = stamp;
	else if (!rc || rc == -ENOENT || tfs_is_damage(rc))
		rc = fail_changed(ctx);
	tfs_source_put(file);
	tfs_buf_free(&text);
	return rc;
}

/*
 * After the metadata has changed, a chunk that exists is still valid if the array was only resized.
 * An absent chunk may have been deleted by that change, so a read that used the fill value passes
 * `must_be_same`.
 */
static int check_metadata(void *arg, bool must_be_same, struct tfs_ctx *ctx)
{
	struct array *array = arg;
	uint64_t stamp;
	int rc;

	if (!array->store->live)
		return 0;
	rc = tfs_store_stamp(array->store, array->metadata_path, &stamp, ctx);
	if (!rc && stamp != array->stamp) {
		if (must_be_same)
			rc = fail_changed(ctx);
		else if (stamp != array->resized_stamp)
			rc = check_only_resized(array, ctx);
	}
	if (rc)
		tfs_error_set_file(ctx, array->metadata_path);
	return rc;
}

static int revalidate_array(void *array, struct tfs_ctx *ctx)
{
	return check_metadata(array, true, ctx);
}

static void destroy_array(void *arg)
{
	struct array *array = arg;

	for (size_t i = 0; i < array->level_count; i++) {
		tfs_cache_forget(&array->caches[i].blocks);
		tfs_cache_forget(&array->caches[i].indexes);
	}
	tfs_store_put(array->store);
	tfs_zarr_layout_free(array->layout);
	free(array->metadata_path);
	free(array);
}

static struct tfs_grid_shape grid_shape(const struct tfs_zarr_layout *layout, const uint64_t *block)
{
	return (struct tfs_grid_shape){layout->rank, layout->shape, block,
				       layout->dtype->block_bytes, layout->fill};
}

static struct array *allocate_array(struct tfs_runtime *runtime, struct tfs_zarr_layout *layout)
{
	const struct tfs_zarr_level *level;
	size_t level_count = 0;
	struct array *array;

	for (level = layout->file; level; level = level->inner)
		level_count++;
	array = calloc(1, sizeof(*array) + level_count * sizeof(array->caches[0]));
	if (!array)
		return NULL;
	array->runtime = runtime;
	array->layout = layout;
	for (level = layout->file; level; level = level->inner) {
		struct level_cache *cache = &array->caches[array->level_count++];
		struct tfs_grid_shape shape = grid_shape(layout, level->shape);

		tfs_cache_owner_init(&cache->blocks, runtime->cache);
		tfs_cache_owner_init(&cache->indexes, runtime->cache);
		cache->costly = tfs_grid_is_costly(runtime, &shape);
		cache->read_whole = level->chain.count > 0;
		array->chunk_shape = level->shape;
	}
	return array;
}

static struct tfs_source *new_grid(struct array *array)
{
	static const struct tfs_grid_ops ops = {
		.get = get_chunk,
		.warm = warm_chunk,
		.confirm = check_metadata,
		.revalidate = revalidate_array,
		.destroy = destroy_array,
	};
	struct tfs_grid_shape shape = grid_shape(array->layout, array->chunk_shape);

	return tfs_grid_new(array->runtime, &shape, &ops, array);
}

struct tfs_source *tfs_zarr_array_new(struct tfs_runtime *runtime, struct tfs_store *store,
				      const char *metadata_path, uint64_t stamp,
				      struct tfs_zarr_layout *layout)
{
	char *path = strdup(metadata_path), *slash = path ? strrchr(path, '/') : NULL;
	struct array *array = path ? allocate_array(runtime, layout) : NULL;

	if (!array) {
		free(path);
		tfs_zarr_layout_free(layout);
		return NULL;
	}
	array->store = tfs_store_get(store);
	array->metadata_path = path;
	array->folder_len = slash ? (size_t)(slash + 1 - path) : 0;
	array->stamp = stamp;
	array->resized_stamp = stamp;
	return new_grid(array);
}
