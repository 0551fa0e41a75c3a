#include "config.h"

#include "base/text.h"

#include <stdio.h>
#include <strings.h>

#include "base/math.h"

bool tfs_text_starts(struct tfs_text text, const char *prefix)
{
	text.len = tfs_min(text.len, strlen(prefix));
	return tfs_text_is(text, prefix);
}

bool tfs_text_ends(struct tfs_text text, const char *suffix)
{
	size_t len = strlen(suffix);

	return len <= text.len &&
	       tfs_text_is((struct tfs_text){text.data + text.len - len, len}, suffix);
}

bool tfs_has_extension(struct tfs_text name, const char *extension)
{
	size_t len = strlen(extension);

	return len <= name.len && strncasecmp(name.data + name.len - len, extension, len) == 0;
}

bool tfs_take_line(struct tfs_text *rest, struct tfs_text *line)
{
	const char *end = memchr(rest->data, '\n', rest->len);

	if (!end)
		return false;
	*line = (struct tfs_text){rest->data, (size_t)(end - rest->data)};
	*rest = (struct tfs_text){end + 1, rest->len - line->len - 1};
	return true;
}

bool tfs_text_to_u64(struct tfs_text text, uint64_t *value)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < text.len; i++) {
		unsigned digit = (unsigned)(text.data[i] - '0');

		if (digit > 9 || !tfs_mul(sum, 10, &sum) || !tfs_add(sum, digit, &sum))
			return false;
	}
	*value = sum;
	return text.len > 0;
}

size_t tfs_utf8_length(const char *bytes, size_t len)
{
	static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
	uint8_t lead = (uint8_t)bytes[0];
	size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
	uint32_t code = lead & (0x7fU >> length);

	if (lead < 0x80)
		return 1;
	if (lead < 0xc0 || lead > 0xf4 || length > len)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if (((uint8_t)bytes[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | ((uint8_t)bytes[i] & 0x3f);
	}
	if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return length;
}

bool tfs_utf8_valid(struct tfs_text text)
{
	for (size_t at = 0, length; at < text.len; at += length) {
		length = tfs_utf8_length(text.data + at, text.len - at);
		if (!length)
			return false;
	}
	return true;
}

bool tfs_utf8_is_control(const char *character, size_t len)
{
	uint8_t lead = (uint8_t)character[0];

	if (len == 1)
		return lead < 0x20 || lead == 0x7f;
	return lead == 0xc2 && (uint8_t)character[1] < 0xa0;
}

void tfs_buf_printable(struct tfs_buf *buf, struct tfs_text text)
{
	size_t copied = 0;

	for (size_t at = 0; at < text.len;) {
		size_t length = tfs_utf8_length(text.data + at, text.len - at);

		if (length && !tfs_utf8_is_control(text.data + at, length)) {
			at += length;
			continue;
		}
		tfs_buf_add(buf, text.data + copied, at - copied);
		tfs_buf_printf(buf, "\\x%02X", (uint8_t)text.data[at]);
		copied = ++at;
	}
	tfs_buf_add(buf, text.data + copied, text.len - copied);
}

void tfs_buf_error(struct tfs_buf *buf, const struct tfs_error *error)
{
	if (error->file[0]) {
		tfs_buf_printable(buf, tfs_text_of(error->file));
		tfs_buf_puts(buf, ": ");
	}
	tfs_buf_printable(buf, tfs_text_of(error->cause));
	if (error->cure)
		tfs_buf_printf(buf, "; %s", error->cure);
}

struct tfs_size_text tfs_size_text(uint64_t bytes)
{
	struct tfs_size_text size;
	const char *unit = "KMGTPE";
	double value = (double)bytes / 1024;

	for (; value >= 1024; unit++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(size.text, sizeof(size.text), "%u byte%s", (unsigned)bytes,
			 bytes == 1 ? "" : "s");
	else
		snprintf(size.text, sizeof(size.text), "%.1f %ciB", value, *unit);
	return size;
}
