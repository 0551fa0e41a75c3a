#include "config.h"

#include "base/buf.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/math.h"

#define FIRST_BUF_BYTES 256

static bool grow(struct tfs_buf *buf, size_t len)
{
	size_t capacity;
	char *data;

	if (len >= SIZE_MAX / 2 - buf->len)
		return false;
	capacity = tfs_max(tfs_max(buf->len + len + 1, 2 * buf->len), FIRST_BUF_BYTES);
	data = realloc(buf->data, capacity);
	if (!data)
		return false;
	buf->data = data;
	buf->capacity = capacity;
	return true;
}

char *tfs_buf_extend(struct tfs_buf *buf, size_t len)
{
	if (buf->failed || (len >= buf->capacity - buf->len && !grow(buf, len))) {
		buf->failed = true;
		return NULL;
	}
	buf->len += len;
	buf->data[buf->len] = '\0';
	return buf->data + buf->len - len;
}

void tfs_buf_add(struct tfs_buf *buf, const void *bytes, size_t len)
{
	char *room = tfs_buf_extend(buf, len);

	if (room && len)
		memcpy(room, bytes, len);
}

void tfs_buf_puts(struct tfs_buf *buf, const char *text)
{
	tfs_buf_add(buf, text, strlen(text));
}

void tfs_buf_putc(struct tfs_buf *buf, char byte)
{
	tfs_buf_add(buf, &byte, 1);
}

void tfs_buf_repeat(struct tfs_buf *buf, char byte, size_t count)
{
	char *room = tfs_buf_extend(buf, count);

	if (room)
		memset(room, byte, count);
}

void tfs_buf_decimal(struct tfs_buf *buf, uint64_t value)
{
	char digits[20];
	size_t first = sizeof(digits);

	do {
		digits[--first] = (char)('0' + value % 10);
		value /= 10;
	} while (value);
	tfs_buf_add(buf, digits + first, sizeof(digits) - first);
}

void tfs_buf_le(struct tfs_buf *buf, uint64_t value, size_t width)
{
	char *room = tfs_buf_extend(buf, width);

	if (room)
		tfs_store_le(room, value, width);
}

void tfs_buf_vprintf(struct tfs_buf *buf, const char *format, va_list args)
{
	va_list copy;
	char *room;
	int len;

	va_copy(copy, args);
	len = vsnprintf(NULL, 0, format, copy);
	va_end(copy);
	room = tfs_buf_extend(buf, len < 0 ? SIZE_MAX : (size_t)len);
	if (room)
		vsnprintf(room, (size_t)len + 1, format, args);
}

void tfs_buf_printf(struct tfs_buf *buf, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	tfs_buf_vprintf(buf, format, args);
	va_end(args);
}

void tfs_buf_truncate(struct tfs_buf *buf, size_t len)
{
	if (len < buf->len) {
		buf->len = len;
		buf->data[len] = '\0';
	}
}

void tfs_buf_trim(struct tfs_buf *buf)
{
	char *bytes = realloc(buf->data, buf->len + 1);

	if (!bytes)
		return;
	bytes[buf->len] = '\0';
	buf->data = bytes;
	buf->capacity = buf->len + 1;
}

void *tfs_buf_take(struct tfs_buf *buf)
{
	void *bytes;

	tfs_buf_trim(buf);
	bytes = buf->data;
	*buf = (struct tfs_buf){0};
	return bytes;
}

void tfs_buf_free(struct tfs_buf *buf)
{
	free(buf->data);
	*buf = (struct tfs_buf){0};
}

void *tfs_array_grow(void *items, size_t count, size_t *capacity, size_t item_bytes)
{
	if (count == *capacity) {
		size_t wanted = tfs_max(2 * count, 1);
		void *grown = wanted <= SIZE_MAX / item_bytes ? realloc(items, wanted * item_bytes)
							      : NULL;

		if (!grown)
			return items;
		items = grown;
		*capacity = wanted;
	}
	memset((char *)items + count * item_bytes, 0, item_bytes);
	return items;
}
