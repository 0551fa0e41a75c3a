#include "config.h"

#include "format/pickle/print.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "source/input.h"
#include "tensor/convert.h"

#define MAX_INTEGER_BYTES 64
#define MAX_KEY_ITEMS 16
#define MAX_CODE_POINT 0x10ffff
#define REPLACEMENT_CHARACTER 0xfffd

/* Divides a little-endian number in place, and returns the remainder. */
static unsigned divide_by_ten(uint8_t *number, size_t *len)
{
	unsigned rest = 0;

	for (size_t i = *len; i--; rest %= 10) {
		rest = rest << 8 | number[i];
		number[i] = (uint8_t)(rest / 10);
	}
	while (*len && !number[*len - 1])
		--*len;
	return rest;
}

static void print_big_integer(struct tfs_text bytes, struct tfs_buf *out)
{
	bool negative = (uint8_t)bytes.data[bytes.len - 1] >> 7;
	uint8_t magnitude[MAX_INTEGER_BYTES];
	char digits[3 * MAX_INTEGER_BYTES];
	size_t len = bytes.len, first = sizeof(digits);
	unsigned carry = negative;

	for (size_t i = 0; i < len; i++, carry >>= 8) {
		carry += (uint8_t)(negative ? ~bytes.data[i] : bytes.data[i]);
		magnitude[i] = (uint8_t)carry;
	}
	while (len)
		digits[--first] = (char)('0' + divide_by_ten(magnitude, &len));
	tfs_buf_puts(out, negative ? "-" : "");
	tfs_buf_add(out, digits + first, sizeof(digits) - first);
}

bool tfs_py_print_json(const struct tfs_py *value, struct tfs_buf *out)
{
	struct tfs_json_writer writer = {.out = out, .compact = true};

	if (value->kind == TFS_PY_BOOL)
		tfs_json_put_bool(&writer, value->integer);
	else if (value->kind == TFS_PY_INT)
		tfs_json_put_i64(&writer, value->integer);
	else if (value->kind == TFS_PY_FLOAT)
		tfs_json_put_double(&writer, value->real);
	else if (value->kind == TFS_PY_STRING)
		tfs_json_put_text(&writer, value->text);
	else if (value->kind == TFS_PY_BIG_INT && value->text.len <= MAX_INTEGER_BYTES)
		print_big_integer(value->text, out);
	else
		return false;
	return true;
}

static bool print_plain(const struct tfs_py *value, struct tfs_buf *out)
{
	if (value->kind == TFS_PY_STRING || value->kind == TFS_PY_BYTES)
		tfs_buf_add(out, value->text.data, value->text.len);
	else if (value->kind == TFS_PY_BOOL)
		tfs_buf_puts(out, value->integer ? "True" : "False");
	else if (value->kind == TFS_PY_NONE)
		tfs_buf_puts(out, "None");
	else
		return tfs_py_print_json(value, out);
	return true;
}

static bool print_tuple(const struct tfs_py *tuple, struct tfs_buf *out)
{
	tfs_buf_putc(out, '(');
	for (size_t i = 0; i < tuple->count; i++) {
		const struct tfs_py *item = tuple->items[i];
		bool is_text = item->kind == TFS_PY_STRING || item->kind == TFS_PY_BYTES;

		tfs_buf_puts(out, i ? ", " : "");
		tfs_buf_puts(out, is_text ? "'" : "");
		if ((is_text && tfs_py_span(item)->len > TFS_PY_SHORT_BYTES) ||
		    !print_plain(item, out))
			return false;
		tfs_buf_puts(out, is_text ? "'" : "");
	}
	tfs_buf_puts(out, tuple->count == 1 ? ",)" : ")");
	return true;
}

bool tfs_py_print_key(const struct tfs_py *key, struct tfs_buf *out)
{
	size_t start = out->len;

	if (key->kind != TFS_PY_TUPLE)
		return print_plain(key, out);
	if (key->count <= MAX_KEY_ITEMS && print_tuple(key, out))
		return true;
	tfs_buf_truncate(out, start);
	return false;
}

void tfs_py_print_character(uint64_t code, struct tfs_buf *out)
{
	static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
	int following;

	if (code > MAX_CODE_POINT)
		code = REPLACEMENT_CHARACTER;
	following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	tfs_buf_putc(out, (char)(leads[following] | code >> 6 * following));
	while (following--)
		tfs_buf_putc(out, (char)(0x80 | (code >> 6 * following & 0x3f)));
}

bool tfs_py_print_unescaped(struct tfs_text line, struct tfs_buf *out)
{
	struct tfs_cursor cursor = {(const uint8_t *)line.data, line.len, false};

	while (cursor.left) {
		uint64_t code = tfs_take_le(&cursor, 1);

		if (code == '\\' && cursor.left && (*cursor.at == 'u' || *cursor.at == 'U')) {
			size_t len = tfs_take_le(&cursor, 1) == 'u' ? 4 : 8;
			const uint8_t *bytes = tfs_take(&cursor, len);
			char digits[9] = "";

			if (bytes)
				memcpy(digits, bytes, len);
			if (strspn(digits, "0123456789abcdefABCDEF") != len)
				return false;
			code = strtoul(digits, NULL, 16);
		}
		tfs_py_print_character(code, out);
	}
	return true;
}

bool tfs_py_prints_elements(const struct tfs_dtype *dtype)
{
	return dtype->block_elements == 1 && dtype->id != TFS_C64 && dtype->id != TFS_C128;
}

static void print_element(uint64_t bits, const struct tfs_dtype *dtype, struct tfs_json_writer *out)
{
	switch (dtype->id) {
	case TFS_BOOL:
		tfs_json_put_bool(out, bits != 0);
		break;
	case TFS_I8:
		tfs_json_put_i64(out, (int8_t)bits);
		break;
	case TFS_I16:
		tfs_json_put_i64(out, (int16_t)bits);
		break;
	case TFS_I32:
		tfs_json_put_i64(out, (int32_t)bits);
		break;
	case TFS_I64:
		tfs_json_put_i64(out, (int64_t)bits);
		break;
	case TFS_F32:
		tfs_json_put_double(out, tfs_float_of_bits((uint32_t)bits));
		break;
	case TFS_F64:
		tfs_json_put_double(out, tfs_double_of_bits(bits));
		break;
	default:
		tfs_json_put_u64(out, bits);
	}
}

int tfs_py_print_elements(struct tfs_source *source, const struct tfs_dtype *dtype, bool big_endian,
			  struct tfs_json_writer *out, struct tfs_ctx *ctx)
{
	size_t width = dtype->block_bytes;
	struct tfs_source *ordered =
		big_endian && width > 1 ? tfs_swapped_new(source, width) : tfs_source_get(source);
	bool narrow_float = dtype->id >= TFS_F16 && width < sizeof(float);
	struct tfs_input input = {0};
	const uint8_t *bytes;
	int rc = 0;

	if (!ordered)
		return tfs_no_memory(ctx);
	input.source = narrow_float ? tfs_f32_new(ordered, dtype) : tfs_source_get(ordered);
	tfs_source_put(ordered);
	if (!input.source)
		return tfs_no_memory(ctx);
	if (narrow_float)
		dtype = &tfs_dtypes[TFS_F32];
	while (!rc && input.offset < input.source->size) {
		rc = tfs_input_take(&input, dtype->block_bytes, &bytes, ctx);
		if (!rc)
			print_element(tfs_load_uint(bytes, dtype->block_bytes, false), dtype, out);
	}
	tfs_source_put(input.source);
	tfs_input_free(&input);
	return rc;
}
