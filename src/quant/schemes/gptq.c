/* GPTQ and AWQ. Both store every part as [in, out], so each is read transposed. */
#include "config.h"

#include "base/bytes.h"
#include "quant/schemes/schemes.h"

#define WORD_BITS 32
#define WORD_BYTES 4
#define AWQ_BITS 4
#define FIRST_SOUND_3_BIT_GPTQMODEL 7
#define CHECKED_ZEROS 8192 /* at a time */

struct parts {
	const struct tfs_tensor *codes, *zeros, *scales;
	uint64_t groups, out;
	unsigned bits;
};

/* The bits come from the shapes, since the settings may give other bits to some layers. */
static int find_parts(struct tfs_recipe *recipe, struct parts *parts, struct tfs_ctx *ctx)
{
	int rc = tfs_recipe_require(recipe, "qzeros", TFS_DTYPE(I32), 2, &parts->zeros, ctx);

	if (!rc)
		rc = tfs_recipe_require(recipe, "scales", TFS_FLOATS, 2, &parts->scales, ctx);
	if (rc || parts->codes->rank != 2)
		return rc ? rc : tfs_refuse_misfit(parts->codes, ctx);
	parts->groups = parts->scales->shape[0];
	parts->out = parts->scales->shape[1];
	for (parts->bits = 2; parts->bits <= 8; parts->bits += parts->bits < 4 ? 1 : 4)
		if (parts->zeros->shape[0] == parts->groups &&
		    parts->zeros->shape[1] * WORD_BITS == parts->out * parts->bits)
			return 0;
	return tfs_refuse_misfit(parts->zeros, ctx);
}

static struct tfs_source *transposed(struct tfs_recipe *recipe, const struct tfs_tensor *part)
{
	return tfs_recipe_transposed(recipe, part, part->shape[0], part->shape[1]);
}

/* Sets all but the size of a group and the zero points, whose encoding it starts. */
static int describe_shared(struct tfs_recipe *recipe, const struct parts *parts, uint64_t in,
			   struct tfs_encoding *zeros, struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding;
	int rc = tfs_recipe_matrix(recipe, parts->codes, parts->out, in, parts->bits, ctx);

	if (rc || parts->groups > in)
		return rc ? rc : tfs_refuse_misfit(parts->scales, ctx);
	encoding->group_rows = 1;
	encoding->groups_per_row = parts->groups;
	encoding->transposed = true;
	encoding->inputs[TFS_CODES] = tfs_recipe_bytes(recipe, parts->codes);
	encoding->inputs[TFS_SCALES] =
		tfs_recipe_widen(recipe, parts->scales->dtype, transposed(recipe, parts->scales));
	*zeros = tfs_columns_encoding(parts->out, parts->groups, parts->bits);
	zeros->inputs[TFS_CODES] = transposed(recipe, parts->zeros);
	return 0;
}

/*
 * Where AWQ cannot move a factor into the layer before, it divides the activation between the two
 * at run time. The unquantised model has no such step, so the columns are divided instead.
 */
static int divide_columns(struct tfs_recipe *recipe, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *divisors = tfs_recipe_part(recipe, TFS_ACTIVATION_DIVISORS);
	bool may_have_any =
		tfs_name_is(recipe->layer->stem, TFS_ONE_OF("*.mlp.c_proj.", "*.dense_4h_to_h.",
							    "*.ffn.down_proj.", "*.fc_out."));

	if (!divisors)
		return may_have_any ? tfs_recipe_check_whole(recipe, ctx) : 0;
	if (!tfs_has_dtype(divisors, TFS_FLOATS) || divisors->rank != 1 ||
	    divisors->shape[0] != recipe->encoding.columns)
		return tfs_refuse_misfit(divisors, ctx);
	recipe->values = tfs_recipe_decode(recipe, &recipe->encoding);
	return tfs_recipe_rescale_by(recipe, divisors, 1, true, ctx);
}

int tfs_describe_awq(struct tfs_recipe *recipe, const struct tfs_tensor *codes, struct tfs_ctx *ctx)
{
	struct tfs_encoding *encoding = &recipe->encoding, zeros;
	struct parts parts = {.codes = codes};
	int rc = find_parts(recipe, &parts, ctx);

	if (!rc && (parts.bits != AWQ_BITS || codes->shape[1] != parts.zeros->shape[1] ||
		    codes->shape[0] % parts.groups))
		rc = tfs_refuse_misfit(codes, ctx);
	if (!rc)
		rc = describe_shared(recipe, &parts, codes->shape[0], &zeros, ctx);
	if (rc)
		return rc;
	recipe->scheme = "awq";
	encoding->packing = zeros.packing = TFS_DOWN_COLUMNS_AWQ;
	encoding->row_bytes = encoding->columns * WORD_BYTES;
	encoding->group_columns = encoding->columns / parts.groups;
	encoding->inputs[TFS_ZEROS] = tfs_recipe_decode(recipe, &zeros);
	return divide_columns(recipe, ctx);
}

