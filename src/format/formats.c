#include "config.h"

#include "format/format.h"

/* Among equal bids the earlier format wins. */
const struct tfs_format *const tfs_formats[] = {
	&tfs_gguf, &tfs_safetensors,	    &tfs_pytorch, &tfs_numpy, &tfs_zarr, &tfs_vxz, &tfs_af3,
	&tfs_dcp,  &tfs_safetensors_slices, &tfs_onnx,	  NULL,
};
