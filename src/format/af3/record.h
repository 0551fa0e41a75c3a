/*
 * The header of an AlphaFold 3 record. It starts with five little-endian i32: the lengths of the
 * scope, the name and the dtype string, the rank, and the length of the data. The three strings
 * follow without terminators, then an i32 for each dimension. Nothing is aligned.
 */
#ifndef TFS_FORMAT_AF3_RECORD_H
#define TFS_FORMAT_AF3_RECORD_H

#include "base/bytes.h"
#include "base/limits.h"
#include "tensor/dtype.h"

#define TFS_AF3_FIXED_BYTES 20

struct tfs_af3_lengths {
	uint32_t scope, name, dtype, rank, data;
	uint64_t rest; /* of the header, after its fixed part */
};

/* The strings are borrowed from the header. */
struct tfs_af3_record {
	struct tfs_text scope, name, dtype_name;
	const struct tfs_dtype *dtype; /* NULL if it is unknown */
	bool big_endian;
	uint8_t rank;
	uint64_t shape[TFS_MAX_RANK];
	uint64_t header_bytes, data_bytes;
};

/* Reads the fixed part of a header. */
int tfs_af3_read_lengths(const uint8_t *fixed, struct tfs_af3_lengths *lengths,
			 struct tfs_ctx *ctx);

/* Takes a whole header, and checks the length of the data against the shape. */
int tfs_af3_take_record(struct tfs_cursor *cursor, struct tfs_af3_record *record,
			struct tfs_ctx *ctx);

#endif
