/*
 * A PyTorch distributed checkpoint is a folder. Its .metadata is a pickle of one object, whose
 * state_dict_metadata maps each key to a TensorStorageMetadata {properties, size, chunks}, or to a
 * BytesStorageMetadata for any other value. A chunk is a box {offsets, sizes}. storage_data
 * (table.c) says which range of which .distcp file holds each chunk or value (item.c).
 */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/heap.h"
#include "format/dcp/item.h"
#include "format/dcp/names.h"
#include "format/dcp/table.h"
#include "format/mismatch.h"
#include "format/pytorch/storage.h"

#define MODULE "checkpoint.metadata"
#define MODULE_WITHIN_BYTES 96
#define PICKLE_PROTO 0x80
/* A piece takes some 70 opcodes, and 110 to 190 bytes of the file. */
#define FILE_BYTES_PER_MEMBER 96
#define LEAST_OPCODES_PER_PIECE 8
#define MANY_PIECES 20000
#define MAX_SHOWN_VALUES 1024
#define MAX_SHOWN_ITEM_BYTES (8 * TFS_KIB)

struct reader {
	struct tfs_model *model;
	struct tfs_assembly assembly;
	struct tfs_hash_table file_names;
	size_t shown_values;
	/* Of the metadata file that is being read: */
	uint32_t file;
	struct tfs_dcp_table table;
	uint64_t pieces_left; /* tensors could share one list of chunks without end */
};

static int probe_dcp(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	(void)ctx;
	if (!tfs_dcp_is_metadata(probe->name) || !probe->head_len ||
	    probe->head[0] != PICKLE_PROTO ||
	    !memmem(probe->head, tfs_min(probe->head_len, MODULE_WITHIN_BYTES), MODULE,
		    strlen(MODULE)))
		return TFS_BID_NONE;
	return TFS_BID_CERTAIN;
}

static int index_files(struct reader *reader, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < reader->model->files.count; i++) {
		const char *name = reader->model->files.items[i].shown_name;

		if (!tfs_hash_add(&reader->file_names, tfs_hash(name, strlen(name), 0), i))
			return tfs_no_memory(ctx);
	}
	return 0;
}

static const struct tfs_model_file *find_file(const struct reader *reader, struct tfs_text name)
{
	struct tfs_hash_search search = {.hash = tfs_hash(name.data, name.len, 0)};
	size_t at;

	while (tfs_hash_next(&reader->file_names, &search, &at))
		if (tfs_text_is(name, reader->model->files.items[at].shown_name))
			return &reader->model->files.items[at];
	return NULL;
}

/* The error names the file, if that is at fault. */
static int find_item(struct reader *reader, struct tfs_text key, const uint64_t *start, size_t rank,
		     struct tfs_dcp_place *place, uint32_t *position, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file;
	struct tfs_dcp_stored stored;
	int rc = tfs_dcp_table_find(&reader->table, key, start, rank, &stored, ctx);

	if (!rc)
		rc = tfs_store_check_name(stored.path.data, ctx);
	if (rc)
		return rc;
	file = find_file(reader, stored.path);
	if (!file || !file->source)
		rc = tfs_fail(ctx, ENOENT, "missing");
	else if (!tfs_fits(stored.offset, stored.len, file->source->size))
		rc = tfs_fail_ends_after(ctx, file->source->size);
	if (rc) {
		tfs_error_set_file(ctx, file ? file->name : stored.path.data);
		return rc;
	}
	*position = (uint32_t)(file - reader->model->files.items);
	*place = (struct tfs_dcp_place){tfs_assembly_file(&reader->assembly, *position),
					stored.offset, stored.len, stored.zstd};
	return place->file ? 0 : tfs_no_memory(ctx);
}

/* Makes a failure a fault: of the file that it names, or else of this key of the metadata. */
static int report(struct reader *reader, struct tfs_text key, int rc, struct tfs_ctx *ctx)
{
	if (rc && !ctx->error.file[0]) {
		tfs_error_prefix(ctx, "%.*s", TFS_QUOTE(key));
		tfs_error_set_file(ctx, reader->model->files.items[reader->file].name);
	}
	return tfs_model_absorb(reader->model, rc, ctx);
}

static int add_piece(struct reader *reader, struct tfs_whole *whole, const struct tfs_py *chunks,
		     size_t at, struct tfs_ctx *ctx)
{
	struct tfs_dcp_chunk chunk;
	struct tfs_box box = {chunk.start, chunk.size, NULL};
	struct tfs_dcp_place place;
	uint64_t elements;
	uint32_t file;
	int rc = tfs_dcp_chunk_at(&reader->table, chunks, at, &chunk, ctx);

	if (rc)
		return rc;
	if (chunk.rank != whole->tensor.rank)
		return tfs_corrupt(ctx, "a piece of it has another rank");
	/* With more ranks than rows, some pieces are empty. */
	if (tfs_shape_elements(chunk.size, chunk.rank, &elements) && !elements)
		return 0;
	rc = find_item(reader, whole->tensor.name, chunk.start, chunk.rank, &place, &file, ctx);
	if (rc)
		return rc;
	box.source = tfs_dcp_piece_new(reader->model->runtime, place, whole, chunk.size);
	rc = tfs_assembly_add_box(&reader->assembly, whole, box, file, place.offset, ctx);
	return rc ? rc : tfs_model_add_check(reader->model, tfs_source_get(box.source), ctx);
}

