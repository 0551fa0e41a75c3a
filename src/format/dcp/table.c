/*
 * storage_data is a dict from MetadataIndex {fqn, offset} to _StorageInfo {relative_path, offset,
 * length, transform_descriptors}. The `index` of a MetadataIndex is only a hint.
 */
#include "config.h"

#include "format/dcp/table.h"

#include "tensor/dtype.h"

/* Objects can share one state, so a search of it must be short. Real ones have under ten. */
#define MAX_ATTRIBUTES 64

struct index {
	struct tfs_text key;
	size_t rank;
	uint64_t start[TFS_MAX_RANK];
};

bool tfs_dcp_is_a(const struct tfs_py *object, const char *class_name)
{
	struct tfs_text called = tfs_py_callable(object);
	size_t len = strlen(class_name);

	return called.len > len && called.data[called.len - len - 1] == '.' &&
	       tfs_text_ends(called, class_name);
}

struct tfs_py *tfs_dcp_attribute(const struct tfs_py *object, const char *name)
{
	const struct tfs_py *state =
		tfs_py_is(object, TFS_PY_OBJECT) ? object->items[TFS_PY_STATE] : NULL;
	size_t count =
		tfs_py_is(state, TFS_PY_DICT) ? tfs_min(state->count / 2, MAX_ATTRIBUTES) : 0;

	for (size_t i = 0; i < count; i++)
		if (tfs_text_is(tfs_py_text(state->items[2 * i], TFS_PY_STRING), name))
			return state->items[2 * i + 1];
	return NULL;
}

int tfs_dcp_read_sizes(const struct tfs_py *value, uint64_t sizes[TFS_MAX_RANK], size_t *rank,
		       struct tfs_ctx *ctx)
{
	if (tfs_dcp_is_a(value, "Size"))
		value = tfs_py_item(tfs_py_arguments(value), 0);
	*rank = tfs_py_length(value);
	if (*rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	if (!tfs_py_u64s(value, sizes, *rank))
		return tfs_corrupt(ctx, "a size or an offset is not a list of whole numbers");
	return 0;
}

static bool read_index(const struct tfs_py *object, struct index *index, struct tfs_ctx *ctx)
{
	const struct tfs_py *offset = tfs_dcp_attribute(object, "offset");

	index->key = tfs_py_text(tfs_dcp_attribute(object, "fqn"), TFS_PY_STRING);
	index->rank = 0;
	return !offset || offset->kind == TFS_PY_NONE ||
	       !tfs_dcp_read_sizes(offset, index->start, &index->rank, ctx);
}

static uint64_t hash_index(struct tfs_text key, const uint64_t *start, size_t rank)
{
	return tfs_hash(start, rank * sizeof(*start), tfs_hash(key.data, key.len, 0));
}

/* The position of the key in storage_data, or SIZE_MAX. */
static size_t search(const struct tfs_dcp_table *table, struct tfs_text key, const uint64_t *start,
		     size_t rank, struct tfs_ctx *ctx)
{
	struct tfs_hash_search search = {.hash = hash_index(key, start, rank)};
	struct index index;
	size_t at;

	while (tfs_hash_next(&table->keys, &search, &at))
		if (read_index(table->storage_data->items[at], &index, ctx) && index.rank == rank &&
		    tfs_text_equal(index.key, key) &&
		    memcmp(index.start, start, rank * sizeof(*start)) == 0)
			return at;
	return SIZE_MAX;
}

int tfs_dcp_table_build(struct tfs_dcp_table *table, const struct tfs_py *storage_data,
			struct tfs_ctx *ctx)
{
	struct index index;
	int rc = 0;

	if (!tfs_py_is(storage_data, TFS_PY_DICT))
		return tfs_corrupt(ctx, "it does not say where anything is stored");
	table->storage_data = storage_data;
	/* As in Python, the last of equal keys counts. */
	for (size_t at = storage_data->count; !rc && at;) {
		at -= 2;
		if (read_index(storage_data->items[at], &index, ctx) &&
		    search(table, index.key, index.start, index.rank, ctx) == SIZE_MAX &&
		    !tfs_hash_add(&table->keys, hash_index(index.key, index.start, index.rank), at))
			return tfs_no_memory(ctx);
		rc = tfs_check_cancel(ctx);
	}
	return rc;
}

static int read_transforms(const struct tfs_py *list, bool *zstd, struct tfs_ctx *ctx)
{
	struct tfs_text first = tfs_py_text(tfs_py_item(list, 0), TFS_PY_STRING);

	*zstd = tfs_py_length(list) == 1 && tfs_text_is(first, "stream.zstd/1");
	if (*zstd || !tfs_py_length(list))
		return 0;
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported transform %.*s%s", TFS_QUOTE(first),
			tfs_py_length(list) > 1 ? " and more" : "");
}

int tfs_dcp_table_find(const struct tfs_dcp_table *table, struct tfs_text key,
		       const uint64_t *start, size_t rank, struct tfs_dcp_stored *stored,
		       struct tfs_ctx *ctx)
{
	size_t at = search(table, key, start, rank, ctx);
	const struct tfs_py *info = at == SIZE_MAX ? NULL : table->storage_data->items[at + 1];

	stored->path = tfs_py_text(tfs_dcp_attribute(info, "relative_path"), TFS_PY_STRING);
	if (!stored->path.len || memchr(stored->path.data, '\0', stored->path.len) ||
	    !tfs_py_u64(tfs_dcp_attribute(info, "offset"), &stored->offset) ||
	    !tfs_py_u64(tfs_dcp_attribute(info, "length"), &stored->len) ||
	    !tfs_fits(stored->offset, stored->len, TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "a piece of it is stored nowhere");
	return read_transforms(tfs_dcp_attribute(info, "transform_descriptors"), &stored->zstd,
			       ctx);
}

void tfs_dcp_table_free(struct tfs_dcp_table *table)
{
	tfs_hash_free(&table->keys);
}
