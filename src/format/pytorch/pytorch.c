/*
 * PyTorch: a pickle of any Python object, in which tensors are views of storages that lie outside
 * it. The two are kept in a zip archive (archive.c) or one after the other (legacy.c).
 */
#include "config.h"

#include "base/bytes.h"
#include "format/pytorch/container.h"
#include "zip/zip.h"

#define TAR_MAGIC_AT 257
#define HEAD_BYTES 512
#define LEGACY_MAGIC_END 24

static const char *const extensions[] = {".pt", ".pth", ".ckpt", NULL};

static bool is_tar(const uint8_t *head, size_t len)
{
	return len >= TAR_MAGIC_AT + 5 && memcmp(head + TAR_MAGIC_AT, "ustar", 5) == 0;
}

/* The length of a safetensors header can start like a pickle. */
static bool is_pickle(const uint8_t *head, size_t len)
{
	return len >= 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 &&
	       (len <= 8 || tfs_le32(head + 4) || head[8] != '{');
}

static int probe_pytorch(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	bool promised = false;

	for (const char *const *extension = extensions; *extension; extension++)
		promised = promised || tfs_has_extension(probe->name, *extension);
	if (tfs_torch_is_legacy(probe->head, probe->head_len))
		return TFS_BID_CERTAIN;
	if (tfs_zip_first_name(probe->head, probe->head_len).data)
		return tfs_torch_probe_zip(probe, promised, ctx);
	/* With a bid, read_pytorch() calls these unsupported; with none they would be called
	 * damaged. */
	if (promised &&
	    (is_tar(probe->head, probe->head_len) || is_pickle(probe->head, probe->head_len)))
		return TFS_BID_LIKELY;
	return TFS_BID_NONE;
}

static int refuse(struct tfs_ctx *ctx, const char *what)
{
	return tfs_cure(ctx, tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported: %s", what),
			"if you trust it, load it in Python and write it with torch.save");
}

static int read_pytorch(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	uint8_t head[HEAD_BYTES];
	size_t len;
	int rc = tfs_source_read_some(file, head, sizeof(head), 0, &len, ctx);

	if (rc)
		return rc;
	if (tfs_zip_first_name(head, len).data)
		return tfs_torch_read_zip(model, file, ctx);
	if (tfs_torch_is_legacy(head, len))
		return tfs_torch_read_legacy(model, file, ctx);
	if (is_tar(head, len))
		return refuse(ctx, "a tar archive, as the earliest PyTorch wrote");
	if (len < LEGACY_MAGIC_END && !memchr(head, '.', len))
		return tfs_fail_ends_after(ctx, len);
	return refuse(ctx, "a plain pickle, which torch.save did not write");
}

const struct tfs_format tfs_pytorch = {
	.name = "pytorch",
	.extensions = extensions,
	.probe = probe_pytorch,
	.read = read_pytorch,
};