static int add_pieces(struct reader *reader, struct tfs_whole *whole, const struct tfs_py *chunks,
		      struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < tfs_dcp_chunk_count(&reader->table, chunks); i++) {
		int failure = add_piece(reader, whole, chunks, i, ctx);

		rc = report(reader, whole->tensor.name, failure, ctx);
		if (!rc && failure)
			rc = tfs_whole_lose_piece(whole, &ctx->error, ctx);
	}
	return rc;
}

/* TensorProperties has a tuple for its state, and in early versions a dict. */
static int read_dtype(struct reader *reader, const struct tfs_py *properties,
		      struct tfs_whole *like, struct tfs_ctx *ctx)
{
	const struct tfs_py *global = tfs_dcp_attribute(properties, "dtype");
	struct tfs_torch_type type;

	if (!global)
		global = tfs_py_item(tfs_py_item(properties, TFS_PY_STATE), 0);
	if (!tfs_py_is(global, TFS_PY_GLOBAL))
		return tfs_corrupt(ctx, "it has no dtype");
	type = tfs_torch_dtype(global);
	if (!type.bytes)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its dtype has an unknown size");
	like->element_bytes = type.bytes;
	like->tensor.dtype = type.dtype;
	if (!type.dtype)
		return tfs_model_serve_raw(reader->model, &like->tensor, tfs_text_of(type.name),
					   ctx);
	like->packing = (uint8_t)type.dtype->block_elements;
	return 0;
}

static int read_tensor(struct reader *reader, struct tfs_text key, const struct tfs_py *described,
		       struct tfs_ctx *ctx)
{
	uint64_t shape[TFS_MAX_RANK];
	struct tfs_whole like = {.tensor = {.name = key, .file = reader->file}, .shape = shape},
			 *whole;
	size_t rank;
	int rc = tfs_dcp_read_sizes(tfs_dcp_attribute(described, "size"), shape, &rank, ctx);

	if (!rc)
		rc = read_dtype(reader, tfs_dcp_attribute(described, "properties"), &like, ctx);
	if (rc == -TFS_EUNSUPPORTED)
		return tfs_model_skip(reader->model, ctx, "tensor %.*s is left out: %s",
				      TFS_QUOTE(key), ctx->error.cause);
	if (rc) {
		reader->model->skipped_count++;
		return report(reader, key, rc, ctx);
	}
	like.tensor.rank = (uint8_t)rank;
	rc = tfs_assembly_find(&reader->assembly, &like, &whole, ctx);
	if (rc || !whole)
		return rc;
	if (memcmp(whole->shape, shape, rank * sizeof(*shape)) == 0)
		return add_pieces(reader, whole, tfs_dcp_attribute(described, "chunks"), ctx);
	rc = report(reader, key, tfs_corrupt(ctx, "it has another shape in other files"), ctx);
	return rc ? rc : tfs_whole_doom(whole, ctx);
}

static int read_value(struct reader *reader, struct tfs_text key, struct tfs_ctx *ctx)
{
	struct tfs_dcp_place place;
	uint32_t file;
	int rc = find_item(reader, key, &(uint64_t){0}, 0, &place, &file, ctx);
	bool shown;

	if (rc)
		return report(reader, key, rc, ctx);
	shown = place.len <= MAX_SHOWN_ITEM_BYTES && reader->shown_values < MAX_SHOWN_VALUES &&
		!tfs_model_find_metadata(reader->model, key);
	reader->shown_values += shown;
	return tfs_dcp_add_value(reader->model, key, place, shown, ctx);
}

static int read_key(struct reader *reader, const struct tfs_py *key, const struct tfs_py *described,
		    struct tfs_ctx *ctx)
{
	uint64_t pieces =
		1 + tfs_dcp_chunk_count(&reader->table, tfs_dcp_attribute(described, "chunks"));

	if (!tfs_py_is(key, TFS_PY_STRING))
		return tfs_corrupt(ctx, "a key is not a string");
	if (tfs_py_span(key)->len > TFS_PY_SHORT_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a key is longer than the limit of %d bytes",
				TFS_PY_SHORT_BYTES);
	if (pieces > reader->pieces_left)
		return tfs_corrupt(ctx, "it lists more pieces than it stores");
	reader->pieces_left -= pieces;
	if (tfs_dcp_is_a(described, "BytesStorageMetadata"))
		return read_value(reader, key->text, ctx);
	return read_tensor(reader, key->text, described, ctx);
}

static int add_string(struct tfs_model *model, const struct tfs_py *object, const char *name,
		      struct tfs_ctx *ctx)
{
	struct tfs_text text = tfs_py_text(tfs_dcp_attribute(object, name), TFS_PY_STRING);
	struct tfs_buf json = {0};
	int rc;

