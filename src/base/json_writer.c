#include "config.h"

#include "base/json_writer.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define INDENT 2
#define ONE_LINE_ARRAY_BYTES 64

static void break_line(struct tfs_json_writer *writer)
{
	tfs_buf_putc(writer->out, '\n');
	tfs_buf_repeat(writer->out, ' ', (size_t)INDENT * writer->depth);
}

static void begin_value(struct tfs_json_writer *writer)
{
	if (writer->after_key) {
		writer->after_key = false;
		return;
	}
	if (!writer->depth)
		return;
	if (writer->has_items)
		tfs_buf_putc(writer->out, ',');
	if (writer->compact)
		return;
	if (!writer->one_line_depth)
		break_line(writer);
	else if (writer->has_items)
		tfs_buf_putc(writer->out, ' ');
}

static void end_value(struct tfs_json_writer *writer)
{
	writer->has_items = true;
	if (!writer->depth && !writer->compact)
		tfs_buf_putc(writer->out, '\n');
}

static void put_token(struct tfs_json_writer *writer, struct tfs_text token)
{
	begin_value(writer);
	tfs_buf_add(writer->out, token.data, token.len);
	end_value(writer);
}

static void begin_container(struct tfs_json_writer *writer, char opener, bool one_line)
{
	begin_value(writer);
	tfs_buf_putc(writer->out, opener);
	writer->depth++;
	writer->has_items = false;
	if (one_line && !writer->one_line_depth)
		writer->one_line_depth = writer->depth;
}

static void end_container(struct tfs_json_writer *writer, char closer)
{
	writer->depth--;
	if (writer->has_items && !writer->compact && !writer->one_line_depth)
		break_line(writer);
	if (writer->one_line_depth > writer->depth)
		writer->one_line_depth = 0;
	tfs_buf_putc(writer->out, closer);
	end_value(writer);
}

void tfs_json_begin_object(struct tfs_json_writer *writer)
{
	begin_container(writer, '{', false);
}

void tfs_json_end_object(struct tfs_json_writer *writer)
{
	end_container(writer, '}');
}

void tfs_json_begin_array(struct tfs_json_writer *writer)
{
	begin_container(writer, '[', false);
}

void tfs_json_begin_row(struct tfs_json_writer *writer)
{
	begin_container(writer, '[', true);
}

void tfs_json_end_array(struct tfs_json_writer *writer)
{
	end_container(writer, ']');
}

static void add_escape(struct tfs_buf *out, const char *character, size_t length)
{
	if (!length)
		tfs_buf_puts(out, "\\ufffd");
	else if (*character == '"' || *character == '\\')
		tfs_buf_printf(out, "\\%c", *character);
	else if (*character == '\n')
		tfs_buf_puts(out, "\\n");
	else
		tfs_buf_printf(out, "\\u%04x", (uint8_t)character[length - 1]);
}

/* With `is_json` the text is the inside of a JSON string, whose own escapes stay. */
static void add_quoted(struct tfs_buf *out, struct tfs_text text, bool is_json)
{
	size_t copied = 0;

	tfs_buf_putc(out, '"');
	for (size_t at = 0; at < text.len;) {
		const char *here = text.data + at;
		bool printable = *here >= ' ' && *here <= '~';
		size_t length = printable ? 1 : tfs_utf8_length(here, text.len - at);
		bool plain = printable ? is_json || (*here != '"' && *here != '\\')
				       : length && !tfs_utf8_is_control(here, length);

		if (plain) {
			at += length;
			continue;
		}
		tfs_buf_add(out, text.data + copied, at - copied);
		add_escape(out, here, length);
		copied = at += length ? length : 1;
	}
	tfs_buf_add(out, text.data + copied, text.len - copied);
	tfs_buf_putc(out, '"');
}

static void put_quoted(struct tfs_json_writer *writer, struct tfs_text text, bool is_json)
{
	begin_value(writer);
	add_quoted(writer->out, text, is_json);
	end_value(writer);
}

