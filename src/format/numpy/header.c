/*
 * The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }. A
 * descr is a byte order, a kind and a size, or for a record a list of (name, descr) and
 * (name, descr, shape), which includes any padding. A field's descr may be (descr, shape).
 */
#include "config.h"

#include "format/numpy/header.h"

#include "base/math.h"

#define UCS4_BYTES 4

struct parser {
	const char *at;
	const char *end;
	struct tfs_npy_header *header;
	struct tfs_ctx *ctx;
};

static int malformed(struct parser *parser)
{
	return tfs_corrupt(parser->ctx, "the array's header is malformed");
}

static bool is_one_of(char byte, const char *set)
{
	return byte && strchr(set, byte);
}

static size_t count_digits(const char *at, const char *end)
{
	const char *start = at;

	while (at < end && *at >= '0' && *at <= '9')
		at++;
	return (size_t)(at - start);
}

static void skip_space(struct parser *parser)
{
	while (parser->at < parser->end && is_one_of(*parser->at, " \t\r\n"))
		parser->at++;
}

static bool take(struct parser *parser, const char *token)
{
	skip_space(parser);
	if (!tfs_text_starts((struct tfs_text){parser->at, (size_t)(parser->end - parser->at)},
			     token))
		return false;
	parser->at += strlen(token);
	return true;
}

/* After an item: true if a comma or the closing bracket follows. Only the comma is taken. */
static bool end_item(struct parser *parser, char closing)
{
	return take(parser, ",") || (parser->at < parser->end && *parser->at == closing);
}

/* Escapes are left as they are. Python 2 puts a "u" before some strings. */
static bool take_string(struct parser *parser, struct tfs_text *text)
{
	const char *start;

	if (!take(parser, "'") && !take(parser, "\"") && !take(parser, "u'"))
		return false;
	for (start = parser->at; parser->at < parser->end; parser->at++) {
		if (*parser->at == start[-1]) {
			*text = (struct tfs_text){start, (size_t)(parser->at++ - start)};
			return true;
		}
		if (*parser->at == '\\' && parser->at + 1 < parser->end)
			parser->at++;
	}
	return false;
}

/* Python 2 puts an "L" after some integers. */
static bool take_number(struct parser *parser, uint64_t *number)
{
	struct tfs_text digits;

	skip_space(parser);
	digits = (struct tfs_text){parser->at, count_digits(parser->at, parser->end)};
	parser->at += digits.len;
	take(parser, "L");
	return tfs_text_to_u64(digits, number);
}

static int parse_shape(struct parser *parser, uint64_t *shape, size_t *rank)
{
	if (!take(parser, "("))
		return malformed(parser);
	for (*rank = 0; !take(parser, ")"); ++*rank) {
		if (*rank == TFS_MAX_RANK)
			return tfs_fail_rank(parser->ctx);
		if (!take_number(parser, &shape[*rank]) || !end_item(parser, ')'))
			return malformed(parser);
	}
	return 0;
}

/* Such as "<f4", "|S3", "<M8[ns]" or "|O". */
static int parse_code(struct parser *parser, struct tfs_text code, uint64_t *bytes,
		      const struct tfs_dtype **dtype)
{
	const char *end = code.data + code.len;
	const char *kind = code.data + (code.len && is_one_of(code.data[0], "<>|="));

	*bytes = 0;
	if (kind < end && *kind == 'O') {
		parser->header->has_objects = true;
		return 0;
	}
	if (kind < end && is_one_of(*kind, "biufcmMSUV")) {
		struct tfs_text digits = {kind + 1, count_digits(kind + 1, end)};
		const char *rest = digits.data + digits.len;

		if (tfs_text_to_u64(digits, bytes) &&
		    (rest == end || (is_one_of(*kind, "mM") && *rest == '[')) &&
		    (*kind != 'U' || tfs_mul(*bytes, UCS4_BYTES, bytes))) {
			*dtype = tfs_dtype_of_kind(*kind, *bytes);
			return 0;
		}
	}
	return tfs_fail(parser->ctx, TFS_EUNSUPPORTED, "unsupported dtype %.*s", TFS_QUOTE(code));
}

static int parse_type(struct parser *parser, unsigned depth, uint64_t *bytes);

