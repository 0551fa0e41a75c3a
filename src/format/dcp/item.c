#include "config.h"

#include "format/dcp/item.h"

#include <inttypes.h>

#include "format/pytorch/container.h"
#include "stream/stream.h"
#include "zip/zip.h"

#define END_BYTES 1024 /* holds what torch.save writes before a tensor's elements, or after */
/* About what an item takes here, in its tensor and in the model. There may be millions. */
#define RESERVED_BYTES 200

/* Its `inner` is the labelled file. It may outlive the model, in a job of read-ahead. */
struct item {
	struct tfs_source source;
	struct tfs_runtime *runtime;
	uint64_t offset, len;
	/* The first read sets one of these. Most items need no source of their own. */
	struct tfs_source *_Atomic elements;
	_Atomic uint32_t elements_at; /* in the item */
	uint8_t dtype;		      /* an enum tfs_dtype_id */
	bool zstd;
	uint8_t rank;
	uint64_t shape[];
};

struct value {
	struct tfs_text key;
	const struct item *item; /* among the model's checks */
};

static int name_item(const struct item *item, int rc, struct tfs_ctx *ctx)
{
	/* Where the file is cut off, all of its items should give one line. */
	if (tfs_is_damage(rc) && !ctx->error.file[0])
		tfs_error_prefix(ctx, "the item at offset %" PRIu64, item->offset);
	if (rc)
		tfs_error_set_file(ctx, tfs_label_of(item->source.inner));
	return rc;
}

static int load_part(const struct item *item, uint64_t offset, uint64_t len,
		     struct tfs_source **part, struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	int rc = tfs_source_load(item->source.inner, item->offset + offset, len, &bytes, ctx);

	if (!rc && !(*part = tfs_memory_new(&bytes)))
		rc = tfs_no_memory(ctx);
	tfs_buf_free(&bytes);
	return rc;
}

