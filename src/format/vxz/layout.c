#include "config.h"

#include "format/vxz/layout.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/limits.h"
#include "base/math.h"
#include "format/vxz/octree.h"

#define NOT_FOUND SIZE_MAX

struct parser {
	struct tfs_vxz_layout *layout;
	uint64_t data_start;
	uint64_t chunk_bytes; /* of the chunks so far */
	struct tfs_hash_table attribute_names;
	struct tfs_buf text;
	struct tfs_ctx *ctx;
};

/* The members of the header that matter. */
struct fields {
	struct tfs_json voxels, edge, filter, compression, interleave, attributes, chunks;
};

static struct fields split_header(struct tfs_json header)
{
	struct tfs_json_walk walk = tfs_json_members(header);
	struct fields fields = {0};
	struct tfs_json key, value;

	while (tfs_json_next_member(&walk, &key, &value)) {
		if (tfs_json_is(key, "num_voxel"))
			fields.voxels = value;
		else if (tfs_json_is(key, "chunk_size"))
			fields.edge = value;
		else if (tfs_json_is(key, "filter"))
			fields.filter = value;
		else if (tfs_json_is(key, "compression"))
			fields.compression = value;
		else if (tfs_json_is(key, "attr_interleave"))
			fields.interleave = value;
		else if (tfs_json_is(key, "attr"))
			fields.attributes = value;
		else if (tfs_json_is(key, "chunks"))
			fields.chunks = value;
	}
	return fields;
}

/* Returns the position of the value among the names, which NULL ends, or an error. */
static int choose(struct tfs_json value, const char *key, const char *const *names,
		  struct tfs_ctx *ctx)
{
	for (int i = 0; names[i]; i++)
		if (tfs_json_is(value, names[i]))
			return i;
	if (tfs_json_type(value) != TFS_JSON_STRING)
		return tfs_corrupt(ctx, "the header names no %s", key);
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "the %s %.*s is unknown", key,
			(int)tfs_min(value.len, 40), value.text);
}

static int parse_encoding(struct tfs_vxz_layout *layout, const struct fields *fields,
			  struct tfs_ctx *ctx)
{
	static const char *const filters[] = {"none", "parent", "neighbor", NULL};
	static const char *const interleaves[] = {"none", "as_is", "all", NULL};
	static const char *const compressions[] = {"none", "deflate", "lzma", "zstd", NULL};
	static const enum tfs_codec codecs[] = {TFS_CODEC_NONE, TFS_CODEC_DEFLATE, TFS_CODEC_LZMA2,
						TFS_CODEC_ZSTD};
	int choice = choose(fields->filter, "filter", filters, ctx);

	if (choice < 0)
		return choice;
	layout->filter = (enum tfs_vxz_filter)choice;
	choice = choose(fields->interleave, "attr_interleave", interleaves, ctx);
	if (choice < 0)
		return choice;
	layout->interleave = (enum tfs_vxz_interleave)choice;
	choice = choose(fields->compression, "compression", compressions, ctx);
	if (choice < 0)
		return choice;
	layout->codec = codecs[choice];
	return 0;
}

static int parse_sizes(struct tfs_vxz_layout *layout, const struct fields *fields,
		       struct tfs_ctx *ctx)
{
	uint64_t edge;

	if (!tfs_json_u64(fields->voxels, &layout->voxels))
		return tfs_corrupt(ctx, "num_voxel is not a whole number");
	if (!tfs_json_u64(fields->edge, &edge) || edge < 2 || (edge & (edge - 1)))
		return tfs_corrupt(ctx, "chunk_size is not a power of two from 2 up");
	layout->depth = (unsigned)__builtin_ctzll(edge);
	if (layout->depth > TFS_OCTREE_MAX_DEPTH)
		return tfs_fail(ctx, TFS_ELIMIT, "chunk_size is over the limit of %d",
				1 << TFS_OCTREE_MAX_DEPTH);
	return 0;
}

static size_t find_attribute(const struct parser *parser, struct tfs_text name)
{
	const struct tfs_vxz_attribute *found =
		TFS_FIND(&parser->attribute_names, &parser->layout->attributes, name, name);

	return found ? (size_t)(found - parser->layout->attributes.items) : NOT_FOUND;
}

static int check_name(const struct parser *parser, struct tfs_text name)
{
	if (find_attribute(parser, name) != NOT_FOUND)
		return tfs_corrupt(parser->ctx, "attribute %.*s appears twice", TFS_QUOTE(name));
	if (parser->layout->interleave == TFS_VXZ_BY_ATTRIBUTE &&
	    (tfs_text_is(name, "svo") || tfs_text_is(name, "idx") || tfs_text_is(name, "ptr")))
		return tfs_corrupt(parser->ctx,
				   "attribute %.*s shares its key with a field of each chunk",
				   TFS_QUOTE(name));
	return 0;
}

