#include "config.h"

#include "format/af3/record.h"

#include <inttypes.h>

int tfs_af3_read_lengths(const uint8_t *fixed, struct tfs_af3_lengths *lengths, struct tfs_ctx *ctx)
{
	lengths->scope = tfs_le32(fixed);
	lengths->name = tfs_le32(fixed + 4);
	lengths->dtype = tfs_le32(fixed + 8);
	lengths->rank = tfs_le32(fixed + 12);
	lengths->data = tfs_le32(fixed + 16);
	lengths->rest = (uint64_t)lengths->scope + lengths->name + lengths->dtype +
			(uint64_t)lengths->rank * sizeof(int32_t);
	if ((lengths->scope | lengths->name | lengths->dtype | lengths->rank | lengths->data) >
	    INT32_MAX)
		return tfs_corrupt(ctx, "it has a negative length");
	if (!lengths->dtype)
		return tfs_corrupt(ctx, "it has no dtype");
	if (lengths->rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	return 0;
}

static struct tfs_text take_text(struct tfs_cursor *cursor, size_t len)
{
	return (struct tfs_text){(const char *)tfs_take(cursor, len), len};
}

static int check_size(const struct tfs_af3_record *record, struct tfs_ctx *ctx)
{
	uint64_t expected;
	int rc;

	if (!record->dtype)
		return 0;
	rc = tfs_shape_bytes(record->dtype, record->shape, record->rank, &expected, ctx);
	if (!rc && expected != record->data_bytes)
		return tfs_corrupt(ctx, "its shape takes %" PRIu64 " bytes but it holds %" PRIu64,
				   expected, record->data_bytes);
	return rc;
}

static int incomplete(struct tfs_ctx *ctx)
{
	return tfs_corrupt(ctx, "its header is incomplete");
}

int tfs_af3_take_record(struct tfs_cursor *cursor, struct tfs_af3_record *record,
			struct tfs_ctx *ctx)
{
	const uint8_t *fixed = tfs_take(cursor, TFS_AF3_FIXED_BYTES);
	struct tfs_af3_lengths lengths;
	int rc = fixed ? tfs_af3_read_lengths(fixed, &lengths, ctx) : incomplete(ctx);

	if (rc)
		return rc;
	record->header_bytes = TFS_AF3_FIXED_BYTES + lengths.rest;
	record->data_bytes = lengths.data;
	record->scope = take_text(cursor, lengths.scope);
	record->name = take_text(cursor, lengths.name);
	record->dtype_name = take_text(cursor, lengths.dtype);
	record->rank = (uint8_t)lengths.rank;
	for (size_t i = 0; i < record->rank; i++) {
		record->shape[i] = tfs_take_le(cursor, sizeof(int32_t));
		if (record->shape[i] > INT32_MAX)
			return tfs_corrupt(ctx, "it has a negative dimension");
	}
	if (cursor->overrun || !record->dtype_name.data)
		return incomplete(ctx);
	/* NumPy prints a type as "float32", or as ">f4" if its byte order is not the host's. */
	record->dtype = tfs_dtype_described(record->dtype_name, &record->big_endian);
	return check_size(record, ctx);
}
