/*
 * Version 2 gives "chunks", "dtype", the "order" inside a chunk, "filters" and a "compressor".
 * Version 3 gives "chunk_grid", "data_type" and one list of "codecs": transposes and filters, then
 * "bytes" or "sharding_indexed", then compressors and checksums. Sharding has such a list for its
 * own blocks.
 */
#include "config.h"

#include "format/zarr/layout.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/math.h"
#include "format/zarr/codecs.h"

/* At the end of the list the name is absent. */
static bool next_extension(struct tfs_json_walk *walk, struct tfs_zarr_extension *extension)
{
	struct tfs_json item = {0};
	bool found = tfs_json_next_item(walk, &item);

	*extension = tfs_zarr_extension(item);
	return found;
}

static struct tfs_zarr_codecs start_codecs(struct tfs_zarr_chain *chain, unsigned version,
					   const struct tfs_dtype *dtype)
{
	return (struct tfs_zarr_codecs){chain, version, dtype, .stored = {.dtype = dtype}};
}

/* `order` says which axis of the array each of the listed extents belongs to. */
static int add_level(const struct tfs_zarr_layout *layout, struct tfs_json extents,
		     const uint8_t *order, struct tfs_zarr_level **level, struct tfs_ctx *ctx)
{
	uint64_t shape[TFS_MAX_RANK];
	size_t rank;

	if (!tfs_json_u64_array(extents, shape, TFS_MAX_RANK, &rank) || rank != layout->rank)
		return tfs_corrupt(ctx, "the chunk shape is not one whole number for each axis");
	*level = calloc(1, sizeof(**level) + rank * sizeof(*shape));
	if (!*level)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < rank; i++) {
		uint8_t axis = order ? order[i] : (uint8_t)i;

		/* Writers give an empty array empty chunks. */
		if (!shape[i] && layout->nbytes)
			return tfs_corrupt(ctx, "the chunk shape has an extent of 0");
		(*level)->order[i] = axis;
		(*level)->shape[axis] = tfs_max(shape[i], 1);
	}
	return 0;
}

static int multiply_up(uint64_t *bytes, const uint64_t *factors, size_t count, const char *what,
		       struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < count; i++)
		if (!tfs_mul(*bytes, factors[i], bytes) || *bytes > TFS_MAX_CHUNK_BYTES)
			return tfs_fail(ctx, TFS_ELIMIT, "%s is over the limit of %s", what,
					tfs_size_text(TFS_MAX_CHUNK_BYTES).text);
	return 0;
}

static int finish_chunk(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *chunk,
			struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < layout->rank; i++)
		chunk->transposed = chunk->transposed || chunk->order[i] != i;
	chunk->bytes = layout->dtype->block_bytes;
	return multiply_up(&chunk->bytes, chunk->shape, layout->rank, "a chunk's size", ctx);
}

static bool parse_permutation(struct tfs_json value, size_t rank, uint64_t *axes)
{
	uint64_t seen = 0;
	size_t count;

	if (tfs_json_is(value, "C") || tfs_json_is(value, "F")) {
		for (size_t i = 0; i < rank; i++)
			axes[i] = tfs_json_is(value, "C") ? i : rank - 1 - i;
		return true;
	}
	if (!tfs_json_u64_array(value, axes, TFS_MAX_RANK, &count) || count != rank)
		return false;
	for (size_t i = 0; i < rank; i++) {
		if (axes[i] >= rank || seen >> axes[i] & 1)
			return false;
		seen |= UINT64_C(1) << axes[i];
	}
	return true;
}

static int transpose(struct tfs_zarr_level *level, size_t rank, struct tfs_json order,
		     struct tfs_ctx *ctx)
{
	uint64_t axes[TFS_MAX_RANK];
	uint8_t before[TFS_MAX_RANK];

	if (!parse_permutation(order, rank, axes))
		return tfs_corrupt(ctx, "the order does not name each axis once");
	memcpy(before, level->order, sizeof(before));
	for (size_t i = 0; i < rank; i++)
		level->order[i] = before[axes[i]];
	return 0;
}

static int parse_separator(struct tfs_zarr_layout *layout, struct tfs_json value,
			   struct tfs_ctx *ctx)
{
	if (!tfs_zarr_is_given(value))
		layout->separator = layout->keys_start_with_c ? '/' : '.';
	else if (tfs_json_is(value, "/"))
		layout->separator = '/';
	else if (tfs_json_is(value, "."))
		layout->separator = '.';
	else
		return tfs_zarr_unsupported(ctx, "key separator", value);
	return 0;
}

