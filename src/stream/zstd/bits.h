/* zstd's entropy-coded streams, which are read from the highest bit of their last byte down. */
#ifndef TFS_STREAM_ZSTD_BITS_H
#define TFS_STREAM_ZSTD_BITS_H

#include "base/bytes.h"
#include "base/math.h"

/* Given a count, clang unrolls a loop before inlining has made its length a constant. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

struct tfs_zstd_bits {
	const uint8_t *bytes;
	size_t len;
	size_t left; /* in bits */
	bool overrun;
};

/* The highest bit that is set marks the start. Without one the stream is overrun already. */
static inline struct tfs_zstd_bits tfs_zstd_bits_of(struct tfs_cursor stream)
{
	if (stream.overrun || !stream.left || !stream.at[stream.left - 1])
		return (struct tfs_zstd_bits){.bytes = stream.at, .overrun = true};
	return (struct tfs_zstd_bits){
		stream.at, stream.left,
		8 * (stream.left - 1) + tfs_floor_log2(stream.at[stream.left - 1]), false};
}

/* At most 32. Past the end they are zeros. */
static inline uint32_t tfs_zstd_take_bits(struct tfs_zstd_bits *reader, unsigned count)
{
	size_t byte;
	uint64_t bits;

	if (count > reader->left) {
		reader->overrun = true;
		return 0;
	}
	reader->left -= count;
	byte = reader->left / 8;
	bits = reader->len - byte >= sizeof(bits)
		       ? tfs_le64(reader->bytes + byte)
		       : tfs_load_uint(reader->bytes + byte, reader->len - byte, false);
	return (uint32_t)(bits >> reader->left % 8 & ((UINT64_C(1) << count) - 1));
}

#endif
