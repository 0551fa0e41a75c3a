/*
 * A string is a length and that many bytes. A metadata entry is a string, a u32 type and a value.
 * An array is a u32 type, a count and the items, which may be arrays again. Nothing records an
 * array's size in bytes, so the way past one of strings leads through all their lengths.
 */
#include "config.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "format/gguf/gguf.h"

/* An array of a few arrays counts as long once it takes this much of the file. */
#define LONG_NESTED_BYTES (64 * TFS_KIB)

enum value_type {
	U8,
	I8,
	U16,
	I16,
	U32,
	I32,
	F32,
	BOOL,
	STRING,
	ARRAY,
	U64,
	I64,
	F64,
	TYPES
};

/* For strings and arrays, the least that one takes. */
static const uint8_t value_bytes[TYPES] = {
	[U8] = 1,   [I8] = 1,	  [U16] = 2,   [I16] = 2, [U32] = 4, [I32] = 4, [F32] = 4,
	[BOOL] = 1, [STRING] = 4, [ARRAY] = 8, [U64] = 8, [I64] = 8, [F64] = 8,
};

struct array {
	enum value_type type;
	uint64_t count;
};

/* What it takes to read an array again. The parser has no window yet. */
struct long_array {
	struct tfs_gguf_parser parser;
	struct array array;
};

/* Fails unless `count` more items of `item_bytes` stay within the limits on a header. */
static int check_room(const struct tfs_gguf_parser *parser, uint64_t count, size_t item_bytes,
		      struct tfs_ctx *ctx)
{
	uint64_t bytes;

	if (tfs_mul(count, item_bytes, &bytes) &&
	    tfs_fits(parser->input.offset, bytes, TFS_MAX_HEADER_BYTES))
		return 0;
	return tfs_fail(ctx, TFS_ELIMIT, "the header is over the limit of %s",
			tfs_size_text(TFS_MAX_HEADER_BYTES).text);
}

int tfs_gguf_number(struct tfs_gguf_parser *parser, size_t width, uint64_t *number,
		    struct tfs_ctx *ctx)
{
	const uint8_t *bytes;
	int rc = tfs_input_take(&parser->input, width, &bytes, ctx);

	*number = rc ? 0 : tfs_load_uint(bytes, width, parser->big_endian);
	return rc;
}

static int read_length(struct tfs_gguf_parser *parser, uint64_t *len, struct tfs_ctx *ctx)
{
	int rc = tfs_gguf_number(parser, parser->length_bytes, len, ctx);

	return rc ? rc : check_room(parser, *len, 1, ctx);
}

static int read_string(struct tfs_gguf_parser *parser, struct tfs_text *text, struct tfs_ctx *ctx)
{
	const uint8_t *bytes = NULL;
	uint64_t len;
	int rc = read_length(parser, &len, ctx);

	if (!rc)
		rc = tfs_input_take(&parser->input, len, &bytes, ctx);
	*text = rc ? tfs_text_of("") : (struct tfs_text){(const char *)bytes, (size_t)len};
	return rc;
}

static bool drop_nul(struct tfs_text *text)
{
	if (!text->len || text->data[text->len - 1])
		return false;
	text->len--;
	return true;
}

int tfs_gguf_name(struct tfs_gguf_parser *parser, struct tfs_text *name, struct tfs_ctx *ctx)
{
	int rc = read_string(parser, name, ctx);

	parser->counts_nul = parser->may_count_nul && drop_nul(name);
	return rc;
}

static int read_type(struct tfs_gguf_parser *parser, enum value_type *type, struct tfs_ctx *ctx)
{
	uint64_t number;
	int rc = tfs_gguf_number(parser, 4, &number, ctx);

	if (number >= TYPES)
		return tfs_corrupt(ctx, "%" PRIu64 " is not a type of value", number);
	*type = (enum value_type)number;
	return rc;
}

static int read_array_head(struct tfs_gguf_parser *parser, struct array *array, struct tfs_ctx *ctx)
{
	int rc = read_type(parser, &array->type, ctx);

	if (!rc)
		rc = tfs_gguf_number(parser, parser->length_bytes, &array->count, ctx);
	return rc ? rc : check_room(parser, array->count, value_bytes[array->type], ctx);
}

static void put_number(struct tfs_json_writer *out, enum value_type type, uint64_t bits)
{
	uint64_t sign = UINT64_C(1) << (8 * value_bytes[type] - 1);

	if (type == I8 || type == I16 || type == I32 || type == I64)
		tfs_json_put_i64(out, (int64_t)((bits ^ sign) - sign));
	else if (type == F32 || type == F64)
		tfs_json_put_double(out, type == F32 ? tfs_float_of_bits((uint32_t)bits)
						     : tfs_double_of_bits(bits));
	else if (type == BOOL)
		tfs_json_put_bool(out, bits != 0);
	else
		tfs_json_put_u64(out, bits);
}

static int copy_scalar(struct tfs_gguf_parser *parser, enum value_type type,
		       struct tfs_json_writer *out, struct tfs_ctx *ctx)
{
	struct tfs_text text;
	uint64_t bits;
	int rc;

	if (type == STRING) {
		rc = read_string(parser, &text, ctx);
		if (parser->counts_nul)
			drop_nul(&text);
		tfs_json_put_text(out, text);
	} else {
		rc = tfs_gguf_number(parser, value_bytes[type], &bits, ctx);
		put_number(out, type, bits);
	}
	return rc;
}