/* The item with both its ends in memory, which spares the parser ten small reads of the file. */
static int open_with_ends(const struct item *item, struct tfs_source **range, struct tfs_ctx *ctx)
{
	uint64_t middle = item->len - tfs_min(item->len, 2 * END_BYTES);
	uint64_t head = middle ? END_BYTES : item->len;
	struct tfs_source *parts[3] = {
		[1] = tfs_slice_new(item->source.inner, item->offset + head, middle)};
	int rc = parts[1] ? load_part(item, 0, head, &parts[0], ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = load_part(item, head + middle, item->len - head - middle, &parts[2], ctx);
	if (!rc && !(*range = tfs_join_new(parts, TFS_COUNT(parts))))
		rc = tfs_no_memory(ctx);
	for (size_t i = 0; i < TFS_COUNT(parts); i++)
		tfs_source_put(parts[i]);
	return rc;
}

static int open_stream(const struct item *item, struct tfs_source **stream, struct tfs_ctx *ctx)
{
	struct tfs_source *range = tfs_slice_new(item->source.inner, item->offset, item->len);

	*stream = range ? tfs_stream_new(item->runtime, &tfs_zstd, range, NULL) : NULL;
	tfs_source_put(range);
	return *stream ? 0 : tfs_no_memory(ctx);
}

/* The caller puts *archive, even on failure. */
static int open_archive(const struct item *item, struct tfs_source **archive, struct tfs_ctx *ctx)
{
	char magic[4];
	int rc;

	*archive = NULL;
	rc = item->zstd ? open_stream(item, archive, ctx) : open_with_ends(item, archive, ctx);
	if (!rc)
		rc = tfs_source_read(*archive, magic, sizeof(magic), 0, ctx);
	if (!rc && memcmp(magic, "PK\3\4", sizeof(magic)) != 0)
		return tfs_corrupt(ctx, "not the zip archive that torch.save writes");
	return rc;
}

/* The size settles the last axis, which a packed type counts in another unit. */
static bool is_expected(const struct item *item, const struct tfs_tensor *tensor)
{
	bool packed = tensor->dtype->block_elements > 1;

	if (tensor->nbytes != item->source.size ||
	    (item->dtype != TFS_FOREIGN && tensor->dtype->id != item->dtype) ||
	    tensor->rank != tfs_max(item->rank, packed))
		return false;
	return !item->rank ||
	       memcmp(tensor->shape, item->shape, (item->rank - 1U) * sizeof(uint64_t)) == 0;
}

static int take_tensor(struct item *item, const struct tfs_model *saved, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensor = saved->tensors.items;
	struct tfs_source *elements, *none = NULL;
	uint64_t offset;
	int rc;

	if (saved->tensors.count != 1 || saved->fault_count || !is_expected(item, tensor))
		return tfs_corrupt(ctx, "not the tensor that the checkpoint's metadata describes");
	rc = tfs_tensor_find_offset(tensor, &offset, ctx);
	if (rc)
		return rc;
	if (tensor->has_range_source && !item->zstd && offset && offset <= UINT32_MAX &&
	    tfs_fits(offset, tensor->nbytes, item->len)) {
		/* Once the CRC has passed, nothing of the zip need be kept. */
		rc = tfs_source_verify(tensor->source, ctx);
		if (!rc)
			item->elements_at = (uint32_t)offset;
		return rc;
	}
	elements = tensor->source ? tfs_source_get(tensor->source)
				  : tfs_slice_new(saved->files.items[0].source, tensor->offset,
						  tensor->nbytes);
	if (!elements)
		return tfs_no_memory(ctx);
	if (!atomic_compare_exchange_strong(&item->elements, &none, elements))
		tfs_source_put(elements);
	return 0;
}

/* The source that holds the elements, or NULL before the item is parsed. Adds where to *offset. */
static struct tfs_source *locate(const struct item *item, uint64_t *offset)
{
	if (!item->elements_at)
		return item->elements;
	*offset += item->offset + item->elements_at;
	return item->source.inner;
}

/* Several threads may parse the item at once, and the first to finish wins. */
static int parse(struct item *item, struct tfs_ctx *ctx)
{
	struct tfs_model_file file = {.name = "", .shown_name = ""};
	struct tfs_model *saved = tfs_model_new(item->runtime);
	struct tfs_ctx parsing = tfs_ctx_fork(ctx);
	int rc;

	parsing.sequential = false;
	parsing.listing = item->zstd; /* nothing else says how far that may inflate */
	rc = saved ? open_archive(item, &file.source, &parsing) : tfs_no_memory(&parsing);
	if (!rc)
		rc = tfs_model_add_file(saved, &file, &parsing);
	if (!rc)
		rc = tfs_torch_read_zip(saved, file.source, &parsing);
	if (!rc)
		rc = take_tensor(item, saved, &parsing);
	tfs_source_put(file.source);
	tfs_model_free(saved);
	return rc ? tfs_fail_with(ctx, &parsing.error) : 0;
}

static int item_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
		     struct tfs_ctx *ctx)
{
	struct item *item = (struct item *)source;
	int rc = item->elements_at || item->elements ? 0 : parse(item, ctx);
	struct tfs_source *holder = locate(item, &offset);

	return name_item(item, rc ? rc : tfs_source_read(holder, buf, len, offset, ctx), ctx);
}

static void parse_ahead(struct tfs_source *source, uint64_t offset, uint64_t len,
			struct tfs_ctx *ctx)
{
	struct item *item = (struct item *)source;

	if (item->elements_at || item->elements || (!tfs_check_cancel(ctx) && !parse(item, ctx)))
		tfs_source_prefetch(source, offset, len);
}

static uint64_t item_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	struct item *item = (struct item *)source;
	struct tfs_source *holder = locate(item, &offset);

	if (holder)
		return tfs_source_prefetch(holder, offset, len);
	tfs_source_defer(source, item->runtime->pool, parse_ahead, offset, len);
	return source->size;
}

