/* A model's own metadata, and the further sections of its summary. */
#include "config.h"

#include "model/model.h"

const struct tfs_metadata *tfs_model_find_metadata(const struct tfs_model *model,
						   struct tfs_text key)
{
	return TFS_FIND(&model->metadata_keys, &model->metadata, key, key);
}

int tfs_metadata_load(const struct tfs_metadata *entry, struct tfs_buf *room,
		      struct tfs_json *value, struct tfs_ctx *ctx)
{
	struct tfs_json_writer out = {.out = room, .compact = true};
	struct tfs_json_walk members;
	struct tfs_json key;
	int rc;

	*value = entry->value;
	if (!entry->write)
		return 0;
	tfs_buf_truncate(room, 0);
	if (entry->long_count) {
		rc = entry->write(entry->arg, &out, ctx);
		*value = tfs_json_in(room);
		return rc ? rc : tfs_buf_check(room, ctx);
	}
	tfs_json_begin_object(&out);
	rc = entry->write(entry->arg, &out, ctx);
	tfs_json_end_object(&out);
	members = tfs_json_members(rc ? (struct tfs_json){0} : tfs_json_in(room));
	if (!tfs_json_next_member(&members, &key, value))
		*value = (struct tfs_json){0};
	return rc ? rc : tfs_buf_check(room, ctx);
}

static bool keep_value(struct tfs_model *model, struct tfs_json *value)
{
	value->text = tfs_arena_text(&model->arena, value->text, value->len);
	return value->text != NULL;
}

int tfs_model_add_long_array(struct tfs_model *model, const struct tfs_metadata *array,
			     struct tfs_ctx *ctx)
{
	struct tfs_metadata copy = *array, *added;

	if (tfs_model_find_metadata(model, copy.key))
		return 0;
	copy.key.data = tfs_arena_text(&model->arena, copy.key.data, copy.key.len);
	added = copy.key.data && keep_value(model, &copy.value)
			? TFS_PUSH_KEYED(&model->metadata_keys, &model->metadata, copy.key)
			: NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = copy;
	model->long_array_count += copy.long_count > 0;
	return 0;
}

int tfs_model_add_metadata(struct tfs_model *model, struct tfs_text key, struct tfs_json value,
			   struct tfs_ctx *ctx)
{
	size_t count = tfs_json_count(value);
	struct tfs_metadata entry = {
		.key = key, .value = value, .long_count = count > TFS_LONG_ARRAY_ITEMS ? count : 0};

	return tfs_model_add_long_array(model, &entry, ctx);
}

int tfs_model_add_members(struct tfs_model *model, struct tfs_json object, const char *except,
			  struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_members(object);
	struct tfs_json key, value;
	struct tfs_buf name = {0};
	int rc = 0;

	while (!rc && tfs_json_next_member(&walk, &key, &value)) {
		if (except && tfs_json_is(key, except))
			continue;
		rc = tfs_json_string(key, &name, ctx);
		if (!rc)
			rc = tfs_model_add_metadata(model, tfs_text_in(&name), value, ctx);
	}
	tfs_buf_free(&name);
	return rc;
}

int tfs_model_add_summary_field(struct tfs_model *model, const char *key, struct tfs_json value,
				struct tfs_ctx *ctx)
{
	struct tfs_summary_field *added;

	for (size_t i = 0; i < model->summary_fields.count; i++)
		if (strcmp(model->summary_fields.items[i].key, key) == 0)
			return 0;
	added = keep_value(model, &value) ? TFS_PUSH(&model->summary_fields) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = (struct tfs_summary_field){key, value};
	return 0;
}