static int add_attribute(struct parser *parser, struct tfs_text name, uint64_t channels)
{
	struct tfs_vxz_layout *layout = parser->layout;
	const size_t position = layout->attributes.count;
	struct tfs_vxz_attribute *added;

	if (position + 1 == TFS_MAX_TENSORS)
		return tfs_fail_too_many(parser->ctx, "tensors", TFS_MAX_TENSORS);
	if (!tfs_fits(layout->channels, channels, TFS_MAX_CHUNK_BYTES))
		return tfs_fail(parser->ctx, TFS_ELIMIT, "a voxel is over the chunk limit of %s",
				tfs_size_text(TFS_MAX_CHUNK_BYTES).text);
	name.data = tfs_arena_text(&layout->names, name.data, name.len);
	added = name.data ? TFS_PUSH(&layout->attributes) : NULL;
	if (!added || !tfs_hash_add_text(&parser->attribute_names, name, position))
		return tfs_no_memory(parser->ctx);
	*added = (struct tfs_vxz_attribute){name, (size_t)channels, layout->channels};
	layout->channels += added->channels;
	return 0;
}

static int parse_attribute(struct parser *parser, struct tfs_json pair)
{
	struct tfs_json_walk walk = tfs_json_items(pair);
	struct tfs_json name, count;
	uint64_t channels;
	int rc;

	if (!tfs_json_next_item(&walk, &name) || tfs_json_type(name) != TFS_JSON_STRING ||
	    !tfs_json_next_item(&walk, &count) || !tfs_json_u64(count, &channels))
		return tfs_corrupt(parser->ctx, "an item of attr is not a name and a number");
	rc = tfs_json_string(name, &parser->text, parser->ctx);
	if (!rc)
		rc = check_name(parser, tfs_text_in(&parser->text));
	return rc ? rc : add_attribute(parser, tfs_text_in(&parser->text), channels);
}

/* The key is NAME_CHANNEL. */
static size_t find_channel(const struct parser *parser, struct tfs_text key)
{
	const char *mark = memrchr(key.data, '_', key.len);
	const struct tfs_vxz_attribute *attribute;
	struct tfs_text digits;
	uint64_t channel;
	size_t at;

	if (!mark)
		return NOT_FOUND;
	digits = (struct tfs_text){mark + 1, key.len - (size_t)(mark + 1 - key.data)};
	at = find_attribute(parser, (struct tfs_text){key.data, (size_t)(mark - key.data)});
	if (at == NOT_FOUND || !tfs_text_to_u64(digits, &channel) ||
	    (digits.len > 1 && digits.data[0] == '0'))
		return NOT_FOUND;
	attribute = &parser->layout->attributes.items[at];
	return channel < attribute->channels ? attribute->first_channel + (size_t)channel
					     : NOT_FOUND;
}

static size_t find_stream(const struct parser *parser, struct tfs_text key)
{
	if (parser->layout->interleave == TFS_VXZ_BY_CHANNEL)
		return find_channel(parser, key);
	if (parser->layout->interleave == TFS_VXZ_BY_ATTRIBUTE)
		return find_attribute(parser, key);
	return tfs_text_is(key, "attr") ? 0 : NOT_FOUND;
}

/* Reads [offset, length], counted from the start of `outer`, which must contain it. */
static bool parse_range(struct tfs_json value, struct tfs_vxz_range outer,
			struct tfs_vxz_range *range)
{
	uint64_t pair[2];
	size_t count;

	if (!tfs_json_u64_array(value, pair, 2, &count) || count != 2 ||
	    !tfs_fits(pair[0], pair[1], outer.len))
		return false;
	*range = (struct tfs_vxz_range){outer.offset + pair[0], pair[1]};
	return true;
}

static bool parse_origin(struct tfs_json index, unsigned depth, int32_t origin[3])
{
	struct tfs_json_walk walk = tfs_json_items(index);
	struct tfs_json item;
	int64_t place;

	for (size_t axis = 0; axis < 3; axis++)
		if (!tfs_json_next_item(&walk, &item) || !tfs_json_i64(item, &place) ||
		    __builtin_mul_overflow(place, 1 << depth, &origin[axis]))
			return false;
	return !tfs_json_next_item(&walk, &item);
}

/* Fills `streams`, which are zeroed, from the chunk's members. */
static int locate_streams(struct parser *parser, struct tfs_json object, struct tfs_vxz_range whole,
			  struct tfs_vxz_range *streams)
{
	struct tfs_json_walk walk = tfs_json_members(object);
	struct tfs_json key, value;

	while (tfs_json_next_member(&walk, &key, &value)) {
		int rc = tfs_json_string(key, &parser->text, parser->ctx);
		size_t stream;

		if (rc)
			return rc;
		stream = find_stream(parser, tfs_text_in(&parser->text));
		if (stream != NOT_FOUND && !parse_range(value, whole, &streams[stream]))
			return tfs_corrupt(parser->ctx, "stream %.*s is not a range within it",
					   TFS_QUOTE(tfs_text_in(&parser->text)));
	}
	return 0;
}

static int lacks_stream(struct parser *parser)
{
	return tfs_corrupt(parser->ctx, "it lacks the stream of an attribute");
}

