#include "config.h"

#include "format/pytorch/scalar.h"

#define MAX_INTEGER_BYTES 64
#define MAX_KEY_ITEMS 16
#define MAX_KEY_ITEM_BYTES 4096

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
		if ((is_text && item->text.len > MAX_KEY_ITEM_BYTES) || !print_plain(item, out))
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
