/*
 * Reads JSON in place, member by member, so that a large header needs no tree and integers and
 * keys stay exact. cJSON decodes the values that need decoding: escaped strings and real numbers.
 */
#ifndef TFS_BASE_JSON_H
#define TFS_BASE_JSON_H

#include <stdint.h>

#include "base/text.h"

/* The text of one valid value, borrowed from the document. All zeros is an absent value. */
struct tfs_json {
	const char *text;
	size_t len;
};

enum tfs_json_type {
	TFS_JSON_ABSENT,
	TFS_JSON_NULL,
	TFS_JSON_BOOL,
	TFS_JSON_NUMBER,
	TFS_JSON_STRING,
	TFS_JSON_ARRAY,
	TFS_JSON_OBJECT,
};

/*
 * Validates a document. Beyond the standard it accepts a byte-order mark, NUL padding at the end,
 * bytes that are not UTF-8 inside strings, and Python's NaN, Infinity and -Infinity.
 */
int tfs_json_parse(struct tfs_text document, struct tfs_json *root, struct tfs_ctx *ctx);

/* The same for a file of its own, which someone may have edited. */
static inline int tfs_json_parse_editable(struct tfs_text document, struct tfs_json *root,
					  struct tfs_ctx *ctx)
{
	int rc = tfs_json_parse(document, root, ctx);

	return rc == -TFS_ECORRUPT || rc == -TFS_ETRUNCATED ? tfs_cure(ctx, rc, TFS_CURE_JSON) : rc;
}

enum tfs_json_type tfs_json_type(struct tfs_json value);

/* The value as it is written, with any quotes and escapes. */
static inline struct tfs_text tfs_json_text(struct tfs_json value)
{
	return (struct tfs_text){value.text, value.len};
}

struct tfs_json_walk {
	const char *at;
	const char *end;
};

/* A walk over anything but the container that is asked for is empty. */
struct tfs_json_walk tfs_json_members(struct tfs_json object);
struct tfs_json_walk tfs_json_items(struct tfs_json array);
bool tfs_json_next_member(struct tfs_json_walk *walk, struct tfs_json *key, struct tfs_json *value);
bool tfs_json_next_item(struct tfs_json_walk *walk, struct tfs_json *item);

/* The last member of that ASCII name, or an absent value. Takes time linear in the object. */
struct tfs_json tfs_json_get(struct tfs_json object, const char *name);
size_t tfs_json_count(struct tfs_json array);

/* Whether the value is a string equal to this ASCII text. */
bool tfs_json_is(struct tfs_json value, const char *ascii);
bool tfs_json_is_true(struct tfs_json value);

/* These return false for any other kind of value. An integer has no fraction or exponent. */
bool tfs_json_u64(struct tfs_json value, uint64_t *number);
bool tfs_json_i64(struct tfs_json value, int64_t *number);
bool tfs_json_u64_array(struct tfs_json array, uint64_t *numbers, size_t capacity, size_t *count);

int tfs_json_double(struct tfs_json value, double *number, struct tfs_ctx *ctx);

/*
 * Replaces the content of `out` with the string's bytes. A lone surrogate, which Python writes for
 * a file name that is not UTF-8, becomes three bytes that are not UTF-8 either.
 */
int tfs_json_string(struct tfs_json value, struct tfs_buf *out, struct tfs_ctx *ctx);

#endif
