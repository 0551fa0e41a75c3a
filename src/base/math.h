/* Arithmetic on numbers that came from a file. */
#ifndef TFS_BASE_MATH_H
#define TFS_BASE_MATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TFS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TFS_CONTAINER(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* A size or an offset that is not known yet. */
#define TFS_UNKNOWN UINT64_MAX

/* These two return false on overflow. */
static inline bool tfs_add(uint64_t a, uint64_t b, uint64_t *sum)
{
	return !__builtin_add_overflow(a, b, sum);
}

static inline bool tfs_mul(uint64_t a, uint64_t b, uint64_t *product)
{
	return !__builtin_mul_overflow(a, b, product);
}

/* Whether [offset, offset + length) lies within [0, size). */
static inline bool tfs_fits(uint64_t offset, uint64_t length, uint64_t size)
{
	return offset <= size && length <= size - offset;
}

static inline uint64_t tfs_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t tfs_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t tfs_div_up(uint64_t a, uint64_t b)
{
	return a / b + (a % b != 0);
}

/* `value` is not 0. */
static inline unsigned tfs_floor_log2(unsigned value)
{
	return 31 - (unsigned)__builtin_clz(value);
}

/* -1, 0 or 1, for qsort. */
static inline int tfs_compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

#endif