static int add_v2_codec(struct tfs_zarr_codecs *list, struct tfs_json codec, struct tfs_ctx *ctx)
{
	return tfs_zarr_add_codec(
		list, (struct tfs_zarr_extension){tfs_json_get(codec, "id"), codec}, ctx);
}

static int add_v2_codecs(struct tfs_zarr_chain *chain, struct tfs_json metadata,
			 struct tfs_zarr_type type, struct tfs_ctx *ctx)
{
	struct tfs_zarr_codecs list = start_codecs(chain, 2, type.dtype);
	struct tfs_json filters = tfs_json_get(metadata, "filters"), filter;
	struct tfs_json compressor = tfs_json_get(metadata, "compressor");
	struct tfs_json_walk walk = tfs_json_items(filters);
	int rc;

	if (tfs_zarr_is_given(filters) && tfs_json_type(filters) != TFS_JSON_ARRAY)
		return tfs_corrupt(ctx, "the filters are not a list");
	rc = tfs_zarr_add_swap(chain, type, ctx);
	while (!rc && tfs_json_next_item(&walk, &filter))
		rc = add_v2_codec(&list, filter, ctx);
	return rc || !tfs_zarr_is_given(compressor) ? rc : add_v2_codec(&list, compressor, ctx);
}

static int parse_v2(struct tfs_zarr_layout *layout, struct tfs_json metadata,
		    struct tfs_zarr_type type, struct tfs_ctx *ctx)
{
	struct tfs_json separator = tfs_json_get(metadata, "dimension_separator");
	int rc = parse_separator(layout, separator, ctx);

	layout->may_be_nested = !tfs_zarr_is_given(separator) && layout->rank > 1;
	if (!rc)
		rc = add_level(layout, tfs_json_get(metadata, "chunks"), NULL, &layout->file, ctx);
	if (!rc)
		rc = transpose(layout->file, layout->rank, tfs_json_get(metadata, "order"), ctx);
	if (!rc)
		rc = add_v2_codecs(&layout->file->chain, metadata, type, ctx);
	return rc ? rc : finish_chunk(layout, layout->file, ctx);
}

/* The codecs after "bytes" or "sharding_indexed". */
static int add_remaining(struct tfs_zarr_codecs *list, struct tfs_json_walk *walk,
			 struct tfs_ctx *ctx)
{
	struct tfs_zarr_extension codec;
	int rc = 0;

	while (!rc && next_extension(walk, &codec))
		rc = tfs_zarr_is_filter(codec.name)
			     ? tfs_zarr_unsupported(ctx, "position of the filter", codec.name)
			     : tfs_zarr_add_codec(list, codec, ctx);
	return rc;
}

static int parse_index(struct tfs_zarr_level *shard, struct tfs_json config, struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_items(tfs_json_get(config, "index_codecs"));
	struct tfs_json location = tfs_json_get(config, "index_location");
	struct tfs_zarr_codecs list = start_codecs(&shard->index_chain, 3, &tfs_dtypes[TFS_U64]);
	struct tfs_zarr_extension first;
	int rc;

	shard->index_at_start = tfs_json_is(location, "start");
	if (location.len && !shard->index_at_start && !tfs_json_is(location, "end"))
		return tfs_zarr_unsupported(ctx, "index location", location);
	next_extension(&walk, &first);
	rc = tfs_zarr_add_bytes_codec(&list, first, ctx);
	if (!rc)
		rc = add_remaining(&list, &walk, ctx);
	if (!rc && tfs_zarr_chain_compresses(&shard->index_chain))
		return tfs_corrupt(ctx, "a shard's index cannot be compressed");
	return rc;
}

static int finish_shard(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *shard,
			struct tfs_ctx *ctx)
{
	const struct tfs_zarr_level *inner = shard->inner;
	uint64_t counts[TFS_MAX_RANK], packed;
	int rc;

	for (size_t i = 0; i < layout->rank; i++) {
		if (shard->shape[i] % inner->shape[i])
			return tfs_corrupt(ctx,
					   "the inner chunk shape does not divide the shard's");
		counts[i] = shard->shape[i] / inner->shape[i];
	}
	shard->index_bytes = TFS_ZARR_ENTRY_BYTES;
	rc = multiply_up(&shard->index_bytes, counts, layout->rank, "a shard's index", ctx);
	if (rc)
		return rc;
	packed = shard->index_bytes / TFS_ZARR_ENTRY_BYTES *
			 tfs_zarr_chain_bound(&inner->chain, inner->bytes) +
		 tfs_zarr_chain_bound(&shard->index_chain, shard->index_bytes);
	/* A writer may leave gaps. */
	shard->bytes = tfs_min(2 * packed, TFS_MAX_CHUNK_BYTES);
	return 0;
}

