/* Reads, matches and refuses the value of one setting. */
#include "config.h"

#include <fnmatch.h>

#include "quant/settings.h"

#define LONGEST_MATCHED_BYTES 255

bool tfs_name_is(struct tfs_text name, const char *const *patterns)
{
	char string[LONGEST_MATCHED_BYTES + 1];

	if (name.len > LONGEST_MATCHED_BYTES)
		return false;
	*(char *)mempcpy(string, name.data, name.len) = 0;
	while (*patterns && fnmatch(*patterns, string, 0) != 0)
		patterns++;
	return *patterns != NULL;
}

bool tfs_string_is(struct tfs_json value, const char *const *patterns)
{
	return tfs_json_type(value) == TFS_JSON_STRING &&
	       tfs_name_is(tfs_unquoted(value), patterns);
}

bool tfs_setting_is_on(struct tfs_json value)
{
	struct tfs_json_walk members = tfs_json_members(value);
	struct tfs_json key, member;

	if (tfs_json_type(value) == TFS_JSON_OBJECT)
		return tfs_json_next_member(&members, &key, &member);
	if (tfs_json_type(value) == TFS_JSON_ARRAY)
		return tfs_json_count(value) > 0;
	return tfs_setting_is_given(value) && !tfs_text_is(tfs_json_text(value), "false");
}

uint64_t tfs_setting_size(struct tfs_json value)
{
	int64_t size;

	return tfs_json_i64(value, &size) && size >= -1 ? (uint64_t)size : 0;
}

int tfs_refuse_setting(struct tfs_text name, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct tfs_text text =
		tfs_setting_is_given(value) ? tfs_json_text(value) : tfs_text_of("null");

	return tfs_refuse(ctx, "the setting %.*s: %.*s is not supported", TFS_QUOTE(name),
			  TFS_QUOTE(text));
}

int tfs_check_members(struct tfs_json object, const char *const *known, struct tfs_ctx *ctx)
{
	struct tfs_json_walk members = tfs_json_members(object);
	struct tfs_json key, value;

	while (tfs_json_next_member(&members, &key, &value))
		if (tfs_setting_is_on(value) && !tfs_string_is(key, known))
			return tfs_refuse_setting(tfs_unquoted(key), value, ctx);
	return 0;
}
