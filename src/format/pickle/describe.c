/* Values can be shared, so a small pickle may spell out an endless text. Every step writes some. */
#include "config.h"

#include "format/pickle/describe.h"

#include "base/limits.h"
#include "format/pickle/print.h"

#define MAX_DEPTH (TFS_MAX_NESTING / 4) /* an object adds up to two levels of JSON */

struct describer {
	struct tfs_pickle *pickle;
	struct tfs_ndarray_reader *arrays;
	struct tfs_ctx *ctx;
	struct tfs_json_writer json;
	uint64_t most_bytes;
	const struct tfs_py *path[MAX_DEPTH];
	size_t depth;
	struct tfs_buf text;
};

static int describe(struct describer *describer, struct tfs_py *value);

static int make_room(struct describer *describer, uint64_t len)
{
	if (!tfs_fits(describer->json.out->len, len, describer->most_bytes))
		return tfs_fail(describer->ctx, TFS_ELIMIT, "it is too large");
	return tfs_buf_check(describer->json.out, describer->ctx);
}

/* Loads a long string, or long bytes, and empties the scratch text. */
static int prepare(struct describer *describer, struct tfs_py *value)
{
	bool has_text = tfs_py_is(value, TFS_PY_STRING) || tfs_py_is(value, TFS_PY_BYTES);
	int rc = make_room(describer, has_text ? tfs_py_span(value)->len : 1);

	tfs_buf_truncate(&describer->text, 0);
	if (rc || !has_text || value->text.len == tfs_py_span(value)->len)
		return rc;
	return tfs_pickle_fetch(describer->pickle, describer->arrays->file.source, value,
				describer->ctx);
}

static void put_hex(struct describer *describer, const char *prefix, struct tfs_text bytes)
{
	tfs_buf_puts(&describer->text, prefix);
	for (size_t i = 0; i < bytes.len; i++)
		tfs_buf_printf(&describer->text, "%02x", (uint8_t)bytes.data[i]);
	tfs_json_put_text(&describer->json, tfs_text_in(&describer->text));
}

static void put_scalar(struct describer *describer, const struct tfs_py *value)
{
	if (value->kind == TFS_PY_NONE)
		tfs_json_put_value(&describer->json, (struct tfs_json){0});
	else if (tfs_py_print_json(value, &describer->text))
		tfs_json_put_value(&describer->json, tfs_json_in(&describer->text));
	else if (value->kind == TFS_PY_BIG_INT)
		put_hex(describer, "little-endian ", value->text);
	else if (tfs_utf8_valid(value->text))
		tfs_json_put_text(&describer->json, value->text);
	else
		put_hex(describer, "", value->text);
}

static int put_items(struct describer *describer, const struct tfs_py *sequence)
{
	int rc = 0;

	tfs_json_begin_array(&describer->json);
	for (size_t i = 0; !rc && i < sequence->count; i++)
		rc = describe(describer, sequence->items[i]);
	tfs_json_end_array(&describer->json);
	return rc;
}

/* Keys are printed as in tensors' names. */
static int put_members(struct describer *describer, const struct tfs_py *dict)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < dict->count; i += 2) {
		rc = prepare(describer, dict->items[i]);
		if (rc)
			break;
		if (!tfs_py_print_key(dict->items[i], &describer->text))
			tfs_buf_decimal(&describer->text, i / 2);
		tfs_json_key_text(&describer->json, tfs_text_in(&describer->text));
		rc = describe(describer, dict->items[i + 1]);
	}
	return rc;
}

static int put_part(struct describer *describer, const char *key, struct tfs_py *part)
{
	if (!part || (tfs_py_is_sequence(part) && !part->count))
		return 0;
	tfs_json_key(&describer->json, key);
	return describe(describer, part);
}

/* A dict's members become the object's own. A pickle may put any other value in its place. */
static int merge_part(struct describer *describer, const char *key, struct tfs_py *part)
{
	return tfs_py_is(part, TFS_PY_DICT) ? put_members(describer, part)
					    : put_part(describer, key, part);
}

static int put_object(struct describer *describer, const struct tfs_py *object)
{
	struct tfs_text class = tfs_py_callable(object);
	struct tfs_py *arguments = object->items[TFS_PY_ARGUMENTS];
	bool is_dict = tfs_text_is(class, "collections.OrderedDict");
	int rc = 0;

	if ((tfs_text_is(class, "__builtin__.set") || tfs_text_is(class, "builtins.set")) &&
	    tfs_py_length(arguments) == 1)
		return describe(describer, arguments->items[0]);
	tfs_json_begin_object(&describer->json);
	if (!is_dict)
		rc = put_part(describer, "__class__", object->items[TFS_PY_CALLABLE]);
	if (!rc)
		rc = put_part(describer, "__args__", arguments);
	if (!rc)
		rc = put_part(describer, "__items__", object->items[TFS_PY_ELEMENTS]);
	if (!rc)
		rc = merge_part(describer, "__kwargs__", object->items[TFS_PY_ENTRIES]);
	if (!rc)
		rc = merge_part(describer, "__state__", object->items[TFS_PY_STATE]);
	tfs_json_end_object(&describer->json);
	return rc;
}

static int put_call(struct describer *describer, const struct tfs_py *object)
{
	struct tfs_ndarray scalar = tfs_ndarray_of(object);
	int rc = scalar.kind == TFS_NDARRAY_SCALAR
			 ? tfs_ndarray_print_scalar(describer->arrays, &scalar, &describer->text,
						    describer->ctx)
			 : 0;

	if (rc || !describer->text.len)
		return rc ? rc : put_object(describer, object);
	tfs_json_put_value(&describer->json, tfs_json_in(&describer->text));
	return 0;
}

static bool is_on_path(const struct describer *describer, const struct tfs_py *value)
{
	for (size_t i = 0; i < describer->depth; i++)
		if (describer->path[i] == value)
			return true;
	return false;
}

static int describe(struct describer *describer, struct tfs_py *value)
{
	int rc = prepare(describer, value);

	if (rc)
		return rc;
	if (is_on_path(describer, value)) {
		tfs_json_put_value(&describer->json, (struct tfs_json){0});
		return 0;
	}
	if (value->kind < TFS_PY_TUPLE) {
		put_scalar(describer, value);
		return 0;
	}
	if (describer->depth == MAX_DEPTH)
		return tfs_fail(describer->ctx, TFS_ELIMIT, "it is nested too deeply");
	describer->path[describer->depth++] = value;
	if (value->kind == TFS_PY_OBJECT) {
		rc = put_call(describer, value);
	} else if (value->kind == TFS_PY_DICT) {
		tfs_json_begin_object(&describer->json);
		rc = put_members(describer, value);
		tfs_json_end_object(&describer->json);
	} else {
		rc = put_items(describer, value);
	}
	describer->depth--;
	return rc;
}

int tfs_py_describe(struct tfs_pickle *pickle, struct tfs_ndarray_reader *arrays,
		    struct tfs_py *value, uint64_t most_bytes, struct tfs_buf *out,
		    struct tfs_ctx *ctx)
{
	struct describer describer = {.pickle = pickle,
				      .arrays = arrays,
				      .ctx = ctx,
				      .json = {.out = out, .compact = true},
				      .most_bytes = most_bytes};
	int rc = describe(&describer, value);

	out->failed |= describer.text.failed;
	tfs_buf_free(&describer.text);
	return rc ? rc : tfs_buf_check(out, ctx);
}
