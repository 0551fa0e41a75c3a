/* The kernels for any processor. The compiler turns their loops into what vectors it has. */
#include "config.h"

#define TARGET
#include "quant/kernels/steps.h"

#define ZERO(i) pairs[groups[i]].zero
#define SCALE(i) pairs[groups[i]].scale

INLINE void pick_levels(const uint8_t *codes, const float *levels, enum tfs_level_kind kind,
			floats *out)
{
	(void)kind;
	*out = EACH_LANE(LEVEL);
}

INLINE void pick_pairs(const uint32_t *groups, const struct tfs_term_pair *pairs, floats *zeros,
		       floats *scales)
{
	*zeros = EACH_LANE(ZERO);
	*scales = EACH_LANE(SCALE);
}

const struct tfs_quant_kernels tfs_portable_quant_kernels = KERNELS;
