#include "config.h"

#include "tensor/convert.h"

#include <endian.h>

#include "tensor/convert/kernel.h"

const struct tfs_kernel *tfs_fastest_kernels(void)
{
	const struct tfs_kernel *avx2 = tfs_avx2_kernels();

	return avx2 ? avx2 : tfs_portable_kernels();
}

bool tfs_converts_to_f32(const struct tfs_dtype *dtype)
{
	return dtype->id == TFS_F32 ||
	       (dtype->id != TFS_FOREIGN && tfs_portable_kernels()[dtype->id].run);
}

static void apply_kernel(const struct tfs_transform *map, const void *in, void *out, size_t blocks)
{
	const struct tfs_kernel *kernel = map->arg;

	kernel->run(in, out, blocks);
	if (BYTE_ORDER == BIG_ENDIAN)
		tfs_swap_bytes(out, out, blocks * map->out_bytes / sizeof(float), sizeof(float));
}

struct tfs_source *tfs_f32_new(struct tfs_source *raw, const struct tfs_dtype *dtype)
{
	struct tfs_transform map = {
		.in_bytes = dtype->block_bytes,
		.out_bytes = dtype->block_elements * sizeof(float),
		.apply = apply_kernel,
	};

	if (dtype->id == TFS_F32)
		return tfs_source_get(raw);
	tfs_prepare_tables();
	map.arg = &tfs_fastest_kernels()[dtype->id];
	return tfs_transformed_new(raw, map);
}
