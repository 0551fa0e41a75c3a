#include "config.h"

#include "catalog/shard_index.h"

#include "base/limits.h"
#include "format/identify.h"

int tfs_shard_index_read(struct tfs_shard_index *index, struct tfs_source *file,
			 struct tfs_ctx *ctx)
{
	struct tfs_json root = {0}, key, value;
	int rc = tfs_source_load_all(file, &index->text, ctx);

	if (!rc)
		rc = tfs_json_parse_editable(tfs_text_in(&index->text), &root, ctx);
	for (struct tfs_json_walk walk = tfs_json_members(root);
	     tfs_json_next_member(&walk, &key, &value);) {
		if (tfs_json_is(key, "weight_map"))
			index->weight_map = value;
		else if (tfs_json_is(key, "metadata") ||
			 (tfs_json_is(key, "__metadata__") && !index->metadata.len))
			index->metadata = value;
	}
	if (!rc && tfs_json_type(index->weight_map) != TFS_JSON_OBJECT)
		return tfs_cure(ctx, tfs_corrupt(ctx, "the index has no weight_map"),
				TFS_CURE_JSON);
	return rc;
}

void tfs_shard_index_free(struct tfs_shard_index *index)
{
	tfs_buf_free(&index->text);
	tfs_hash_free(&index->entries);
	*index = (struct tfs_shard_index){0};
}

/* Decodes a shard's name into `room`, and gives it without any "./" in front. */
static int read_file_name(struct tfs_json value, struct tfs_buf *room, struct tfs_text *name,
			  struct tfs_ctx *ctx)
{
	int rc = tfs_json_string(value, room, ctx);

	*name = tfs_text_in(room);
	while (tfs_text_starts(*name, "./"))
		*name = (struct tfs_text){name->data + 2, name->len - 2};
	return rc;
}

static int add_file_name(struct tfs_text name, struct tfs_buf *names, struct tfs_hash_table *seen,
			 struct tfs_ctx *ctx)
{
	struct tfs_hash_search search = {.hash = tfs_hash(name.data, name.len, 0)};
	size_t at;

	if (!name.len || strlen(name.data) != name.len)
		return tfs_corrupt(ctx, "the index names a file that cannot exist");
	while (tfs_hash_next(seen, &search, &at))
		if (tfs_text_is(name, names->data + at))
			return 0;
	if (seen->count == TFS_MAX_SHARDS)
		return tfs_fail_too_many(ctx, "shards", TFS_MAX_SHARDS);
	if (!tfs_hash_add(seen, search.hash, names->len))
		return tfs_no_memory(ctx);
	tfs_buf_add(names, name.data, name.len + 1);
	return tfs_buf_check(names, ctx);
}

int tfs_shard_index_files(const struct tfs_shard_index *index, struct tfs_buf *names,
			  struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_members(index->weight_map);
	struct tfs_text previous = {0}, shard;
	struct tfs_json key, value;
	struct tfs_hash_table seen = {0};
	struct tfs_buf name = {0};
	int rc = 0;

	while (!rc && tfs_json_next_member(&walk, &key, &value)) {
		if (tfs_text_equal(previous, tfs_json_text(value)))
			continue;
		previous = tfs_json_text(value);
		rc = read_file_name(value, &name, &shard, ctx);
		if (!rc)
			rc = add_file_name(shard, names, &seen, ctx);
	}
	if (rc == -TFS_ECORRUPT)
		ctx->error.cure = TFS_CURE_JSON;
	tfs_buf_free(&name);
	tfs_hash_free(&seen);
	return rc;
}

static int fill_entries(struct tfs_shard_index *index, struct tfs_buf *name, struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_members(index->weight_map);
	struct tfs_json key, value;
	int rc = 0;

	while (!rc && tfs_json_next_member(&walk, &key, &value)) {
		rc = tfs_json_string(key, name, ctx);
		if (!rc && !tfs_hash_add(&index->entries, tfs_hash(name->data, name->len, 0),
					 (size_t)(key.text - index->text.data)))
			rc = tfs_no_memory(ctx);
	}
	return rc;
}

int tfs_shard_index_places(struct tfs_shard_index *index, struct tfs_text tensor,
			   const struct tfs_model_file *file, bool *places, struct tfs_ctx *ctx)
{
	struct tfs_hash_search search = {.hash = tfs_hash(tensor.data, tensor.len, 0)};
	struct tfs_buf name = {0};
	int rc = index->entries.count ? 0 : fill_entries(index, &name, ctx);
	size_t at;

	*places = false;
	while (!rc && tfs_hash_next(&index->entries, &search, &at)) {
		struct tfs_json_walk walk = {index->text.data + at,
					     tfs_json_members(index->weight_map).end};
		struct tfs_json key, value;
		struct tfs_text shard;

		tfs_json_next_member(&walk, &key, &value);
		rc = tfs_json_string(key, &name, ctx);
		if (rc || !tfs_text_equal(tfs_text_in(&name), tensor))
			continue;
		rc = read_file_name(value, &name, &shard, ctx);
		*places = tfs_text_is(shard, file->name) ||
			  tfs_text_equal(shard, tfs_without_compression(tfs_text_of(file->name)));
	}
	tfs_buf_free(&name);
	return rc;
}

/* A state dict, and so its index, may hold values that are no tensors. */
static bool is_in_model(const struct tfs_model *model, struct tfs_text name)
{
	return tfs_model_find(model, name) || tfs_model_find_metadata(model, name) ||
	       tfs_text_ends(name, "._extra_state");
}

int tfs_shard_index_compare(const struct tfs_shard_index *index, struct tfs_model *model,
			    struct tfs_ctx *ctx)
{
	struct tfs_json_walk walk = tfs_json_members(index->weight_map);
	struct tfs_json key, value;
	struct tfs_buf name = {0};
	int rc = 0;

	while (!rc && tfs_json_next_member(&walk, &key, &value)) {
		rc = tfs_json_string(key, &name, ctx);
		if (rc || is_in_model(model, tfs_text_in(&name)))
			continue;
		tfs_error_set(ctx, TFS_ECORRUPT, "it lists tensor %.*s, which no shard has",
			      TFS_QUOTE(tfs_text_in(&name)));
		tfs_error_set_file(ctx, index->file);
		ctx->error.cure =
			"download the shards again, or if the index is out of date, delete it";
		tfs_model_fault(model, &ctx->error);
	}
	tfs_buf_free(&name);
	return rc;
}