static int parse_codecs(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *level,
			struct tfs_json codecs, unsigned depth, struct tfs_ctx *ctx);

static int parse_shard(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *shard,
		       struct tfs_zarr_extension codec, unsigned depth, struct tfs_ctx *ctx)
{
	struct tfs_json config = codec.config;
	int rc = tfs_zarr_check_settings(
		codec, TFS_ZARR_KEYS("chunk_shape", "codecs", "index_codecs", "index_location"),
		ctx);

	if (rc)
		return rc;
	if (shard->chain.count)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "a filter on whole shards is not supported");
	if (depth == TFS_ZARR_MAX_SHARD_DEPTH)
		return tfs_fail(ctx, TFS_ELIMIT, "shards nest deeper than the limit of %d",
				TFS_ZARR_MAX_SHARD_DEPTH);
	rc = add_level(layout, tfs_json_get(config, "chunk_shape"), shard->order, &shard->inner,
		       ctx);
	if (!rc)
		rc = parse_codecs(layout, shard->inner, tfs_json_get(config, "codecs"), depth + 1,
				  ctx);
	if (!rc)
		rc = parse_index(shard, config, ctx);
	return rc ? rc : finish_shard(layout, shard, ctx);
}

static int parse_chunk(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *chunk,
		       struct tfs_zarr_codecs *list, struct tfs_zarr_extension codec,
		       struct tfs_ctx *ctx)
{
	int rc = finish_chunk(layout, chunk, ctx);

	/* zarr-python flattens such a chunk in an order that the metadata does not record. */
	if (!rc && chunk->transposed && list->flattened)
		return tfs_fail(
			ctx, TFS_EUNSUPPORTED,
			"a transpose with delta, fixedscaleoffset or packbits is not supported");
	return rc ? rc : tfs_zarr_add_bytes_codec(list, codec, ctx);
}

static int add_transpose(struct tfs_zarr_level *level, size_t rank, struct tfs_zarr_extension codec,
			 struct tfs_ctx *ctx)
{
	int rc = tfs_zarr_check_settings(codec, TFS_ZARR_KEYS("order"), ctx);

	return rc ? rc : transpose(level, rank, tfs_json_get(codec.config, "order"), ctx);
}

static int parse_codecs(const struct tfs_zarr_layout *layout, struct tfs_zarr_level *level,
			struct tfs_json codecs, unsigned depth, struct tfs_ctx *ctx)
{
	struct tfs_zarr_codecs list = start_codecs(&level->chain, 3, layout->dtype);
	struct tfs_json_walk walk = tfs_json_items(codecs);
	struct tfs_zarr_extension codec;
	int rc = 0;

	while (!rc && next_extension(&walk, &codec)) {
		if (tfs_json_is(codec.name, "transpose"))
			rc = add_transpose(level, layout->rank, codec, ctx);
		else if (tfs_zarr_is_filter(codec.name))
			rc = tfs_zarr_add_codec(&list, codec, ctx);
		else
			break;
	}
	if (rc)
		return rc;
	if (tfs_json_is(codec.name, "sharding_indexed"))
		rc = parse_shard(layout, level, codec, depth, ctx);
	else
		rc = parse_chunk(layout, level, &list, codec, ctx);
	return rc ? rc : add_remaining(&list, &walk, ctx);
}

static bool is_empty_list(struct tfs_json value)
{
	return tfs_json_type(value) == TFS_JSON_ARRAY && !tfs_json_count(value);
}

/* A member that we do not know may change the meaning of the chunks, unless it says otherwise. */
static int check_v3_members(struct tfs_json metadata, struct tfs_ctx *ctx)
{
	const char *const *known = TFS_ZARR_KEYS("zarr_format", "node_type", "shape", "data_type",
						 "chunk_grid", "chunk_key_encoding", "fill_value",
						 "codecs", "attributes", "dimension_names");
	struct tfs_json_walk walk = tfs_json_members(metadata);
	struct tfs_json key, value;

	while (tfs_json_next_member(&walk, &key, &value)) {
		struct tfs_json needed = tfs_json_get(value, "must_understand");

		if (tfs_zarr_is_one_of(key, known) || !tfs_zarr_is_given(value) ||
		    (tfs_json_is(key, "storage_transformers") && is_empty_list(value)) ||
		    (tfs_json_type(needed) == TFS_JSON_BOOL && !tfs_json_is_true(needed)))
			continue;
		return tfs_zarr_unsupported(ctx, "extension", key);
	}
	return 0;
}

