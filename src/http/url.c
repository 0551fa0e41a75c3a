#include "config.h"

#include "http/url.h"

#include <stdlib.h>
#include <strings.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_one_of(char byte, const char *set)
{
	return byte && strchr(set, byte);
}

bool tfs_is_url(const char *text)
{
	size_t len = strspn(text, ALPHANUMERIC "+");

	return len && strncmp(text + len, "://", 3) == 0;
}

bool tfs_url_has_scheme(const char *url, const char *scheme)
{
	return strncasecmp(url, scheme, strlen(scheme)) == 0;
}

/* A password that lacks its escapes may hold / ? or #, and then looks like a port that is none. */
static const char *after_login(const char *authority)
{
	size_t len = strcspn(authority, "/?#");
	const char *at = memrchr(authority, '@', len), *colon = memchr(authority, ':', len);

	if (!at && colon && authority[0] != '[' &&
	    (colon + 1 == authority + len ||
	     colon + 1 + strspn(colon + 1, DIGITS) < authority + len))
		at = strrchr(authority, '@');
	return at ? at + 1 : authority;
}

void tfs_buf_source_name(struct tfs_buf *buf, const char *source)
{
	const char *host;

	if (!tfs_is_url(source)) {
		tfs_buf_puts(buf, source);
		return;
	}
	host = strchr(source, ':') + strlen("://");
	tfs_buf_add(buf, source, (size_t)(host - source));
	if (!tfs_url_has_scheme(source, TFS_HUB_SCHEME))
		host = after_login(host);
	tfs_buf_add(buf, host, strcspn(host, "?#"));
}

void tfs_buf_url_escaped(struct tfs_buf *buf, struct tfs_text text, const char *kept)
{
	for (size_t i = 0; i < text.len; i++) {
		if (is_one_of(text.data[i], ALPHANUMERIC "-._~") || is_one_of(text.data[i], kept))
			tfs_buf_putc(buf, text.data[i]);
		else
			tfs_buf_printf(buf, "%%%02X", (unsigned char)text.data[i]);
	}
}

void tfs_buf_url_unescaped(struct tfs_buf *buf, struct tfs_text text)
{
	for (size_t i = 0; i < text.len; i++) {
		char byte = text.data[i], hex[3] = "";

		if (byte == '%' && text.len - i > 2)
			memcpy(hex, text.data + i + 1, 2);
		if (strspn(hex, DIGITS "abcdefABCDEF") == 2) {
			byte = (char)strtoul(hex, NULL, 16);
			i += 2;
		}
		tfs_buf_putc(buf, byte);
	}
}
