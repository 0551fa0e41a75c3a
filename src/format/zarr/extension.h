/* Something that an array's metadata names and configures: a codec, a grid or a data type. */
#ifndef TFS_FORMAT_ZARR_EXTENSION_H
#define TFS_FORMAT_ZARR_EXTENSION_H

#include "base/json.h"

struct tfs_zarr_extension {
	struct tfs_json name, config;
};

/* From version 3's {"name": ..., "configuration": {...}}, or from only the name. */
struct tfs_zarr_extension tfs_zarr_extension(struct tfs_json value);

/* A list of keys for the two functions below. */
#define TFS_ZARR_KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool tfs_zarr_is_one_of(struct tfs_json key, const char *const *keys);

/* Refuses a setting other than `keys` and "id", since it could change what the bytes mean. */
int tfs_zarr_check_settings(struct tfs_zarr_extension extension, const char *const *keys,
			    struct tfs_ctx *ctx);

/* Fails with "the WHAT VALUE is not supported", or as corrupt if the value is absent. */
int tfs_zarr_unsupported(struct tfs_ctx *ctx, const char *what, struct tfs_json value);

/* Whether the value is there and not null. */
static inline bool tfs_zarr_is_given(struct tfs_json value)
{
	return tfs_json_type(value) != TFS_JSON_ABSENT && tfs_json_type(value) != TFS_JSON_NULL;
}

#endif