static int parse_v3(struct tfs_zarr_layout *layout, struct tfs_json metadata, struct tfs_ctx *ctx)
{
	struct tfs_zarr_extension grid = tfs_zarr_extension(tfs_json_get(metadata, "chunk_grid"));
	struct tfs_zarr_extension keys =
		tfs_zarr_extension(tfs_json_get(metadata, "chunk_key_encoding"));
	int rc = check_v3_members(metadata, ctx);

	if (rc)
		return rc;
	if (!tfs_json_is(grid.name, "regular"))
		return tfs_zarr_unsupported(ctx, "chunk grid", grid.name);
	layout->keys_start_with_c = tfs_json_is(keys.name, "default");
	if (!layout->keys_start_with_c && !tfs_json_is(keys.name, "v2"))
		return tfs_zarr_unsupported(ctx, "chunk key encoding", keys.name);
	rc = tfs_zarr_check_settings(grid, TFS_ZARR_KEYS("chunk_shape"), ctx);
	if (!rc)
		rc = tfs_zarr_check_settings(keys, TFS_ZARR_KEYS("separator"), ctx);
	if (!rc)
		rc = parse_separator(layout, tfs_json_get(keys.config, "separator"), ctx);
	if (!rc)
		rc = add_level(layout, tfs_json_get(grid.config, "chunk_shape"), NULL,
			       &layout->file, ctx);
	return rc ? rc
		  : parse_codecs(layout, layout->file, tfs_json_get(metadata, "codecs"), 0, ctx);
}

static int parse_layout(struct tfs_zarr_layout *layout, struct tfs_json metadata, unsigned version,
			struct tfs_ctx *ctx)
{
	struct tfs_zarr_type type;
	int rc = tfs_zarr_parse_type(tfs_json_get(metadata, version == 2 ? "dtype" : "data_type"),
				     &type, ctx);

	if (rc)
		return rc;
	/* In version 3 the byte order belongs to the "bytes" codec. */
	if (version == 3 && type.big_endian)
		return tfs_zarr_unsupported(ctx, "data type", tfs_json_get(metadata, "data_type"));
	layout->dtype = type.dtype;
	layout->is_time = type.is_time;
	layout->encoding = tfs_zarr_encoding(metadata);
	rc = tfs_shape_bytes(type.dtype, layout->shape, layout->rank, &layout->nbytes, ctx);
	if (!rc)
		rc = version == 2 ? parse_v2(layout, metadata, type, ctx)
				  : parse_v3(layout, metadata, ctx);
	return rc ? rc
		  : tfs_zarr_parse_fill(tfs_json_get(metadata, "fill_value"), type, layout->fill,
					ctx);
}

int tfs_zarr_layout_parse(struct tfs_json metadata, unsigned version, struct tfs_zarr_layout **out,
			  struct tfs_ctx *ctx)
{
	struct tfs_zarr_layout *layout;
	uint64_t shape[TFS_MAX_RANK];
	size_t rank;
	int rc = tfs_shape_from_json(tfs_json_get(metadata, "shape"), shape, &rank, ctx);

	if (rc)
		return rc;
	layout = calloc(1, sizeof(*layout) + rank * sizeof(*shape));
	if (!layout)
		return tfs_no_memory(ctx);
	layout->rank = rank;
	memcpy(layout->shape, shape, rank * sizeof(*shape));
	rc = parse_layout(layout, metadata, version, ctx);
	if (rc)
		tfs_zarr_layout_free(layout);
	else
		*out = layout;
	return rc;
}

void tfs_zarr_layout_free(struct tfs_zarr_layout *layout)
{
	if (!layout)
		return;
	for (struct tfs_zarr_level *level = layout->file, *inner; level; level = inner) {
		inner = level->inner;
		tfs_zarr_chain_free(&level->chain);
		tfs_zarr_chain_free(&level->index_chain);
		free(level);
	}
	free(layout);
}

uint64_t tfs_zarr_encoding(struct tfs_json metadata)
{
	struct tfs_json_walk walk = tfs_json_members(metadata);
	struct tfs_json key, value;
	uint64_t hash = 0;

	while (tfs_json_next_member(&walk, &key, &value))
		if (!tfs_json_is(key, "shape") && !tfs_json_is(key, "attributes"))
			hash += tfs_hash(value.text, value.len, tfs_hash(key.text, key.len, 0));
	return hash;
}