static int item_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	const struct item *item = (struct item *)source;
	struct tfs_source *archive, *checker = NULL;
	struct tfs_store *zip = NULL;
	int rc = open_archive(item, &archive, ctx);

	if (!rc)
		rc = tfs_zip_open(item->runtime, archive, &zip, ctx);
	if (!rc) {
		checker = tfs_zip_checker_new(zip, false);
		rc = checker ? tfs_source_verify(checker, ctx) : tfs_no_memory(ctx);
	}
	tfs_source_put(checker);
	tfs_store_put(zip);
	tfs_source_put(archive);
	return name_item(item, rc, ctx);
}

static void item_destroy(struct tfs_source *source)
{
	struct item *item = (struct item *)source;

	tfs_cache_reserve(item->runtime->cache, -RESERVED_BYTES);
	tfs_source_put(item->elements);
}

static struct item *item_new(struct tfs_runtime *runtime, struct tfs_dcp_place place, uint8_t rank,
			     uint64_t size)
{
	static const struct tfs_source_ops ops = {
		.read = item_read,
		.prefetch = item_prefetch,
		.verify = item_verify,
		.destroy = item_destroy,
	};
	struct item *item =
		tfs_source_alloc(sizeof(*item) + rank * sizeof(uint64_t), &ops, place.file, size);

	if (!item)
		return NULL;
	tfs_cache_reserve(runtime->cache, RESERVED_BYTES);
	item->runtime = runtime;
	item->offset = place.offset;
	item->len = place.len;
	item->zstd = place.zstd;
	item->rank = rank;
	return item;
}

struct tfs_source *tfs_dcp_piece_new(struct tfs_runtime *runtime, struct tfs_dcp_place place,
				     const struct tfs_whole *whole, const uint64_t *size)
{
	uint64_t elements;
	struct item *item;

	/* A piece whose size overflows lies outside its tensor, and so is never read. */
	tfs_shape_elements(size, whole->tensor.rank, &elements);
	item = item_new(runtime, place, whole->tensor.rank, elements * whole->element_bytes);
	if (!item)
		return NULL;
	item->dtype = (uint8_t)whole->tensor.dtype->id;
	memcpy(item->shape, size, item->rank * sizeof(*size));
	return &item->source;
}

/* A damaged value is left out, since the rest of the metadata is sound. `verify` reports it. */
static int write_value(const void *arg, struct tfs_json_writer *out, struct tfs_ctx *ctx)
{
	const struct value *value = arg;
	struct tfs_source *archive;
	struct tfs_buf json = {0};
	bool listing = ctx->listing;
	int rc;

	ctx->listing = value->item->zstd;
	rc = open_archive(value->item, &archive, ctx);
	if (!rc)
		rc = tfs_torch_print_scalar(value->item->runtime, archive, &json, ctx);
	ctx->listing = listing;
	if (!rc && json.len)
		tfs_json_put_value(tfs_json_key_text(out, value->key), tfs_json_in(&json));
	tfs_buf_free(&json);
	tfs_source_put(archive);
	return tfs_is_damage(rc) ? 0 : name_item(value->item, rc, ctx);
}

int tfs_dcp_add_value(struct tfs_model *model, struct tfs_text key, struct tfs_dcp_place place,
		      bool shown, struct tfs_ctx *ctx)
{
	struct item *item = item_new(model->runtime, place, 0, 0);
	struct tfs_metadata entry = {.key = key, .write = write_value};
	struct value value = {key, item};
	int rc = tfs_model_add_check(model, item ? &item->source : NULL, ctx);

	if (rc || !shown)
		return rc;
	value.key.data = tfs_arena_text(&model->arena, key.data, key.len);
	entry.arg = value.key.data ? tfs_arena_copy(&model->arena, &value, sizeof(value)) : NULL;
	return entry.arg ? tfs_model_add_long_array(model, &entry, ctx) : tfs_no_memory(ctx);
}
