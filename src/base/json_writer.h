/*
 * Writes JSON that is valid UTF-8 and free of control characters, whatever it is given. Start one
 * as `{.out = &buf}`, and check the buffer at the end.
 */
#ifndef TFS_BASE_JSON_WRITER_H
#define TFS_BASE_JSON_WRITER_H

#include "base/json.h"

struct tfs_json_writer {
	struct tfs_buf *out;
	bool compact; /* no white space; otherwise indented, with a newline at the end */
	/* The rest is private. */
	unsigned depth;
	unsigned one_line_depth; /* containers from this depth on stay on one line; 0 for none */
	bool has_items;
	bool after_key;
};

void tfs_json_begin_object(struct tfs_json_writer *writer);
void tfs_json_end_object(struct tfs_json_writer *writer);
void tfs_json_begin_array(struct tfs_json_writer *writer);
void tfs_json_begin_row(struct tfs_json_writer *writer); /* an array on one line */
void tfs_json_end_array(struct tfs_json_writer *writer);

/* These return the writer, so that `tfs_json_put_u64(tfs_json_key(w, "n"), n)` is one member. */
struct tfs_json_writer *tfs_json_key(struct tfs_json_writer *writer, const char *key);
struct tfs_json_writer *tfs_json_key_text(struct tfs_json_writer *writer, struct tfs_text key);

/* A byte that is not UTF-8 becomes U+FFFD. */
void tfs_json_put_text(struct tfs_json_writer *writer, struct tfs_text text);
void tfs_json_put_string(struct tfs_json_writer *writer, const char *string);
void tfs_json_put_u64(struct tfs_json_writer *writer, uint64_t number);
void tfs_json_put_i64(struct tfs_json_writer *writer, int64_t number);
void tfs_json_put_bool(struct tfs_json_writer *writer, bool truth);
void tfs_json_put_u64_array(struct tfs_json_writer *writer, const uint64_t *numbers, size_t count);

/* Digits that read back as the same double; NaN and the infinities become strings. */
void tfs_json_put_double(struct tfs_json_writer *writer, double number);

/* Copies a value that was read, with every digit. An absent value becomes null. */
void tfs_json_put_value(struct tfs_json_writer *writer, struct tfs_json value);

/* The value that a compact writer wrote into the buffer. */
static inline struct tfs_json tfs_json_in(const struct tfs_buf *buf)
{
	return (struct tfs_json){buf->data, buf->failed ? 0 : buf->len};
}

#endif
