#include "config.h"

#include "format/identify.h"

#include <strings.h>

/* No format can be told from fewer bytes than this. */
#define SHORTEST_MODEL_BYTES 64

struct tfs_text tfs_without_compression(struct tfs_text name)
{
	name.len -= tfs_compression_suffix(name);
	return name;
}

static int take_bids(const struct tfs_probe *probe, struct tfs_identity *identity,
		     struct tfs_ctx *ctx)
{
	int best = TFS_BID_NONE;

	for (const struct tfs_format *const *format = tfs_formats;
	     *format && best < TFS_BID_CERTAIN; format++) {
		int bid = (*format)->probe(probe, ctx);

		if (bid < 0)
			return bid;
		if (bid > best) {
			best = bid;
			identity->format = *format;
		}
	}
	return 0;
}

int tfs_identify(struct tfs_runtime *runtime, struct tfs_source *file, const char *name,
		 struct tfs_identity *identity, struct tfs_ctx *ctx)
{
	struct tfs_probe probe = {runtime, tfs_text_of(name), identity->head, 0, file};
	struct tfs_ctx peek = *ctx;
	int rc;

	*identity = (struct tfs_identity){0};
	rc = tfs_source_read_some(file, identity->head, sizeof(identity->head), 0, &probe.head_len,
				  ctx);
	identity->head_len = probe.head_len;
	/* Formats go first: a safetensors header's length can look like gzip's magic. */
	if (!rc)
		rc = take_bids(&probe, identity, ctx);
	if (rc || identity->format)
		return rc;
	identity->compression = tfs_compression_of(identity->head, identity->head_len);
	if (!identity->compression)
		return 0;

	rc = tfs_stream_peek(runtime, identity->compression, file, identity->head,
			     sizeof(identity->head), &identity->head_len, &peek);
	if (rc && rc != -TFS_ETRUNCATED)
		return tfs_fail_with(ctx, &peek.error);
	probe = (struct tfs_probe){runtime, tfs_without_compression(probe.name), identity->head,
				   identity->head_len, NULL};
	if (take_bids(&probe, identity, ctx))
		return -ctx->error.code;
	return rc && !identity->format ? tfs_fail_with(ctx, &peek.error) : 0;
}

struct tfs_source *tfs_decompressed(struct tfs_runtime *runtime, struct tfs_source *file,
				    const struct tfs_identity *identity,
				    const struct tfs_file_version *version)
{
	return identity->compression ? tfs_stream_new(runtime, identity->compression, file, version)
				     : tfs_source_get(file);
}

const struct tfs_format *tfs_format_promised(struct tfs_text name)
{
	if (tfs_is_sidecar(name))
		return NULL;
	name = tfs_without_compression(name);
	for (const struct tfs_format *const *format = tfs_formats; *format; format++)
		for (const char *const *extension = (*format)->extensions; extension && *extension;
		     extension++)
			if (tfs_has_extension(name, *extension))
				return *format;
	return NULL;
}

static bool is_web_page(struct tfs_text head)
{
	static const char *const openings[] = {"<!doctype", "<html", "<?xml",
					       "<head",	    "<body", "<!--"};
	size_t at = tfs_text_starts(head, "\xef\xbb\xbf") ? 3 : 0;

	while (at < head.len && head.data[at] && strchr(" \t\r\n", head.data[at]))
		at++;
	for (size_t i = 0; i < TFS_COUNT(openings); i++)
		if (head.len - at >= strlen(openings[i]) &&
		    strncasecmp(head.data + at, openings[i], strlen(openings[i])) == 0)
			return true;
	return false;
}

static bool is_zeros(struct tfs_text head)
{
	return !head.data[0] && memcmp(head.data, head.data + 1, head.len - 1) == 0;
}

/* Sound files that we cannot look into. */
static int fail_if_unsupported(struct tfs_text head, struct tfs_ctx *ctx)
{
	static const struct {
		const char *magic, *kind, *cure;
	} kinds[] = {
		{"BZh", "compressed with bzip2", "decompress it"},
		{"\x04\x22\x4d\x18", "compressed with LZ4", "decompress it"},
		{"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", "unpack it"},
		{"Rar!\x1a\x07", "a RAR archive", "unpack it"},
		{"\x89HDF\r\n\x1a\n", "an HDF5 file", "convert it with the tool that wrote it"},
	};

	for (size_t i = 0; i < TFS_COUNT(kinds); i++)
		if (tfs_text_starts(head, kinds[i].magic))
			return tfs_cure(ctx,
					tfs_fail(ctx, TFS_EUNSUPPORTED,
						 "%s, which tensorfs does not read", kinds[i].kind),
					kinds[i].cure);
	if (tfs_compression_of((const uint8_t *)head.data, head.len))
		return tfs_cure(ctx, tfs_fail(ctx, TFS_EUNSUPPORTED, "compressed twice"),
				"decompress it once");
	return 0;
}

int tfs_fail_not_model(const struct tfs_identity *identity, const char *name, struct tfs_ctx *ctx)
{
	struct tfs_text head = {(const char *)identity->head, identity->head_len};
	const struct tfs_format *promised = tfs_format_promised(tfs_text_of(name));

	if (!head.len)
		return tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty");
	if (tfs_text_starts(head, "version https://git-lfs"))
		return tfs_cure(ctx, tfs_corrupt(ctx, "a Git LFS pointer, not the model"),
				"run git lfs pull");
	if (is_web_page(head))
		return tfs_cure(ctx, tfs_corrupt(ctx, "a saved web page (HTML), not the model"),
				"download it again from the direct link, logged in if need be");
	if (tfs_text_starts(head, "../") && !memchr(head.data, '\n', head.len))
		return tfs_cure(
			ctx,
			tfs_corrupt(ctx, "a symbolic link that was copied as text, not the model"),
			"copy it again with cp -a");
	if (fail_if_unsupported(head, ctx))
		return -TFS_EUNSUPPORTED;
	if (head.len < SHORTEST_MODEL_BYTES)
		return tfs_fail_ends_after(ctx, head.len);
	if (is_zeros(head))
		return tfs_cure(ctx, tfs_corrupt(ctx, "only zeros where its header should be"),
				"let its download finish, or download it again");
	return tfs_corrupt(ctx, "not a %s file", promised ? promised->name : "model");
}