/* Where a zero point was 0, AutoGPTQ's packer stored all ones, and spoilt the fields above. */
static int check_v1_zeros(struct tfs_recipe *recipe, const struct parts *parts, struct tfs_ctx *ctx)
{
	struct tfs_encoding flat =
		tfs_flat_encoding(parts->groups * parts->out, parts->bits, TFS_WHOLE_AXIS);
	uint8_t zeros[CHECKED_ZEROS * sizeof(float)];
	struct tfs_source *source;
	int rc;

	flat.rotation = 1;
	flat.inputs[TFS_CODES] = tfs_recipe_bytes(recipe, parts->zeros);
	source = tfs_recipe_decode(recipe, &flat);
	rc = source ? 0 : tfs_no_memory(ctx);
	for (uint64_t offset = 0; !rc && offset < source->size; offset += sizeof(zeros)) {
		size_t len = tfs_min(source->size - offset, sizeof(zeros));

		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = tfs_source_read(source, zeros, len, offset, ctx);
		for (size_t at = 0; !rc && at < len; at += sizeof(float))
			if (!tfs_le32(zeros + at))
				rc = tfs_refuse(ctx,
						"the packer has damaged the zero points in %.*s",
						TFS_QUOTE(parts->zeros->name));
	}
	return rc;
}

static void add_to_words(const struct tfs_transform *transform, const void *in, void *out,
			 size_t words)
{
	for (size_t at = 0; at < words * WORD_BYTES; at += WORD_BYTES)
		tfs_store_le((char *)out + at,
			     tfs_le32((const char *)in + at) + *(const uint32_t *)transform->arg,
			     WORD_BYTES);
}

/* GPTQModel subtracts from whole words, so a zero point of 0 has borrowed from its neighbour. */
static int undo_v1(struct tfs_recipe *recipe, const struct parts *parts, struct tfs_encoding *zeros,
		   struct tfs_ctx *ctx)
{
	static const uint32_t ones[] = {[2] = 0x55555555, [4] = 0x11111111, [8] = 0x01010101};
	struct tfs_transform addition = {WORD_BYTES, WORD_BYTES, add_to_words, &ones[parts->bits]};
	uint64_t gptqmodel = recipe->settings->gptq.gptqmodel;
	struct tfs_source **words = &zeros->inputs[TFS_CODES];

	if (gptqmodel && parts->bits != 3) {
		*words = tfs_recipe_hold(recipe,
					 *words ? tfs_transformed_new(*words, addition) : NULL);
		return 0;
	}
	zeros->rotation = 1;
	if (gptqmodel && gptqmodel - 1 < FIRST_SOUND_3_BIT_GPTQMODEL)
		return tfs_refuse(
			ctx, "that release of GPTQModel offsets 3-bit zero points differently");
	return gptqmodel ? 0 : check_v1_zeros(recipe, parts, ctx);
}

static int set_groups(struct tfs_recipe *recipe, const struct parts *parts, struct tfs_ctx *ctx)
{
	const struct tfs_tensor *g_idx = tfs_recipe_part(recipe, "g_idx");
	uint64_t size = recipe->settings->gptq.group_size;

	if (g_idx)
		return tfs_recipe_column_groups(recipe, g_idx, false, ctx);
	if (!size || recipe->model->opened_with_faults)
		return tfs_refuse(ctx, "%.*sg_idx is missing", TFS_QUOTE(recipe->layer->stem));
	tfs_encoding_group(&recipe->encoding, 1, size);
	return recipe->encoding.groups_per_row == parts->groups
		       ? 0
		       : tfs_refuse_misfit(parts->scales, ctx);
}

int tfs_describe_gptq(struct tfs_recipe *recipe, const struct tfs_tensor *codes,
		      struct tfs_ctx *ctx)
{
	struct parts parts = {.codes = codes};
	struct tfs_encoding zeros;
	int rc = find_parts(recipe, &parts, ctx);

	if (!rc && (codes->shape[1] != parts.out || codes->shape[0] * WORD_BITS % parts.bits))
		rc = tfs_refuse_misfit(codes, ctx);
	if (!rc)
		rc = describe_shared(recipe, &parts, codes->shape[0] * WORD_BITS / parts.bits,
				     &zeros, ctx);
	if (!rc)
		rc = set_groups(recipe, &parts, ctx);
	if (!rc && recipe->settings->gptq.v1)
		rc = undo_v1(recipe, &parts, &zeros, ctx);
	if (rc)
		return rc;
	recipe->scheme = "gptq";
	recipe->encoding.inputs[TFS_ZEROS] = tfs_recipe_decode(recipe, &zeros);
	return 0;
}
