/* Integers from bytes of any alignment, and a cursor that cannot leave its buffer. */
#ifndef TFS_BASE_BYTES_H
#define TFS_BASE_BYTES_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t tfs_le16(const void *bytes)
{
	uint16_t value;

	memcpy(&value, bytes, sizeof(value));
	return le16toh(value);
}

static inline uint32_t tfs_le32(const void *bytes)
{
	uint32_t value;

	memcpy(&value, bytes, sizeof(value));
	return le32toh(value);
}

static inline uint64_t tfs_le64(const void *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return le64toh(value);
}

/* An unsigned integer of up to 8 bytes. */
static inline uint64_t tfs_load_uint(const void *bytes, size_t width, bool big_endian)
{
	const uint8_t *byte = bytes;
	uint64_t value = 0;

	for (size_t i = 0; i < width; i++)
		value = value << 8 | byte[big_endian ? i : width - 1 - i];
	return value;
}

static inline void tfs_store_le(void *bytes, uint64_t value, size_t width)
{
	uint8_t *byte = bytes;

	for (size_t i = 0; i < width; i++, value >>= 8)
		byte[i] = (uint8_t)value;
}

static inline float tfs_float_of_bits(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

static inline double tfs_double_of_bits(uint64_t bits)
{
	double value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

/* Once a take fails the cursor is overrun and all later takes fail, so one check serves many. */
struct tfs_cursor {
	const uint8_t *at;
	size_t left;
	bool overrun;
};

/* The next `length` bytes, or NULL. */
static inline const uint8_t *tfs_take(struct tfs_cursor *cursor, uint64_t length)
{
	const uint8_t *start = cursor->at;

	if (cursor->overrun || length > cursor->left) {
		cursor->overrun = true;
		return NULL;
	}
	cursor->at += length;
	cursor->left -= (size_t)length;
	return start;
}

/* The next `length` bytes as a cursor of their own, which is overrun if they are not there. */
static inline struct tfs_cursor tfs_take_cursor(struct tfs_cursor *cursor, uint64_t length)
{
	const uint8_t *start = cursor->at;

	tfs_take(cursor, length);
	return (struct tfs_cursor){start, cursor->overrun ? 0 : (size_t)length, cursor->overrun};
}

/* The next little-endian integer, or 0. */
static inline uint64_t tfs_take_le(struct tfs_cursor *cursor, size_t width)
{
	const uint8_t *bytes = tfs_take(cursor, width);

	return bytes ? tfs_load_uint(bytes, width, false) : 0;
}

/* For a library that only reads its input, but does not say so in its types. */
static inline void *tfs_without_const(const void *bytes)
{
	return (void *)(uintptr_t)bytes;
}

#endif