static int skip_scalars(struct tfs_gguf_parser *parser, struct array array, struct tfs_ctx *ctx)
{
	if (array.type != STRING) {
		parser->input.offset += array.count * value_bytes[array.type];
		return 0;
	}
	for (uint64_t i = 0, len; i < array.count; i++) {
		int rc = read_length(parser, &len, ctx);

		if (rc)
			return rc;
		parser->input.offset += len;
	}
	return 0;
}

/* Writes the items that follow an array's head; with no `out`, only moves past them. */
static int walk_array(struct tfs_gguf_parser *parser, struct array array, unsigned depth,
		      struct tfs_json_writer *out, struct tfs_ctx *ctx)
{
	struct array inner;
	int rc = 0;

	if (depth > TFS_MAX_NESTING)
		return tfs_fail(ctx, TFS_ELIMIT, "arrays nest deeper than the limit of %d",
				TFS_MAX_NESTING);
	if (!out && array.type != ARRAY)
		return skip_scalars(parser, array, ctx);
	if (out)
		tfs_json_begin_array(out);
	for (uint64_t i = 0; !rc && i < array.count; i++) {
		if (array.type != ARRAY)
			rc = copy_scalar(parser, array.type, out, ctx);
		else if (!(rc = read_array_head(parser, &inner, ctx)))
			rc = walk_array(parser, inner, depth + 1, out, ctx);
		if (!rc && out)
			rc = tfs_buf_check(out->out, ctx);
	}
	if (out)
		tfs_json_end_array(out);
	return rc;
}

static int write_long_array(const void *arg, struct tfs_json_writer *out, struct tfs_ctx *ctx)
{
	struct long_array again = *(const struct long_array *)arg;
	int rc = walk_array(&again.parser, again.array, 1, out, ctx);

	tfs_input_free(&again.parser.input);
	return rc;
}

static int add_long_array(const struct long_array *start, struct tfs_text key,
			  struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_metadata entry = {
		.key = key,
		.value = {"", 0},
		.long_count = start->array.count,
		.write = write_long_array,
		.arg = tfs_arena_copy(&model->arena, start, sizeof(*start)),
	};

	return entry.arg ? tfs_model_add_long_array(model, &entry, ctx) : tfs_no_memory(ctx);
}

/* Moves past an array. Unless it proves long, moves back and writes it. */
static int read_array(struct tfs_gguf_parser *parser, struct tfs_text key,
		      struct tfs_json_writer *out, struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct long_array start = {.parser = *parser};
	int rc = read_array_head(parser, &start.array, ctx);
	uint64_t offset = parser->input.offset;

	start.parser.input = (struct tfs_input){.source = parser->input.source, .offset = offset};
	if (!rc)
		rc = walk_array(parser, start.array, 1, NULL, ctx);
	if (rc)
		return rc;
	if (start.array.count > TFS_LONG_ARRAY_ITEMS ||
	    (start.array.type == ARRAY && parser->input.offset - offset > LONG_NESTED_BYTES))
		return add_long_array(&start, key, model, ctx);
	parser->input.offset = offset;
	return walk_array(parser, start.array, 1, out, ctx);
}

/* `json` is scratch space. */
static int read_value(struct tfs_gguf_parser *parser, struct tfs_text key, struct tfs_buf *json,
		      struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_json_writer out = {.out = json, .compact = true};
	enum value_type type;
	int rc = read_type(parser, &type, ctx);

	if (rc)
		return rc;
	tfs_buf_truncate(json, 0);
	rc = type == ARRAY ? read_array(parser, key, &out, model, ctx)
			   : copy_scalar(parser, type, &out, ctx);
	if (!rc)
		rc = tfs_buf_check(json, ctx);
	return rc || !json->len ? rc : tfs_model_add_metadata(model, key, tfs_json_in(json), ctx);
}

static int read_key(struct tfs_gguf_parser *parser, struct tfs_buf *key, struct tfs_model *model,
		    struct tfs_ctx *ctx)
{
	struct tfs_text name;
	int rc = tfs_gguf_name(parser, &name, ctx);

	if (rc)
		return rc;
	if (!name.len)
		return tfs_corrupt(ctx, "a metadata key is empty");
	tfs_buf_truncate(key, 0);
	tfs_buf_add(key, name.data, name.len);
	if (tfs_model_find_metadata(model, name))
		rc = tfs_model_warn(model, ctx, "key %.*s appears twice; the first one is shown",
				    TFS_QUOTE(name));
	return rc ? rc : tfs_buf_check(key, ctx);
}

int tfs_gguf_read_metadata(struct tfs_gguf_parser *parser, uint64_t count, struct tfs_model *model,
			   struct tfs_ctx *ctx)
{
	struct tfs_buf key = {0}, json = {0};
	/* The least entry is a length, a key of one byte, a type and a value of one byte. */
	int rc = check_room(parser, count, parser->length_bytes + 6, ctx);

	for (uint64_t i = 0; !rc && i < count; i++) {
		rc = read_key(parser, &key, model, ctx);
		if (rc)
			break;
		rc = read_value(parser, tfs_text_in(&key), &json, model, ctx);
		if (rc == -TFS_ECORRUPT || rc == -TFS_ELIMIT)
			tfs_error_prefix(ctx, "key %.*s", TFS_QUOTE(tfs_text_in(&key)));
	}
	tfs_buf_free(&key);
	tfs_buf_free(&json);
	return rc;
}
