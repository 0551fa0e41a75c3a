/* The one strict pass over a JSON document, after which json.c may trust its text. */
#include "config.h"

#include <ctype.h>

#include "base/json.h"
#include "base/limits.h"

struct checker {
	const char *at;
	const char *end;
	unsigned depth;
};

static bool accept(struct checker *c, char byte)
{
	if (c->at == c->end || *c->at != byte)
		return false;
	c->at++;
	return true;
}

static bool accept_word(struct checker *c, const char *word)
{
	if (!tfs_text_starts((struct tfs_text){c->at, (size_t)(c->end - c->at)}, word))
		return false;
	c->at += strlen(word);
	return true;
}

static void skip_space(struct checker *c)
{
	while (c->at < c->end &&
	       (*c->at == ' ' || *c->at == '\n' || *c->at == '\r' || *c->at == '\t'))
		c->at++;
}

static bool accept_digits(struct checker *c)
{
	const char *start = c->at;

	while (c->at < c->end && *c->at >= '0' && *c->at <= '9')
		c->at++;
	return c->at > start;
}

static bool accept_number(struct checker *c)
{
	accept(c, '-');
	if (!accept(c, '0') && !accept_digits(c))
		return accept_word(c, "Infinity");
	if (accept(c, '.') && !accept_digits(c))
		return false;
	if (!accept(c, 'e') && !accept(c, 'E'))
		return true;
	if (!accept(c, '+'))
		accept(c, '-');
	return accept_digits(c);
}

static bool accept_escape(struct checker *c)
{
	if (!accept(c, 'u'))
		return c->at < c->end && *c->at && strchr("\"\\/bfnrt", *c->at++);
	for (int i = 0; i < 4; i++)
		if (c->at == c->end || !isxdigit((unsigned char)*c->at++))
			return false;
	return true;
}

static bool accept_string(struct checker *c)
{
	if (!accept(c, '"'))
		return false;
	do {
		const char *at = c->at;

		while (at < c->end && *at != '"' && *at != '\\' && (unsigned char)*at >= ' ')
			at++;
		c->at = at;
		if (accept(c, '"'))
			return true;
	} while (accept(c, '\\') && accept_escape(c));
	return false;
}

static bool accept_value(struct checker *c);

static bool accept_key(struct checker *c)
{
	if (!accept_string(c))
		return false;
	skip_space(c);
	if (!accept(c, ':'))
		return false;
	skip_space(c);
	return true;
}

static bool accept_container(struct checker *c, char closer)
{
	if (++c->depth > TFS_MAX_NESTING)
		return false;
	c->at++;
	skip_space(c);
	if (!accept(c, closer)) {
		do {
			skip_space(c);
			if ((closer == '}' && !accept_key(c)) || !accept_value(c))
				return false;
			skip_space(c);
		} while (accept(c, ','));
		if (!accept(c, closer))
			return false;
	}
	c->depth--;
	return true;
}

static bool accept_value(struct checker *c)
{
	switch (c->at < c->end ? *c->at : 0) {
	case '{':
		return accept_container(c, '}');
	case '[':
		return accept_container(c, ']');
	case '"':
		return accept_string(c);
	case 't':
		return accept_word(c, "true");
	case 'f':
		return accept_word(c, "false");
	case 'n':
		return accept_word(c, "null");
	case 'N':
		return accept_word(c, "NaN");
	default:
		return accept_number(c);
	}
}

int tfs_json_parse(struct tfs_text document, struct tfs_json *root, struct tfs_ctx *ctx)
{
	struct checker c = {document.data, document.data + document.len, 0};
	const char *start;

	accept_word(&c, "\xef\xbb\xbf");
	skip_space(&c);
	start = c.at;
	if (accept_value(&c)) {
		*root = (struct tfs_json){start, (size_t)(c.at - start)};
		do
			skip_space(&c);
		while (accept(&c, '\0'));
		if (c.at == c.end)
			return 0;
	}
	*root = (struct tfs_json){0};
	if (c.depth > TFS_MAX_NESTING)
		return tfs_fail(ctx, TFS_ELIMIT, "JSON nests deeper than the limit of %d",
				TFS_MAX_NESTING);
	if (c.at == c.end)
		return tfs_corrupt(ctx, "invalid JSON: it ends early");
	return tfs_corrupt(ctx, "invalid JSON at byte %td", c.at - document.data);
}
