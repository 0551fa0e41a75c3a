/* Whatever JSON we accept can be walked, decoded, and written out as valid JSON again. */
#include "config.h"

#include "base/json_writer.h"
#include "target.h"

static void decode(struct tfs_json value, struct tfs_buf *text)
{
	struct tfs_ctx ctx = {0};
	struct tfs_json_walk walk;
	struct tfs_json key, item;

	tfs_json_string(value, text, &ctx);
	tfs_json_double(value, &(double){0}, &ctx);
	tfs_json_i64(value, &(int64_t){0});
	tfs_json_is(value, "a/b");
	for (walk = tfs_json_items(value); tfs_json_next_item(&walk, &item);)
		decode(item, text);
	for (walk = tfs_json_members(value); tfs_json_next_member(&walk, &key, &item);) {
		decode(key, text);
		decode(item, text);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct tfs_text document = {(const char *)data, size};
	struct tfs_buf text = {0};
	struct tfs_json root;

	if (tfs_json_parse(document, &root, &(struct tfs_ctx){0})) {
		tfs_json_put_text(&(struct tfs_json_writer){.out = &text}, document);
	} else {
		decode(root, &text);
		tfs_buf_truncate(&text, 0);
		tfs_json_put_value(&(struct tfs_json_writer){.out = &text}, root);
	}
	require_json(tfs_text_in(&text));
	tfs_buf_free(&text);
	return 0;
}
