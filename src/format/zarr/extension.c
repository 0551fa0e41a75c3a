#include "config.h"

#include "format/zarr/extension.h"

struct tfs_zarr_extension tfs_zarr_extension(struct tfs_json value)
{
	if (tfs_json_type(value) == TFS_JSON_STRING)
		return (struct tfs_zarr_extension){.name = value};
	return (struct tfs_zarr_extension){tfs_json_get(value, "name"),
					   tfs_json_get(value, "configuration")};
}

bool tfs_zarr_is_one_of(struct tfs_json key, const char *const *keys)
{
	while (*keys && !tfs_json_is(key, *keys))
		keys++;
	return *keys != NULL;
}

int tfs_zarr_check_settings(struct tfs_zarr_extension extension, const char *const *keys,
			    struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_members(extension.config);
	struct tfs_text name = tfs_json_text(extension.name);
	struct tfs_json key, value;

	if (tfs_zarr_is_given(extension.config) &&
	    tfs_json_type(extension.config) != TFS_JSON_OBJECT)
		return tfs_corrupt(ctx, "the configuration of %.*s is not an object",
				   TFS_QUOTE(name));
	while (tfs_json_next_member(&walk, &key, &value)) {
		struct tfs_text setting = tfs_json_text(key);

		if (tfs_zarr_is_given(value) && !tfs_json_is(key, "id") &&
		    !tfs_zarr_is_one_of(key, keys))
			return tfs_fail(ctx, TFS_EUNSUPPORTED,
					"the setting %.*s of %.*s is not supported",
					TFS_QUOTE(setting), TFS_QUOTE(name));
	}
	return 0;
}

int tfs_zarr_unsupported(struct tfs_ctx *ctx, const char *what, struct tfs_json value)
{
	struct tfs_text text = tfs_json_text(value);

	if (!value.len)
		return tfs_corrupt(ctx, "the %s is missing", what);
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "the %s %.*s is not supported", what,
			TFS_QUOTE(text));
}
