/* Scales that apply along any one axis, to values that are float32 already. */
#ifndef TFS_QUANT_RESCALE_H
#define TFS_QUANT_RESCALE_H

#include "source/source.h"

/* The scale is as wide as PyTorch's. With a float32 in it, the result is that of float32. */
struct tfs_channel {
	float zero;
	double scale;
};

/* Value i is (value - zero) * scale, with the terms of channel i / run % count. */
struct tfs_channels {
	TFS_ARRAY(struct tfs_channel) terms;
	uint64_t run;
	bool divides; /* by the scale, where it would multiply */
};

/* There is at least one channel, and `run` is not 0. Copies the terms. */
struct tfs_source *tfs_rescaled_new(struct tfs_source *floats, const struct tfs_channels *channels);

#endif
