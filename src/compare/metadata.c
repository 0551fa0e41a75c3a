/*
 * Both models' metadata goes into one table, as compact JSON under flattened keys, so that one
 * changed member of an object shows by itself. A tensor's attributes count as metadata too.
 */
#include "config.h"

#include "compare/compare.h"

/* A deeper object stays whole, so that no file can make the keys cost much more than itself. */
#define LONGEST_FLATTENED_KEY 200

struct flattening {
	struct tfs_comparison *comparison;
	struct tfs_hash_table keys;
	size_t side;
	struct tfs_buf key, text;
};

/* Where a side has a key twice, as "a.b" and as the member "b" of "a", it gets a second row. */
static struct tfs_metadata_change *free_row(struct flattening *flattening)
{
	struct tfs_comparison *comparison = flattening->comparison;
	struct tfs_text key = tfs_text_in(&flattening->key);
	struct tfs_metadata_change *row =
		TFS_FIND(&flattening->keys, &comparison->metadata, key, key);

	if (row && !row->values[flattening->side].text)
		return row;
	key.data = tfs_arena_text(&comparison->arena, key.data, key.len);
	if (!key.data)
		return NULL;
	row = row ? TFS_PUSH(&comparison->metadata)
		  : TFS_PUSH_KEYED(&flattening->keys, &comparison->metadata, key);
	if (row)
		row->key = key;
	return row;
}

static int add_leaf(struct flattening *flattening, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct tfs_buf *text = &flattening->text;
	struct tfs_metadata_change *row = free_row(flattening);

	tfs_buf_truncate(text, 0);
	tfs_json_put_value(&(struct tfs_json_writer){.out = text, .compact = true}, value);
	value = (struct tfs_json){
		tfs_arena_text(&flattening->comparison->arena, tfs_buf_text(text), text->len),
		text->len};
	if (!row || !value.text || text->failed || flattening->key.failed)
		return tfs_no_memory(ctx);
	row->values[flattening->side] = value;
	return 0;
}

static int add_value(struct flattening *flattening, struct tfs_json value, struct tfs_ctx *ctx)
{
	struct tfs_json_walk members = tfs_json_members(value), items = tfs_json_items(value);
	size_t len = flattening->key.len, count = 0;
	struct tfs_json name, part;
	int rc = 0;

	if (len > LONGEST_FLATTENED_KEY)
		return add_leaf(flattening, value, ctx);
	for (; !rc && tfs_json_next_member(&members, &name, &part); count++) {
		tfs_buf_truncate(&flattening->key, len);
		tfs_buf_printf(&flattening->key, ".%.*s", (int)name.len - 2, name.text + 1);
		rc = add_value(flattening, part, ctx);
	}
	/* A list stays whole, unless it starts with an object, as an optimiser's groups do. */
	for (; !rc && tfs_json_next_item(&items, &part) &&
	       (count || tfs_json_type(part) == TFS_JSON_OBJECT);
	     count++) {
		tfs_buf_truncate(&flattening->key, len);
		tfs_buf_printf(&flattening->key, ".%zu", count);
		rc = add_value(flattening, part, ctx);
	}
	return rc || count ? rc : add_leaf(flattening, value, ctx);
}

static void set_key(struct flattening *flattening, struct tfs_text key)
{
	tfs_buf_truncate(&flattening->key, 0);
	tfs_buf_add(&flattening->key, key.data, key.len);
}

static int add_entry(struct flattening *flattening, const struct tfs_metadata *entry,
		     struct tfs_ctx *ctx)
{
	struct tfs_buf room = {0};
	struct tfs_json value;
	int rc = tfs_metadata_load(entry, &room, &value, ctx);

	set_key(flattening, entry->key);
	if (!rc && value.len)
		rc = add_value(flattening, value, ctx);
	tfs_buf_free(&room);
	return rc;
}

static int add_side(struct flattening *flattening, struct tfs_ctx *ctx)
{
	const struct tfs_comparison *comparison = flattening->comparison;
	const struct tfs_model *model = comparison->models[flattening->side];
	int rc = 0;

	for (size_t i = 0; !rc && i < model->metadata.count; i++)
		rc = add_entry(flattening, &model->metadata.items[i], ctx);
	for (size_t i = 0; !rc && i < comparison->findings.count; i++) {
		const struct tfs_finding *finding = &comparison->findings.items[i];
		const char *attributes;

		if (!finding->a || !finding->b)
			continue;
		attributes = (flattening->side ? finding->b : finding->a)->attributes;
		set_key(flattening, finding->a->name);
		if (attributes)
			rc = add_value(flattening,
				       (struct tfs_json){attributes, strlen(attributes)}, ctx);
	}
	return rc;
}

int tfs_compare_metadata(struct tfs_comparison *comparison, struct tfs_ctx *ctx)
{
	struct flattening flattening = {.comparison = comparison};
	size_t kept = 0;
	int rc = 0;

	for (; !rc && flattening.side < 2; flattening.side++)
		rc = add_side(&flattening, ctx);
	for (size_t i = 0; i < comparison->metadata.count; i++) {
		struct tfs_metadata_change row = comparison->metadata.items[i];

		if (!tfs_text_equal(tfs_json_text(row.values[0]), tfs_json_text(row.values[1])))
			comparison->metadata.items[kept++] = row;
	}
	comparison->metadata.count = kept;
	tfs_hash_free(&flattening.keys);
	tfs_buf_free(&flattening.key);
	tfs_buf_free(&flattening.text);
	return rc;
}
