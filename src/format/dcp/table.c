/*
 * storage_data is a dict from MetadataIndex {fqn, offset} to _StorageInfo {relative_path, offset,
 * length, transform_descriptors}. The `index` of a MetadataIndex is only a hint.
 *
 * As objects, the records of one piece take over a kilobyte, and there may be millions of pieces.
 * So they are folded into plain numbers while the pickle is read.
 */
#include "config.h"

#include "format/dcp/table.h"

#include <stdlib.h>

#include "tensor/dtype.h"

/* Objects can share one state, so a search of it must be short. Real ones have under ten. */
#define MAX_ATTRIBUTES 64
#define NAME_BYTES_PER_CHARGE 4
#define MAX_TABLE_BYTES TFS_GIB

struct tfs_dcp_chunks {
	size_t rank, count;
	struct tfs_buf numbers; /* for each chunk its start, and then its size */
};

struct entry {
	uint64_t offset, len;
	uint32_t key, path, transform; /* positions among the names */
	uint8_t rank;
	bool is_sound, has_transform, has_more_transforms;
	uint64_t start[];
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

/* Shared values let a few bytes of the pickle make a large record. */
static int count_bytes(struct tfs_dcp_table *table, size_t bytes, struct tfs_ctx *ctx)
{
	table->bytes += bytes;
	if (table->bytes <= MAX_TABLE_BYTES)
		return 0;
	return tfs_fail(ctx, TFS_ELIMIT, "its pieces are over the limit of %s",
			tfs_size_text(MAX_TABLE_BYTES).text);
}

static int read_chunk(const struct tfs_py *object, struct tfs_dcp_chunk *chunk, struct tfs_ctx *ctx)
{
	size_t rank;
	int rc = tfs_dcp_read_sizes(tfs_dcp_attribute(object, "offsets"), chunk->start, &rank, ctx);

	if (!rc)
		rc = tfs_dcp_read_sizes(tfs_dcp_attribute(object, "sizes"), chunk->size,
					&chunk->rank, ctx);
	return rc || rank == chunk->rank ? rc : tfs_corrupt(ctx, "a piece of it has another rank");
}

/* A chunk that is not sound stays in the list, to be reported with its tensor. */
static int fold_chunk(struct tfs_dcp_table *table, struct tfs_py *list, const struct tfs_py *object,
		      struct tfs_ctx *ctx)
{
	struct tfs_dcp_chunks *folded;
	struct tfs_dcp_chunk chunk;
	size_t bytes;
	int rc;

	if (read_chunk(object, &chunk, ctx))
		return 0;
	if (!list->mark) {
		if (!TFS_PUSH(&table->lists))
			return tfs_no_memory(ctx);
		list->mark = (unsigned)table->lists.count;
		table->lists.items[list->mark - 1].rank = chunk.rank;
	}
	folded = &table->lists.items[list->mark - 1];
	if (folded->rank != chunk.rank)
		return 0;
	bytes = chunk.rank * sizeof(uint64_t);
	tfs_buf_add(&folded->numbers, chunk.start, bytes);
	tfs_buf_add(&folded->numbers, chunk.size, bytes);
	folded->count++;
	rc = tfs_buf_check(&folded->numbers, ctx);
	if (!rc)
		rc = count_bytes(table, 2 * bytes, ctx);
	return rc ? rc : TFS_PY_FOLDED;
}

size_t tfs_dcp_chunk_count(const struct tfs_dcp_table *table, const struct tfs_py *list)
{
	return tfs_py_length(list) +
	       (list && list->mark ? table->lists.items[list->mark - 1].count : 0);
}

int tfs_dcp_chunk_at(const struct tfs_dcp_table *table, const struct tfs_py *list, size_t at,
		     struct tfs_dcp_chunk *chunk, struct tfs_ctx *ctx)
{
	const struct tfs_dcp_chunks *folded;
	const char *numbers;
	size_t bytes;

	if (at < list->count)
		return read_chunk(list->items[at], chunk, ctx);
	folded = &table->lists.items[list->mark - 1];
	chunk->rank = folded->rank;
	bytes = chunk->rank * sizeof(uint64_t);
	numbers = tfs_buf_text(&folded->numbers) + (at - list->count) * 2 * bytes;
	memcpy(chunk->start, numbers, bytes);
	memcpy(chunk->size, numbers + bytes, bytes);
	return 0;
}

static int add_name(struct tfs_dcp_table *table, const struct tfs_py *string, uint32_t *position,
		    struct tfs_ctx *ctx)
{
	struct tfs_text name = tfs_py_text(string, TFS_PY_STRING);
	struct tfs_text *added = tfs_hash_find_text(&table->name_positions, table->names.items,
						    sizeof(name), 0, name);

	*position = (uint32_t)(added ? (size_t)(added - table->names.items) : table->names.count);
	if (added)
		return 0;
	name.data = tfs_arena_text(&table->arena, name.data, name.len);
	added = name.data ? TFS_PUSH_KEYED(&table->name_positions, &table->names, name) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = name;
	return 0;
}

static uint64_t hash_index(struct tfs_text key, const uint64_t *start, size_t rank)
{
	return tfs_hash(start, rank * sizeof(*start), tfs_hash(key.data, key.len, 0));
}

static struct entry *find_entry(const struct tfs_dcp_table *table, struct tfs_text key,
				const uint64_t *start, size_t rank)
{
	struct tfs_hash_search search = {.hash = hash_index(key, start, rank)};
	size_t at;

	while (tfs_hash_next(&table->keys, &search, &at)) {
		struct entry *entry = (void *)(table->entries.data + at);

		if (entry->rank == rank && tfs_text_equal(table->names.items[entry->key], key) &&
		    memcmp(entry->start, start, rank * sizeof(*start)) == 0)
			return entry;
	}
	return NULL;
}

/* As in Python, the last of equal keys counts. */
static int put_entry(struct tfs_dcp_table *table, const struct entry *entry, const uint64_t *start,
		     struct tfs_ctx *ctx)
{
	struct tfs_text key = table->names.items[entry->key];
	struct entry *known = find_entry(table, key, start, entry->rank);
	size_t at = table->entries.len;

