/* Element types, under their safetensors or ggml names. */
#ifndef TFS_TENSOR_DTYPE_H
#define TFS_TENSOR_DTYPE_H

#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"

enum tfs_dtype_id {
	TFS_BOOL,
	TFS_U8,
	TFS_I8,
	TFS_U16,
	TFS_I16,
	TFS_U32,
	TFS_I32,
	TFS_U64,
	TFS_I64,
	TFS_F16,
	TFS_BF16,
	TFS_F32,
	TFS_F64,
	TFS_C64,
	TFS_C128,
	TFS_F8_E5M2,
	TFS_F8_E4M3,
	TFS_F8_E8M0,
	TFS_F8_E4M3FNUZ,
	TFS_F8_E5M2FNUZ,
	TFS_F6_E2M3,
	TFS_F6_E3M2,
	TFS_F4,
	/* safetensors has no name for these two */
	TFS_I4,
	TFS_U4,
	/* ggml's block types */
	TFS_Q4_0,
	TFS_Q4_1,
	TFS_Q5_0,
	TFS_Q5_1,
	TFS_Q8_0,
	TFS_Q8_1,
	TFS_Q2_K,
	TFS_Q3_K,
	TFS_Q4_K,
	TFS_Q5_K,
	TFS_Q6_K,
	TFS_Q8_K,
	TFS_IQ2_XXS,
	TFS_IQ2_XS,
	TFS_IQ3_XXS,
	TFS_IQ1_S,
	TFS_IQ4_NL,
	TFS_IQ3_S,
	TFS_IQ2_S,
	TFS_IQ4_XS,
	TFS_IQ1_M,
	TFS_TQ1_0,
	TFS_TQ2_0,
	TFS_MXFP4,
	TFS_NVFP4,
	TFS_Q1_0,
	TFS_Q2_0,
	/* A type known only by its name; see tfs_model_foreign_dtype(). */
	TFS_FOREIGN,
};

struct tfs_dtype {
	enum tfs_dtype_id id;
	const char *name;
	uint32_t block_elements; /* the fewest that fill whole bytes: 1, 2 for F4, 256 for Q4_K */
	uint32_t block_bytes;
	const char *numpy; /* its descr, if NumPy has the type */
};

/* Indexed by id. */
extern const struct tfs_dtype tfs_dtypes[TFS_FOREIGN];

const struct tfs_dtype *tfs_dtype_named(struct tfs_text name);

/* From NumPy's kind ('b', 'i', 'u', 'f' or 'c') and size in bytes; or NULL. */
const struct tfs_dtype *tfs_dtype_of_kind(char kind, uint64_t bytes);

/* From a name such as "float32", "bfloat16" or "float8_e4m3fn", as NumPy and torch spell it. */
const struct tfs_dtype *tfs_dtype_spelled(struct tfs_text name);

/* The reverse, for a type that has such a name. */
const char *tfs_dtype_spelling(const struct tfs_dtype *dtype);

/* From such a name, or from NumPy's "<f4", ">f4" or "|u1"; or NULL. */
const struct tfs_dtype *tfs_dtype_described(struct tfs_text name, bool *big_endian);

static inline bool tfs_dtype_is_block(const struct tfs_dtype *dtype)
{
	return dtype->id >= TFS_Q4_0 && dtype->id < TFS_FOREIGN;
}

/* BOOL counts too. */
static inline bool tfs_dtype_is_integer(const struct tfs_dtype *dtype)
{
	return dtype->id <= TFS_I64 || dtype->id == TFS_I4 || dtype->id == TFS_U4;
}

static inline bool tfs_dtype_is_complex(const struct tfs_dtype *dtype)
{
	return dtype->id == TFS_C64 || dtype->id == TFS_C128;
}

/* Whether a safetensors header can name the type. */
static inline bool tfs_dtype_is_named_by_safetensors(const struct tfs_dtype *dtype)
{
	return dtype->id <= TFS_F4;
}

/* The unit that byte order applies to: half of a complex number, and 1 where there is no order. */
size_t tfs_dtype_word_bytes(const struct tfs_dtype *dtype);

static inline int tfs_fail_rank(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, TFS_ELIMIT, "its rank is over the limit of %d", TFS_MAX_RANK);
}

int tfs_shape_from_json(struct tfs_json list, uint64_t shape[TFS_MAX_RANK], size_t *rank,
			struct tfs_ctx *ctx);

/* False if the product overflows. */
bool tfs_shape_elements(const uint64_t *shape, size_t rank, uint64_t *elements);

/* Fails unless the elements fill whole blocks and fit in a file. Not for a foreign type. */
int tfs_shape_bytes(const struct tfs_dtype *dtype, const uint64_t *shape, size_t rank,
		    uint64_t *bytes, struct tfs_ctx *ctx);

#endif
