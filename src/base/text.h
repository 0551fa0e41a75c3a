/* Text that came from a file: it may hold NUL, control bytes and broken UTF-8. */
#ifndef TFS_BASE_TEXT_H
#define TFS_BASE_TEXT_H

#include <stdint.h>
#include <string.h>

#include "base/buf.h"

struct tfs_text {
	const char *data;
	size_t len;
};

/* For printf's "%.*s", cut to a length that suits a message. */
#define TFS_QUOTE(text) (int)((text).len < 120 ? (text).len : 120), (text).data

static inline struct tfs_text tfs_text_of(const char *string)
{
	return (struct tfs_text){string, strlen(string)};
}

static inline struct tfs_text tfs_text_in(const struct tfs_buf *buf)
{
	return (struct tfs_text){tfs_buf_text(buf), buf->len};
}

static inline bool tfs_text_equal(struct tfs_text a, struct tfs_text b)
{
	return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool tfs_text_is(struct tfs_text text, const char *string)
{
	return tfs_text_equal(text, tfs_text_of(string));
}

bool tfs_text_starts(struct tfs_text text, const char *prefix);
bool tfs_text_ends(struct tfs_text text, const char *suffix);

/* Like tfs_text_ends(), in any letter case. */
bool tfs_has_extension(struct tfs_text name, const char *extension);

/* Takes a line, without its newline, from the start of `rest`. False if no whole line is left. */
bool tfs_take_line(struct tfs_text *rest, struct tfs_text *line);

/* Accepts one or more decimal digits and nothing else. */
bool tfs_text_to_u64(struct tfs_text text, uint64_t *value);

/* The length of the UTF-8 character that starts the bytes, or 0 if none does. */
size_t tfs_utf8_length(const char *bytes, size_t len);
bool tfs_utf8_valid(struct tfs_text text);

/* Whether a valid character of `len` bytes is a C0 or C1 control, or DEL. */
bool tfs_utf8_is_control(const char *character, size_t len);

/* Appends the text with controls and broken UTF-8 as \xNN: safe on one line of a terminal. */
void tfs_buf_printable(struct tfs_buf *buf, struct tfs_text text);

/* Appends "FILE: CAUSE; CURE", printable. */
void tfs_buf_error(struct tfs_buf *buf, const struct tfs_error *error);

struct tfs_size_text {
	char text[24];
};

/* "40 bytes", "1.2 GiB". Use as `tfs_size_text(n).text` within one expression. */
struct tfs_size_text tfs_size_text(uint64_t bytes);

#endif