	if (known) {
		*known = *entry;
		return 0;
	}
	tfs_buf_add(&table->entries, entry, sizeof(*entry));
	tfs_buf_add(&table->entries, start, entry->rank * sizeof(*start));
	if (table->entries.failed ||
	    !tfs_hash_add(&table->keys, hash_index(key, start, entry->rank), at))
		return tfs_no_memory(ctx);
	return count_bytes(table, table->entries.len - at, ctx);
}

static int add_entry(struct tfs_dcp_table *table, const struct tfs_py *index,
		     const struct tfs_py *info, struct tfs_ctx *ctx)
{
	const struct tfs_py *offset = tfs_dcp_attribute(index, "offset");
	const struct tfs_py *transforms = tfs_dcp_attribute(info, "transform_descriptors");
	struct entry entry = {.has_transform = tfs_py_length(transforms) > 0,
			      .has_more_transforms = tfs_py_length(transforms) > 1};
	uint64_t start[TFS_MAX_RANK];
	size_t rank = 0;
	int rc;

	if (offset && offset->kind != TFS_PY_NONE && tfs_dcp_read_sizes(offset, start, &rank, ctx))
		return 0;
	entry.rank = (uint8_t)rank;
	entry.is_sound = tfs_py_u64(tfs_dcp_attribute(info, "offset"), &entry.offset) &&
			 tfs_py_u64(tfs_dcp_attribute(info, "length"), &entry.len) &&
			 tfs_fits(entry.offset, entry.len, TFS_MAX_FILE_BYTES);
	rc = add_name(table, tfs_dcp_attribute(index, "fqn"), &entry.key, ctx);
	if (!rc)
		rc = add_name(table, tfs_dcp_attribute(info, "relative_path"), &entry.path, ctx);
	if (!rc && entry.has_transform)
		rc = add_name(table, transforms->items[0], &entry.transform, ctx);
	/* A long name that entries share takes no more memory, but time to find again. */
	if (!rc)
		rc = count_bytes(table,
				 (table->names.items[entry.key].len +
				  table->names.items[entry.path].len +
				  table->names.items[entry.transform].len) /
					 NAME_BYTES_PER_CHARGE,
				 ctx);
	return rc ? rc : put_entry(table, &entry, start, ctx);
}

int tfs_dcp_table_fold(void *arg, struct tfs_py *container, struct tfs_py *const *items,
		       struct tfs_ctx *ctx)
{
	struct tfs_dcp_table *table = arg;
	int rc;

	if (container->kind == TFS_PY_LIST)
		return tfs_dcp_is_a(items[0], "ChunkStorageMetadata")
			       ? fold_chunk(table, container, items[0], ctx)
			       : 0;
	if (!tfs_dcp_is_a(items[0], "MetadataIndex") || !tfs_dcp_is_a(items[1], "_StorageInfo") ||
	    (table->storage_data && table->storage_data != container))
		return 0;
	table->storage_data = container;
	container->shared = true; /* or another dict could come to have its address */
	rc = add_entry(table, items[0], items[1], ctx);
	return rc ? rc : TFS_PY_FOLDED;
}

int tfs_dcp_table_finish(struct tfs_dcp_table *table, const struct tfs_py *storage_data,
			 struct tfs_ctx *ctx)
{
	int rc = 0;

	if (!tfs_py_is(storage_data, TFS_PY_DICT))
		return tfs_corrupt(ctx, "it does not say where anything is stored");
	/* What was folded from another dict does not count. */
	if (storage_data != table->storage_data)
		tfs_hash_free(&table->keys);
	for (size_t i = 0; !rc && i < storage_data->count; i += 2) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = add_entry(table, storage_data->items[i], storage_data->items[i + 1],
				       ctx);
	}
	return rc;
}

int tfs_dcp_table_find(const struct tfs_dcp_table *table, struct tfs_text key,
		       const uint64_t *start, size_t rank, struct tfs_dcp_stored *stored,
		       struct tfs_ctx *ctx)
{
	const struct entry *entry = find_entry(table, key, start, rank);
	struct tfs_text path =
		entry && entry->is_sound ? table->names.items[entry->path] : tfs_text_of("");
	struct tfs_text transform;

	if (!path.len || memchr(path.data, '\0', path.len))
		return tfs_corrupt(ctx, "a piece of it is stored nowhere");
	*stored = (struct tfs_dcp_stored){path, entry->offset, entry->len, entry->has_transform};
	transform = table->names.items[entry->transform];
	if (!entry->has_transform ||
	    (!entry->has_more_transforms && tfs_text_is(transform, "stream.zstd/1")))
		return 0;
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported transform %.*s%s", TFS_QUOTE(transform),
			entry->has_more_transforms ? " and more" : "");
}

void tfs_dcp_table_free(struct tfs_dcp_table *table)
{
	for (size_t i = 0; i < table->lists.count; i++)
		tfs_buf_free(&table->lists.items[i].numbers);
	free(table->lists.items);
	free(table->names.items);
	tfs_buf_free(&table->entries);
	tfs_hash_free(&table->keys);
	tfs_hash_free(&table->name_positions);
	tfs_arena_free(&table->arena);
	*table = (struct tfs_dcp_table){0};
}