	if (!text.len)
		return 0;
	tfs_json_put_text(&(struct tfs_json_writer){.out = &json, .compact = true}, text);
	rc = tfs_buf_check(&json, ctx);
	if (!rc)
		rc = tfs_model_add_metadata(model, tfs_text_of(name), tfs_json_in(&json), ctx);
	tfs_buf_free(&json);
	return rc;
}

static int read_root(struct reader *reader, const struct tfs_py *root, struct tfs_ctx *ctx)
{
	const struct tfs_py *keys = tfs_dcp_attribute(root, "state_dict_metadata");
	int rc;

	if (!tfs_py_is(keys, TFS_PY_DICT))
		return tfs_corrupt(ctx, "it has no state_dict_metadata");
	rc = tfs_dcp_table_finish(&reader->table, tfs_dcp_attribute(root, "storage_data"), ctx);
	for (size_t i = 0; !rc && i < keys->count; i += 2) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = read_key(reader, keys->items[i], keys->items[i + 1], ctx);
	}
	if (!rc)
		rc = add_string(reader->model, root, "version", ctx);
	if (!rc)
		rc = add_string(reader->model, tfs_dcp_attribute(root, "storage_meta"), "save_id",
				ctx);
	return rc;
}

static int read_metadata(struct reader *reader, const struct tfs_model_file *file,
			 struct tfs_ctx *ctx)
{
	struct tfs_pickle pickle = {.fold = tfs_dcp_table_fold, .fold_arg = &reader->table};
	uint64_t size = 0;
	int rc = tfs_expect_format(&tfs_dcp, reader->model->runtime, file, ctx);

	if (!rc)
		rc = tfs_source_reach(file->source, TFS_MAX_HEADER_BYTES, &size, ctx);
	if (!rc) {
		pickle.members = size / FILE_BYTES_PER_MEMBER;
		rc = tfs_pickle_load(&pickle, file->source, &(uint64_t){0}, ctx);
	}
	if (!rc)
		rc = tfs_source_confirm(file->source, ctx);
	reader->file = (uint32_t)(file - reader->model->files.items);
	reader->pieces_left = pickle.opcodes / LEAST_OPCODES_PER_PIECE;
	if (!rc)
		rc = read_root(reader, pickle.root, ctx);
	tfs_pickle_free(&pickle);
	tfs_dcp_table_free(&reader->table);
	if (rc)
		tfs_error_set_file(ctx, file->name);
	return tfs_model_absorb(reader->model, rc, ctx);
}

static void report_missing(struct reader *reader, const char *name, struct tfs_ctx *ctx)
{
	tfs_error_set(ctx, ENOENT, "missing");
	tfs_error_set_file(ctx, name);
	tfs_cure(ctx, -ENOENT,
		 name[0] == '.' ? "let the save finish, or copy the folder with its dot files"
				: "let the save finish");
	tfs_model_fault(reader->model, &ctx->error);
}

static void expect_rank_metadata(struct reader *reader, uint64_t rank, struct tfs_ctx *ctx)
{
	char name[sizeof("__18446744073709551615" TFS_DCP_METADATA)];

	snprintf(name, sizeof(name), "__%" PRIu64 TFS_DCP_METADATA, rank);
	if (!find_file(reader, tfs_text_of(name)))
		report_missing(reader, name, ctx);
}

/* Nothing records the number of ranks, but a data file shows its own and the one before. */
static void report_missing_ranks(struct reader *reader, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < reader->model->files.count; i++) {
		uint64_t rank;

		if (!tfs_dcp_parse_data_name(tfs_text_of(reader->model->files.items[i].shown_name),
					     &rank))
			continue;
		if (rank)
			expect_rank_metadata(reader, rank - 1, ctx);
		expect_rank_metadata(reader, rank, ctx);
	}
}

static int read_all_metadata(struct reader *reader, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *common = find_file(reader, tfs_text_of(TFS_DCP_METADATA));
	bool found = false;
	int rc = 0;

	if (common)
		return common->source ? read_metadata(reader, common, ctx) : 0;
	for (size_t i = 0; !rc && i < reader->model->files.count; i++) {
		const struct tfs_model_file *file = &reader->model->files.items[i];

		if (!tfs_dcp_is_rank_metadata(tfs_text_of(file->shown_name)))
			continue;
		found = true;
		if (file->source)
			rc = read_metadata(reader, file, ctx);
	}
	if (!rc && found)
		report_missing_ranks(reader, ctx);
	else if (!rc && reader->model->files.count)
		report_missing(reader, TFS_DCP_METADATA, ctx);
	return rc;
}

static int read_dcp(struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct reader reader = {.model = model, .assembly = {.model = model}};
	int rc = index_files(&reader, ctx);

	if (!rc)
		rc = read_all_metadata(&reader, ctx);
	if (!rc)
		rc = tfs_assembly_finish(&reader.assembly, ctx);
	tfs_assembly_free(&reader.assembly);
	tfs_hash_free(&reader.file_names);
	if (model->checks.count > MANY_PIECES)
		tfs_heap_trim();
	return rc;
}

const struct tfs_format tfs_dcp = {
	.name = "dcp",
	.probe = probe_dcp,
	.read_set = read_dcp,
};
