/* URLs as text. Nothing here uses the network, so every build has it. */
#ifndef TFS_HTTP_URL_H
#define TFS_HTTP_URL_H

#include "base/text.h"

#define TFS_HUB_SCHEME "hf://"

/* Whether the text starts with a scheme and "://", be it one that we can read or not. */
bool tfs_is_url(const char *text);

/* Whether the URL starts with this scheme, such as "https://", in any letter case. */
bool tfs_url_has_scheme(const char *url, const char *scheme);

/*
 * Appends SOURCE as a message, a log or the mount table may show it: a URL without its user,
 * password, query and fragment, and anything else as it is.
 */
void tfs_buf_source_name(struct tfs_buf *buf, const char *source);

/* Appends the text with %XX for every byte but letters, digits, "-._~" and those in `kept`. */
void tfs_buf_url_escaped(struct tfs_buf *buf, struct tfs_text text, const char *kept);

/* Appends the text with each %XX as its byte. */
void tfs_buf_url_unescaped(struct tfs_buf *buf, struct tfs_text text);

#endif
