/* What the kernels look up. Filled by tfs_prepare_tables(), and constant from then on. */
#ifndef TFS_TENSOR_CONVERT_TABLES_H
#define TFS_TENSOR_CONVERT_TABLES_H

#include <stdint.h>

/* Indexed by a stored byte. */
struct tfs_byte_tables {
	float e5m2[256];
	float e4m3[256];
	float e8m0[256];
	float e4m3fnuz[256];
	float e5m2fnuz[256];
	float e2m1_pairs[256][2];
	float mxfp4_scales[256]; /* both halved, since their codes are doubled to be integers */
	float nvfp4_scales[256];
	uint64_t bit_masks[256];  /* in memory, byte N is 0xff if bit N is set */
	uint64_t even_masks[128]; /* the same, with a top bit that makes the parity even */
};

/* An entry is the signed bytes of 8 or 4 neighbouring values, in memory order. */
struct tfs_codebooks {
	uint64_t iq1[2048]; /* times 8 */
	uint64_t iq2_xxs[256];
	uint64_t iq2_xs[512];
	uint64_t iq2_s[1024];
	uint32_t iq3_xxs[256];
	uint32_t iq3_s[512];
};

extern struct tfs_byte_tables tfs_byte_tables;
extern struct tfs_codebooks tfs_codebooks;

void tfs_expand_codebooks(void);

#endif
