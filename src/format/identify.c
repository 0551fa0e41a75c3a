#include "config.h"

#include "format/identify.h"

#include "format/mismatch.h"

#define MAGIC_BYTES 16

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

const struct tfs_compression *tfs_compression_named(struct tfs_text name)
{
	const struct tfs_compression *const *compression = tfs_compressions;

	while (*compression && !tfs_has_extension(name, (*compression)->suffix))
		compression++;
	return *compression;
}

/* Content decides. A file with a table of its own is still readable if its start is damaged. */
static const struct tfs_compression *compression_of(const uint8_t *head, size_t len,
						    const struct tfs_compression *named)
{
	const struct tfs_compression *found = tfs_compression_of(head, len);

	return !found && named && named->open ? named : found;
}

static int fail_not_compressed(const struct tfs_source *file, struct tfs_ctx *ctx)
{
	if (!file->size)
		return tfs_fail(ctx, TFS_ETRUNCATED, "the file is empty");
	return tfs_corrupt(ctx, "not compressed, though its name says so");
}

int tfs_find_compression(struct tfs_source *file, const char *name,
			 const struct tfs_compression **compression, struct tfs_ctx *ctx)
{
	uint8_t head[MAGIC_BYTES];
	size_t len;
	int rc = tfs_source_read_some(file, head, sizeof(head), 0, &len, ctx);

	if (rc)
		return rc;
	*compression = compression_of(head, len, tfs_compression_named(tfs_text_of(name)));
	return *compression ? 0 : fail_not_compressed(file, ctx);
}

int tfs_identify(struct tfs_runtime *runtime, struct tfs_source *file, const char *name,
		 struct tfs_identity *identity, struct tfs_ctx *ctx)
{
	return tfs_identify_stored(runtime, file, name, NULL, identity, ctx);
}

int tfs_identify_stored(struct tfs_runtime *runtime, struct tfs_source *file, const char *name,
			const struct tfs_compression *promised, struct tfs_identity *identity,
			struct tfs_ctx *ctx)
{
	struct tfs_probe probe = {runtime, tfs_text_of(name), identity->head, 0, file};
	struct tfs_ctx peek = *ctx;
	int rc;

	*identity = (struct tfs_identity){0};
	rc = tfs_source_read_some(file, identity->head, sizeof(identity->head), 0, &probe.head_len,
				  ctx);
	identity->head_len = probe.head_len;
	/* Formats go first: a safetensors header's length can look like gzip's magic. */
	if (!rc && !promised)
		rc = take_bids(&probe, identity, ctx);
	if (rc || identity->format)
		return rc;
	identity->compression =
		compression_of(identity->head, identity->head_len,
			       promised ? promised : tfs_compression_named(probe.name));
	if (!identity->compression)
		return promised ? fail_not_compressed(file, ctx) : 0;

	rc = tfs_decode_head(runtime, identity->compression, file, identity->head,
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
	return tfs_text_ends(name, "pytorch_model.bin") ? &tfs_pytorch : NULL;
}

const struct tfs_format *tfs_format_likely(struct tfs_text name)
{
	const struct tfs_format *promised = tfs_format_promised(name);

	if (promised || tfs_is_sidecar(name))
		return promised;
	name = tfs_without_compression(name);
	if (tfs_has_extension(name, ".bin"))
		return &tfs_pytorch;
	return tfs_has_extension(name, ".onnx") ? &tfs_onnx : NULL;
}

int tfs_fail_not_model(const struct tfs_identity *identity, const char *name, struct tfs_ctx *ctx)
{
	const struct tfs_format *promised = tfs_format_promised(tfs_text_of(name));

	return tfs_fail_mismatch(
		(struct tfs_text){(const char *)identity->head, identity->head_len},
		promised ? promised->name : "model", ctx);
}
