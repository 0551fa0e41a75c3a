#include "config.h"

#include "base/json.h"

#include <cJSON.h>
#include <math.h>
#include <stdlib.h>

#define ESCAPED_NUL "\\u0000"
#define UNICODE_ESCAPE_BYTES (sizeof(ESCAPED_NUL) - 1)
#define HIGH_SURROGATE 0xd800
#define LOW_SURROGATE 0xdc00

enum tfs_json_type tfs_json_type(struct tfs_json value)
{
	switch (value.len ? value.text[0] : 0) {
	case 0:
		return TFS_JSON_ABSENT;
	case 'n':
		return TFS_JSON_NULL;
	case 't':
	case 'f':
		return TFS_JSON_BOOL;
	case '"':
		return TFS_JSON_STRING;
	case '[':
		return TFS_JSON_ARRAY;
	case '{':
		return TFS_JSON_OBJECT;
	default:
		return TFS_JSON_NUMBER;
	}
}

/* The skipping below trusts the text, which tfs_json_parse() has validated. */
static const char *skip_string(const char *at, const char *end)
{
	for (;;) {
		size_t backslashes = 0;

		at = memchr(at + 1, '"', (size_t)(end - at - 1));
		while (*(at - 1 - backslashes) == '\\')
			backslashes++;
		if (backslashes % 2 == 0)
			return at + 1;
	}
}

static bool is_separator(char byte)
{
	return byte == ',' || byte == ':' || (unsigned char)byte <= ' ';
}

static const char *skip_value(const char *at, const char *end)
{
	size_t depth = 0;

	if (*at != '"' && *at != '[' && *at != '{') {
		while (at < end && !is_separator(*at))
			at++;
		return at;
	}
	do {
		if (*at == '"') {
			at = skip_string(at, end);
			continue;
		}
		depth += *at == '[' || *at == '{';
		depth -= *at == ']' || *at == '}';
		at++;
	} while (depth);
	return at;
}

static struct tfs_json_walk walk_inside(struct tfs_json value, enum tfs_json_type type)
{
	if (tfs_json_type(value) != type)
		return (struct tfs_json_walk){0};
	return (struct tfs_json_walk){value.text + 1, value.text + value.len - 1};
}

struct tfs_json_walk tfs_json_members(struct tfs_json object)
{
	return walk_inside(object, TFS_JSON_OBJECT);
}

struct tfs_json_walk tfs_json_items(struct tfs_json array)
{
	return walk_inside(array, TFS_JSON_ARRAY);
}

bool tfs_json_next_item(struct tfs_json_walk *walk, struct tfs_json *item)
{
	while (walk->at != walk->end && is_separator(*walk->at))
		walk->at++;
	if (walk->at == walk->end)
		return false;
	item->text = walk->at;
	walk->at = skip_value(walk->at, walk->end);
	item->len = (size_t)(walk->at - item->text);
	return true;
}

bool tfs_json_next_member(struct tfs_json_walk *walk, struct tfs_json *key, struct tfs_json *value)
{
	return tfs_json_next_item(walk, key) && tfs_json_next_item(walk, value);
}

struct tfs_json tfs_json_get(struct tfs_json object, const char *name)
{
	struct tfs_json_walk walk = tfs_json_members(object);
	struct tfs_json found = {0}, key, value;

	while (tfs_json_next_member(&walk, &key, &value))
		if (tfs_json_is(key, name))
			found = value;
	return found;
}

size_t tfs_json_count(struct tfs_json array)
{
	struct tfs_json_walk walk = tfs_json_items(array);
	struct tfs_json item;
	size_t count = 0;

	while (tfs_json_next_item(&walk, &item))
		count++;
	return count;
}

/* The code of the \uXXXX escape at `at`. */
static unsigned long escaped_code(const char *at)
{
	char digits[5] = {0};

	memcpy(digits, at + 2, 4);
	return strtoul(digits, NULL, 16);
}

bool tfs_json_is(struct tfs_json value, const char *ascii)
{
	struct tfs_json_walk rest = walk_inside(value, TFS_JSON_STRING);

	if (!rest.at)
		return false;
	for (; *ascii && rest.at < rest.end; ascii++) {
		unsigned long code = (unsigned char)*rest.at++;

		if (code == '\\' && *rest.at == 'u') {
			code = escaped_code(rest.at - 1);
			rest.at += UNICODE_ESCAPE_BYTES - 1;
		} else if (code == '\\') {
			code = *rest.at++ == '/' ? '/' : 0;
		}
		if (code != (unsigned char)*ascii)
			return false;
	}
	return !*ascii && rest.at == rest.end;
}

bool tfs_json_is_true(struct tfs_json value)
{
	return tfs_text_is(tfs_json_text(value), "true");
}

bool tfs_json_u64(struct tfs_json value, uint64_t *number)
{
	return tfs_text_to_u64(tfs_json_text(value), number);
}

