#include "config.h"

#include "tensor/dtype.h"

#include "base/limits.h"
#include "base/math.h"

#define TYPE(name, elements, bytes, numpy) \
	[TFS_##name] = {TFS_##name, #name, elements, bytes, numpy}

const struct tfs_dtype tfs_dtypes[TFS_FOREIGN] = {
	TYPE(BOOL, 1, 1, "|b1"),       TYPE(U8, 1, 1, "|u1"),	      TYPE(I8, 1, 1, "|i1"),
	TYPE(U16, 1, 2, "<u2"),	       TYPE(I16, 1, 2, "<i2"),	      TYPE(U32, 1, 4, "<u4"),
	TYPE(I32, 1, 4, "<i4"),	       TYPE(U64, 1, 8, "<u8"),	      TYPE(I64, 1, 8, "<i8"),
	TYPE(F16, 1, 2, "<f2"),	       TYPE(BF16, 1, 2, NULL),	      TYPE(F32, 1, 4, "<f4"),
	TYPE(F64, 1, 8, "<f8"),	       TYPE(C64, 1, 8, "<c8"),	      TYPE(C128, 1, 16, "<c16"),
	TYPE(F8_E5M2, 1, 1, NULL),     TYPE(F8_E4M3, 1, 1, NULL),     TYPE(F8_E8M0, 1, 1, NULL),
	TYPE(F8_E4M3FNUZ, 1, 1, NULL), TYPE(F8_E5M2FNUZ, 1, 1, NULL), TYPE(F6_E2M3, 4, 3, NULL),
	TYPE(F6_E3M2, 4, 3, NULL),     TYPE(F4, 2, 1, NULL),	      TYPE(Q4_0, 32, 18, NULL),
	TYPE(Q4_1, 32, 20, NULL),      TYPE(Q5_0, 32, 22, NULL),      TYPE(Q5_1, 32, 24, NULL),
	TYPE(Q8_0, 32, 34, NULL),      TYPE(Q8_1, 32, 36, NULL),      TYPE(Q2_K, 256, 84, NULL),
	TYPE(Q3_K, 256, 110, NULL),    TYPE(Q4_K, 256, 144, NULL),    TYPE(Q5_K, 256, 176, NULL),
	TYPE(Q6_K, 256, 210, NULL),    TYPE(Q8_K, 256, 292, NULL),    TYPE(IQ2_XXS, 256, 66, NULL),
	TYPE(IQ2_XS, 256, 74, NULL),   TYPE(IQ3_XXS, 256, 98, NULL),  TYPE(IQ1_S, 256, 50, NULL),
	TYPE(IQ4_NL, 32, 18, NULL),    TYPE(IQ3_S, 256, 110, NULL),   TYPE(IQ2_S, 256, 82, NULL),
	TYPE(IQ4_XS, 256, 136, NULL),  TYPE(IQ1_M, 256, 56, NULL),    TYPE(TQ1_0, 256, 54, NULL),
	TYPE(TQ2_0, 256, 66, NULL),    TYPE(MXFP4, 32, 17, NULL),     TYPE(NVFP4, 64, 36, NULL),
	TYPE(Q1_0, 128, 18, NULL),     TYPE(Q2_0, 64, 18, NULL),      TYPE(I4, 2, 1, NULL),
	TYPE(U4, 2, 1, NULL),
};

static const char *const spellings[] = {
	[TFS_BOOL] = "bool",
	[TFS_U8] = "uint8",
	[TFS_I8] = "int8",
	[TFS_U16] = "uint16",
	[TFS_I16] = "int16",
	[TFS_U32] = "uint32",
	[TFS_I32] = "int32",
	[TFS_U64] = "uint64",
	[TFS_I64] = "int64",
	[TFS_F16] = "float16",
	[TFS_BF16] = "bfloat16",
	[TFS_F32] = "float32",
	[TFS_F64] = "float64",
	[TFS_C64] = "complex64",
	[TFS_C128] = "complex128",
	[TFS_F8_E5M2] = "float8_e5m2",
	[TFS_F8_E4M3] = "float8_e4m3fn",
	[TFS_F8_E8M0] = "float8_e8m0fnu",
	[TFS_F8_E4M3FNUZ] = "float8_e4m3fnuz",
	[TFS_F8_E5M2FNUZ] = "float8_e5m2fnuz",
};

const struct tfs_dtype *tfs_dtype_named(struct tfs_text name)
{
	for (size_t id = 0; id < TFS_COUNT(tfs_dtypes); id++)
		if (tfs_text_is(name, tfs_dtypes[id].name))
			return &tfs_dtypes[id];
	return NULL;
}

const struct tfs_dtype *tfs_dtype_of_kind(char kind, uint64_t bytes)
{
	for (size_t id = 0; id < TFS_COUNT(tfs_dtypes); id++) {
		const struct tfs_dtype *dtype = &tfs_dtypes[id];

		if (dtype->numpy && dtype->numpy[1] == kind && dtype->block_bytes == bytes)
			return dtype;
	}
	return NULL;
}

const struct tfs_dtype *tfs_dtype_spelled(struct tfs_text name)
{
	for (size_t id = 0; id < TFS_COUNT(spellings); id++)
		if (tfs_text_is(name, spellings[id]))
			return &tfs_dtypes[id];
	return NULL;
}

const char *tfs_dtype_spelling(const struct tfs_dtype *dtype)
{
	return spellings[dtype->id];
}

const struct tfs_dtype *tfs_dtype_described(struct tfs_text name, bool *big_endian)
{
	uint64_t bytes;

	*big_endian = tfs_text_starts(name, ">");
	if (name.len > 2 &&
	    tfs_text_to_u64((struct tfs_text){name.data + 2, name.len - 2}, &bytes) &&
	    (*big_endian || name.data[0] == '<' || (name.data[0] == '|' && bytes == 1)))
		return tfs_dtype_of_kind(name.data[1], bytes);
	return tfs_dtype_spelled(name);
}

size_t tfs_dtype_word_bytes(const struct tfs_dtype *dtype)
{
	if (tfs_dtype_is_complex(dtype))
		return dtype->block_bytes / 2;
	return dtype->block_elements == 1 ? dtype->block_bytes : 1;
}

int tfs_shape_from_json(struct tfs_json list, uint64_t shape[TFS_MAX_RANK], size_t *rank,
			struct tfs_ctx *ctx)
{
	if (tfs_json_u64_array(list, shape, TFS_MAX_RANK, rank))
		return 0;
	return *rank == TFS_MAX_RANK ? tfs_fail_rank(ctx)
				     : tfs_corrupt(ctx, "its shape is not a list of whole numbers");
}

bool tfs_shape_elements(const uint64_t *shape, size_t rank, uint64_t *elements)
{
	bool fits = true;

	*elements = 1;
	for (size_t i = 0; i < rank; i++) {
		if (!shape[i]) {
			*elements = 0;
			return true;
		}
		fits = tfs_mul(*elements, shape[i], elements) && fits;
	}
	return fits;
}

int tfs_shape_bytes(const struct tfs_dtype *dtype, const uint64_t *shape, size_t rank,
		    uint64_t *bytes, struct tfs_ctx *ctx)
{
	uint64_t elements;

	if (!tfs_shape_elements(shape, rank, &elements) ||
	    !tfs_mul(elements / dtype->block_elements, dtype->block_bytes, bytes) ||
	    *bytes > TFS_MAX_FILE_BYTES)
		return tfs_corrupt(ctx, "its size overflows");
	if (elements % dtype->block_elements)
		return tfs_corrupt(ctx, "its elements do not fill whole blocks of %s", dtype->name);
	return 0;
}
