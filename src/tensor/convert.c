#include "config.h"

#include "tensor/convert.h"

/* No conversion but the identity is written yet. */
bool tfs_converts_to_f32(const struct tfs_dtype *dtype)
{
	return dtype->id == TFS_F32;
}

struct tfs_source *tfs_f32_new(struct tfs_source *raw, const struct tfs_dtype *dtype)
{
	(void)dtype;
	return tfs_source_get(raw);
}