bool tfs_json_i64(struct tfs_json value, int64_t *number)
{
	bool negative = tfs_text_starts(tfs_json_text(value), "-");
	uint64_t magnitude;

	if (negative)
		value = (struct tfs_json){value.text + 1, value.len - 1};
	if (!tfs_json_u64(value, &magnitude) || magnitude > (uint64_t)INT64_MAX + negative)
		return false;
	*number = (int64_t)(negative ? 0 - magnitude : magnitude);
	return true;
}

bool tfs_json_u64_array(struct tfs_json array, uint64_t *numbers, size_t capacity, size_t *count)
{
	struct tfs_json_walk walk = tfs_json_items(array);
	struct tfs_json item;

	for (*count = 0; tfs_json_next_item(&walk, &item); ++*count)
		if (*count == capacity || !tfs_json_u64(item, &numbers[*count]))
			return false;
	return tfs_json_type(array) == TFS_JSON_ARRAY;
}

int tfs_json_double(struct tfs_json value, double *number, struct tfs_ctx *ctx)
{
	const char *end = NULL;
	cJSON *parsed;

	if (tfs_json_type(value) != TFS_JSON_NUMBER)
		return tfs_corrupt(ctx, "a JSON value should be a number");
	if (tfs_text_is(tfs_json_text(value), "NaN")) {
		*number = NAN;
		return 0;
	}
	if (tfs_text_ends(tfs_json_text(value), "Infinity")) {
		*number = value.text[0] == '-' ? -INFINITY : INFINITY;
		return 0;
	}
	parsed = cJSON_ParseWithLengthOpts(value.text, value.len, &end, false);
	if (!parsed)
		return tfs_no_memory(ctx);
	*number = parsed->valuedouble;
	cJSON_Delete(parsed);
	if (end != value.text + value.len)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "a JSON number has too many digits");
	return 0;
}

/* Appends the part of a string between `from` and `to`, which cJSON can decode. */
static int unescape(const char *from, const char *to, struct tfs_buf *out, struct tfs_ctx *ctx)
{
	size_t start = out->len;
	cJSON *parsed;

	tfs_buf_putc(out, '"');
	tfs_buf_add(out, from, (size_t)(to - from));
	tfs_buf_putc(out, '"');
	if (out->failed)
		return tfs_no_memory(ctx);
	parsed = cJSON_ParseWithLength(out->data + start, out->len - start);
	if (!parsed)
		return tfs_no_memory(ctx);
	tfs_buf_truncate(out, start);
	tfs_buf_puts(out, parsed->valuestring);
	cJSON_Delete(parsed);
	return tfs_buf_check(out, ctx);
}

/* Whether `at` is an escape of one of the 1024 surrogates that start at `first`. */
static bool is_surrogate(const char *at, unsigned long first)
{
	return at[0] == '\\' && at[1] == 'u' && escaped_code(at) >> 10 == first >> 10;
}

/* Appends NUL, or the three bytes that UTF-8's scheme gives a surrogate. */
static void put_code(struct tfs_buf *out, unsigned long code)
{
	const uint8_t bytes[] = {0xed, (uint8_t)(0x80 | (code >> 6 & 0x3f)),
				 (uint8_t)(0x80 | (code & 0x3f))};

	if (code)
		tfs_buf_add(out, bytes, sizeof(bytes));
	else
		tfs_buf_putc(out, '\0');
}

int tfs_json_string(struct tfs_json value, struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct tfs_json_walk rest = walk_inside(value, TFS_JSON_STRING);
	const char *part = rest.at;

	tfs_buf_truncate(out, 0);
	if (!rest.at)
		return tfs_corrupt(ctx, "a JSON value should be a string");
	if (!memchr(value.text, '\\', value.len)) {
		tfs_buf_add(out, rest.at, value.len - 2);
		return tfs_buf_check(out, ctx);
	}
	/* cJSON ends a string at NUL and refuses a lone surrogate, so it gets the parts between. */
	while (rest.at < rest.end) {
		if (is_surrogate(rest.at, HIGH_SURROGATE) &&
		    is_surrogate(rest.at + UNICODE_ESCAPE_BYTES, LOW_SURROGATE)) {
			rest.at += 2 * UNICODE_ESCAPE_BYTES;
		} else if (is_surrogate(rest.at, HIGH_SURROGATE) ||
			   is_surrogate(rest.at, LOW_SURROGATE) ||
			   (rest.at[0] == '\\' && rest.at[1] == 'u' &&
			    escaped_code(rest.at) == 0)) {
			int rc = unescape(part, rest.at, out, ctx);

			if (rc)
				return rc;
			put_code(out, escaped_code(rest.at));
			part = rest.at += UNICODE_ESCAPE_BYTES;
		} else {
			rest.at += rest.at[0] == '\\' ? 2 : 1;
		}
	}
	return unescape(part, rest.end, out, ctx);
}