static struct tfs_json_writer *end_key(struct tfs_json_writer *writer)
{
	tfs_buf_puts(writer->out, writer->compact ? ":" : ": ");
	writer->after_key = true;
	return writer;
}

struct tfs_json_writer *tfs_json_key_text(struct tfs_json_writer *writer, struct tfs_text key)
{
	tfs_json_put_text(writer, key);
	return end_key(writer);
}

struct tfs_json_writer *tfs_json_key(struct tfs_json_writer *writer, const char *key)
{
	return tfs_json_key_text(writer, tfs_text_of(key));
}

void tfs_json_put_text(struct tfs_json_writer *writer, struct tfs_text text)
{
	put_quoted(writer, text, false);
}

void tfs_json_put_string(struct tfs_json_writer *writer, const char *string)
{
	tfs_json_put_text(writer, tfs_text_of(string));
}

static void put_integer(struct tfs_json_writer *writer, bool negative, uint64_t magnitude)
{
	begin_value(writer);
	if (negative)
		tfs_buf_putc(writer->out, '-');
	tfs_buf_decimal(writer->out, magnitude);
	end_value(writer);
}

void tfs_json_put_u64(struct tfs_json_writer *writer, uint64_t number)
{
	put_integer(writer, false, number);
}

void tfs_json_put_i64(struct tfs_json_writer *writer, int64_t number)
{
	put_integer(writer, number < 0, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
}

void tfs_json_put_bool(struct tfs_json_writer *writer, bool truth)
{
	put_token(writer, tfs_text_of(truth ? "true" : "false"));
}

void tfs_json_put_u64_array(struct tfs_json_writer *writer, const uint64_t *numbers, size_t count)
{
	begin_container(writer, '[', true);
	for (size_t i = 0; i < count; i++)
		tfs_json_put_u64(writer, numbers[i]);
	tfs_json_end_array(writer);
}

void tfs_json_put_double(struct tfs_json_writer *writer, double number)
{
	char text[40];
	int len = 0;

	if (!isfinite(number)) {
		tfs_json_put_string(writer, isnan(number) ? "NaN"
					    : number > 0  ? "Infinity"
							  : "-Infinity");
		return;
	}
	for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
		len = snprintf(text, sizeof(text), "%.*g", digits, number);
		if (strtod(text, NULL) == number)
			break;
	}
	/* A reader that tells integers from reals should see a real. */
	if (!strpbrk(text, ".e"))
		snprintf(text + len, sizeof(text) - (size_t)len, ".0");
	put_token(writer, tfs_text_of(text));
}

void tfs_json_put_value(struct tfs_json_writer *writer, struct tfs_json value)
{
	struct tfs_text text = tfs_json_text(value);
	struct tfs_json_walk walk;
	struct tfs_json key, item;

	switch (tfs_json_type(value)) {
	case TFS_JSON_ABSENT:
		put_token(writer, tfs_text_of("null"));
		break;
	case TFS_JSON_STRING:
		put_quoted(writer, (struct tfs_text){text.data + 1, text.len - 2}, true);
		break;
	case TFS_JSON_ARRAY:
		begin_container(writer, '[', value.len <= ONE_LINE_ARRAY_BYTES);
		for (walk = tfs_json_items(value); tfs_json_next_item(&walk, &item);)
			tfs_json_put_value(writer, item);
		tfs_json_end_array(writer);
		break;
	case TFS_JSON_OBJECT:
		tfs_json_begin_object(writer);
		for (walk = tfs_json_members(value); tfs_json_next_member(&walk, &key, &item);) {
			tfs_json_put_value(writer, key);
			tfs_json_put_value(end_key(writer), item);
		}
		tfs_json_end_object(writer);
		break;
	default:
		if (tfs_text_is(text, "NaN") || tfs_text_ends(text, "Infinity"))
			tfs_json_put_text(writer, text);
		else
			put_token(writer, text);
	}
}
