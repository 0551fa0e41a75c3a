#include "config.h"

#include "view/name.h"

#include "base/math.h"
#include "base/sha256.h"

#define HASH_MARK "%~"
#define HASH_DIGITS 32
#define CUT_BYTES (TFS_COMPONENT_BYTES - HASH_DIGITS - (sizeof(HASH_MARK) - 1))

/* A directory must not look like a file. These are the suffixes of the views. */
static size_t dot_to_escape(struct tfs_text raw)
{
	static const char *const suffixes[] = {".bin", ".json", ".npy", ".png"};

	for (size_t i = 0; i < TFS_COUNT(suffixes); i++)
		if (tfs_text_ends(raw, suffixes[i]))
			return raw.len - strlen(suffixes[i]);
	return SIZE_MAX;
}

/* The length of the character at `at` if it stays as it is, or 0. */
static size_t plain_length(struct tfs_text raw, size_t at)
{
	unsigned char byte = (unsigned char)raw.data[at];

	if (byte >= 0x80)
		return tfs_utf8_length(raw.data + at, raw.len - at);
	/* These first characters would make a hidden file, an option or a spreadsheet formula. */
	return byte >= ' ' && byte != 0x7f && byte != '%' && (at || !strchr(".-+=@\"", byte));
}

static void end_with_hash(struct tfs_text raw, struct tfs_component *escaped)
{
	char hex[TFS_SHA256_HEX_BYTES + 1];
	struct sha256_ctx sha;

	sha256_init(&sha);
	sha256_update(&sha, raw.len, (const uint8_t *)raw.data);
	tfs_sha256_hex(&sha, hex);
	memcpy(mempcpy(escaped->text + escaped->len, HASH_MARK, sizeof(HASH_MARK) - 1), hex,
	       HASH_DIGITS);
	escaped->len += sizeof(HASH_MARK) - 1 + HASH_DIGITS;
}

void tfs_escape_component(struct tfs_text raw, bool is_directory, struct tfs_component *escaped)
{
	static const char digits[] = "0123456789ABCDEF";
	size_t dot = is_directory ? dot_to_escape(raw) : SIZE_MAX, len = 0, cut = 0, at = 0;
	char *out = escaped->text;

	while (at < raw.len) {
		size_t plain = at == dot ? 0 : plain_length(raw, at);

		if (len + (plain ? plain : 3) > TFS_COMPONENT_BYTES)
			break;
		if (!plain) {
			out[len++] = '%';
			out[len++] = digits[(unsigned char)raw.data[at] >> 4];
			out[len++] = digits[raw.data[at++] & 15];
		}
		while (plain--)
			out[len++] = raw.data[at++];
		if (len <= CUT_BYTES)
			cut = len;
	}
	if (!raw.len)
		out[len++] = '%';
	escaped->len = at < raw.len ? cut : len;
	if (at < raw.len)
		end_with_hash(raw, escaped);
	out[escaped->len] = '\0';
}

void tfs_buf_escaped(struct tfs_buf *buf, struct tfs_text name, const char *suffix)
{
	struct tfs_component component;

	for (const char *slash; (slash = memchr(name.data, '/', name.len));) {
		size_t len = (size_t)(slash - name.data);

		tfs_escape_component((struct tfs_text){name.data, len}, true, &component);
		tfs_buf_add(buf, component.text, component.len);
		tfs_buf_putc(buf, '/');
		name = (struct tfs_text){slash + 1, name.len - len - 1};
	}
	tfs_escape_component(name, false, &component);
	tfs_buf_add(buf, component.text, component.len);
	tfs_buf_puts(buf, suffix);
}