/* `room` is what the octree leaves of the chunk. */
static int parse_streams(struct parser *parser, struct tfs_json object, struct tfs_vxz_range whole,
			 uint64_t room)
{
	struct tfs_vxz_layout *layout = parser->layout;
	const size_t first = layout->streams.count;
	int rc;

	if (!layout->streams_per_chunk)
		return 0;
	if (layout->streams_per_chunk > object.len / strlen("\"\":[0,0]"))
		return lacks_stream(parser);
	for (size_t i = 0; i < layout->streams_per_chunk; i++)
		if (!TFS_PUSH(&layout->streams))
			return tfs_no_memory(parser->ctx);
	rc = locate_streams(parser, object, whole, &layout->streams.items[first]);
	for (size_t i = first; !rc && i < layout->streams.count; i++) {
		if (!layout->streams.items[i].offset)
			return lacks_stream(parser);
		if (layout->streams.items[i].len > room)
			return tfs_corrupt(parser->ctx, "its streams overlap");
		room -= layout->streams.items[i].len;
	}
	return rc;
}

static int parse_chunk(struct parser *parser, struct tfs_json object)
{
	struct tfs_vxz_layout *layout = parser->layout;
	struct tfs_vxz_range data = {parser->data_start, TFS_MAX_FILE_BYTES - parser->data_start};
	struct tfs_vxz_chunk *chunk = TFS_PUSH(&layout->chunks);
	struct tfs_vxz_range whole;

	if (!chunk)
		return tfs_no_memory(parser->ctx);
	if (!parse_origin(tfs_json_get(object, "idx"), layout->depth, chunk->origin))
		return tfs_corrupt(parser->ctx, "its idx does not give 32-bit coordinates");
	if (!parse_range(tfs_json_get(object, "ptr"), data, &whole))
		return tfs_corrupt(parser->ctx, "its ptr is not a range within any file");
	if (!parse_range(tfs_json_get(object, "svo"), whole, &chunk->octree))
		return tfs_corrupt(parser->ctx, "stream svo is not a range within it");
	layout->end = tfs_max(layout->end, whole.offset + whole.len);
	if (!tfs_add(parser->chunk_bytes, whole.len, &parser->chunk_bytes))
		parser->chunk_bytes = UINT64_MAX;
	return parse_streams(parser, object, whole, whole.len - chunk->octree.len);
}

static int parse_attributes(struct parser *parser, struct tfs_json list)
{
	struct tfs_vxz_layout *layout = parser->layout;
	struct tfs_json_walk walk = tfs_json_items(list);
	struct tfs_json item;
	int rc = 0;

	if (tfs_json_type(list) != TFS_JSON_ARRAY)
		return tfs_corrupt(parser->ctx, "attr is not a list");
	while (!rc && tfs_json_next_item(&walk, &item))
		rc = parse_attribute(parser, item);
	if (layout->interleave == TFS_VXZ_BY_CHANNEL)
		layout->streams_per_chunk = layout->channels;
	else if (layout->interleave == TFS_VXZ_BY_ATTRIBUTE)
		layout->streams_per_chunk = layout->attributes.count;
	else
		layout->streams_per_chunk = 1;
	return rc;
}

static int parse_chunks(struct parser *parser, struct tfs_json list)
{
	struct tfs_vxz_layout *layout = parser->layout;
	struct tfs_json_walk walk = tfs_json_items(list);
	struct tfs_json item;

	if (tfs_json_type(list) != TFS_JSON_ARRAY)
		return tfs_corrupt(parser->ctx, "chunks is not a list");
	for (size_t number = 0; tfs_json_next_item(&walk, &item); number++) {
		int rc = tfs_check_cancel(parser->ctx);

		if (!rc)
			rc = parse_chunk(parser, item);
		if (tfs_is_damage(rc))
			tfs_error_prefix(parser->ctx, "chunk %zu", number);
		if (rc)
			return rc;
	}
	/* Chunks that shared their bytes could make a small file cost any amount of work. */
	if (parser->chunk_bytes > layout->end - parser->data_start)
		return tfs_corrupt(parser->ctx, "its chunks overlap");
	if (layout->voxels < layout->chunks.count || layout->voxels > (uint64_t)layout->chunks.count
									      << 3 * layout->depth)
		return tfs_corrupt(parser->ctx, "num_voxel is not what %zu chunks can hold",
				   layout->chunks.count);
	return 0;
}

int tfs_vxz_layout_parse(struct tfs_vxz_layout *layout, struct tfs_json header, uint64_t data_start,
			 struct tfs_ctx *ctx)
{
	struct parser parser = {.layout = layout, .data_start = data_start, .ctx = ctx};
	struct fields fields = split_header(header);
	int rc = parse_sizes(layout, &fields, ctx);

	layout->end = data_start;
	if (!rc)
		rc = parse_encoding(layout, &fields, ctx);
	if (!rc)
		rc = parse_attributes(&parser, fields.attributes);
	if (!rc)
		rc = parse_chunks(&parser, fields.chunks);
	tfs_hash_free(&parser.attribute_names);
	tfs_buf_free(&parser.text);
	return rc;
}

void tfs_vxz_layout_free(struct tfs_vxz_layout *layout)
{
	free(layout->attributes.items);
	free(layout->chunks.items);
	free(layout->streams.items);
	tfs_arena_free(&layout->names);
}
