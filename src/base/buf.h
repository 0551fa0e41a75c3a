/* Memory that grows: byte buffers and arrays. */
#ifndef TFS_BASE_BUF_H
#define TFS_BASE_BUF_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/*
 * All zeros is an empty buffer. A failed append sets `failed` and later appends do nothing, so one
 * tfs_buf_check() at the end serves. Unless `data` is NULL, a NUL follows the last byte.
 */
struct tfs_buf {
	char *data;
	size_t len;
	size_t capacity;
	bool failed;
};

/* Appends `len` bytes for the caller to fill, or returns NULL. */
char *tfs_buf_extend(struct tfs_buf *buf, size_t len);
void tfs_buf_add(struct tfs_buf *buf, const void *bytes, size_t len);
void tfs_buf_puts(struct tfs_buf *buf, const char *text);
void tfs_buf_putc(struct tfs_buf *buf, char byte);
void tfs_buf_repeat(struct tfs_buf *buf, char byte, size_t count);
void tfs_buf_decimal(struct tfs_buf *buf, uint64_t value);
void tfs_buf_le(struct tfs_buf *buf, uint64_t value, size_t width);
void tfs_buf_printf(struct tfs_buf *buf, const char *format, ...) TFS_PRINTF(2, 3);
void tfs_buf_vprintf(struct tfs_buf *buf, const char *format, va_list args) TFS_PRINTF(2, 0);

/* Keeps the first `len` bytes. A failure is not forgotten. */
void tfs_buf_truncate(struct tfs_buf *buf, size_t len);
void tfs_buf_free(struct tfs_buf *buf);

/* Gives back its spare room. */
void tfs_buf_trim(struct tfs_buf *buf);

/* Empties the buffer, and returns its bytes, with no spare room, for the caller to free. */
void *tfs_buf_take(struct tfs_buf *buf);

/* The content as a string; never NULL. */
static inline const char *tfs_buf_text(const struct tfs_buf *buf)
{
	return buf->data ? buf->data : "";
}

static inline int tfs_buf_check(const struct tfs_buf *buf, struct tfs_ctx *ctx)
{
	return buf->failed ? tfs_no_memory(ctx) : 0;
}

/* A growing array. All zeros is empty; free(array.items) ends it. */
#define TFS_ARRAY(type) \
	struct { \
		type *items; \
		size_t count; \
		size_t capacity; \
	}

/* Appends a zeroed item and evaluates to its address, or to NULL. Items may move. */
#define TFS_PUSH(array) \
	((array)->items = tfs_array_grow((array)->items, (array)->count, &(array)->capacity, \
					 sizeof(*(array)->items)), \
	 (array)->count < (array)->capacity ? &(array)->items[(array)->count++] : NULL)

/* For TFS_PUSH. Returns `items` as it was if there is no memory. */
void *tfs_array_grow(void *items, size_t count, size_t *capacity, size_t item_bytes);

#endif