/* A name may be a pair of a title and a name. */
static bool skip_name(struct parser *parser)
{
	struct tfs_text name;
	uint64_t title;

	if (!take(parser, "("))
		return take_string(parser, &name);
	return (take_string(parser, &name) || take_number(parser, &title)) && take(parser, ",") &&
	       take_string(parser, &name) && take(parser, ")");
}

/* The end of a tuple: a type, perhaps a shape, and the bracket. */
static int parse_shaped_type(struct parser *parser, unsigned depth, uint64_t *bytes)
{
	uint64_t shape[TFS_MAX_RANK], elements;
	size_t rank = 0;
	int rc = parse_type(parser, depth + 1, bytes);

	if (!rc && take(parser, ","))
		rc = parse_shape(parser, shape, &rank);
	if (!rc && (!take(parser, ")") || !tfs_shape_elements(shape, rank, &elements) ||
		    !tfs_mul(*bytes, elements, bytes)))
		return malformed(parser);
	return rc;
}

static int parse_record(struct parser *parser, unsigned depth, uint64_t *bytes)
{
	if (!take(parser, "["))
		return malformed(parser);
	for (*bytes = 0; !take(parser, "]");) {
		uint64_t field_bytes = 0;
		int rc = take(parser, "(") && skip_name(parser) && take(parser, ",")
				 ? parse_shaped_type(parser, depth, &field_bytes)
				 : malformed(parser);

		if (rc)
			return rc;
		if (!tfs_add(*bytes, field_bytes, bytes) || !end_item(parser, ']'))
			return malformed(parser);
	}
	return 0;
}

static int parse_type(struct parser *parser, unsigned depth, uint64_t *bytes)
{
	const struct tfs_dtype *dtype;
	struct tfs_text code;

	if (take_string(parser, &code))
		return parse_code(parser, code, bytes, &dtype);
	if (depth == TFS_MAX_NESTING)
		return tfs_fail(parser->ctx, TFS_ELIMIT,
				"its dtype is nested deeper than the limit of %d", TFS_MAX_NESTING);
	return take(parser, "(") ? parse_shaped_type(parser, depth, bytes)
				 : parse_record(parser, depth, bytes);
}

static int parse_descr(struct parser *parser)
{
	struct tfs_npy_header *header = parser->header;
	int rc;

	if (take_string(parser, &header->descr)) {
		rc = parse_code(parser, header->descr, &header->element_bytes, &header->dtype);
		header->big_endian = header->dtype && header->descr.data[0] == '>';
		return rc;
	}
	header->descr.data = parser->at;
	rc = parse_record(parser, 0, &header->element_bytes);
	header->descr.len = (size_t)(parser->at - header->descr.data);
	return rc;
}

static int parse_order(struct parser *parser)
{
	parser->header->fortran_order = take(parser, "True");
	return parser->header->fortran_order || take(parser, "False") ? 0 : malformed(parser);
}

static int parse_array_shape(struct parser *parser)
{
	return parse_shape(parser, parser->header->shape, &parser->header->rank);
}

static const struct {
	const char *key;
	int (*parse)(struct parser *parser);
} members[] = {
	{"descr", parse_descr},
	{"fortran_order", parse_order},
	{"shape", parse_array_shape},
};

static int parse_member(struct parser *parser, bool *seen)
{
	struct tfs_text key;

	if (!take_string(parser, &key) || !take(parser, ":"))
		return malformed(parser);
	for (size_t i = 0; i < TFS_COUNT(members); i++) {
		if (tfs_text_is(key, members[i].key) && !seen[i]) {
			seen[i] = true;
			return members[i].parse(parser);
		}
	}
	return malformed(parser);
}

int tfs_npy_parse_header(struct tfs_text text, struct tfs_npy_header *header, struct tfs_ctx *ctx)
{
	struct parser parser = {text.data, text.data + text.len, header, ctx};
	bool seen[TFS_COUNT(members)] = {0};

	*header = (struct tfs_npy_header){0};
	if (!take(&parser, "{"))
		return malformed(&parser);
	for (size_t i = 0; i < TFS_COUNT(members); i++) {
		int rc = parse_member(&parser, seen);

		if (rc)
			return rc;
		if (!end_item(&parser, '}'))
			return malformed(&parser);
	}
	if (!take(&parser, "}"))
		return malformed(&parser);
	skip_space(&parser);
	return parser.at == parser.end ? 0 : malformed(&parser);
}
