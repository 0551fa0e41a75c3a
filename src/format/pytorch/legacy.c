/*
 * Before PyTorch 1.6 a file is five pickles: a magic number, a version, facts about the writer, the
 * saved object, and a list of storage keys. For each key there follows a u64 count of elements and
 * then the elements, all little-endian whatever the writer was. Only the object tells how large an
 * element is, so each storage is found from the one before it.
 */
#include "config.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "format/pytorch/container.h"

#define MAGIC_BINARY "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
#define MAGIC_DECIMAL "L119547037146038801333356L\n"
#define MAGIC_WITHIN_BYTES 24 /* after the protocol, and perhaps the length of a frame */
#define LEGACY_VERSION 1001
#define COUNT_BYTES 8

enum {
	MAGIC,
	PROTOCOL,
	WRITER,
	OBJECT,
	KEYS,
	PICKLES
};

struct legacy {
	struct tfs_model *model;
	struct tfs_source *file;
	uint64_t offset;
	bool cut_off;
	struct tfs_torch_storages storages;
};

bool tfs_torch_is_legacy(const uint8_t *head, size_t len)
{
	return tfs_text_starts((struct tfs_text){(const char *)head, len}, MAGIC_DECIMAL) ||
	       (len && head[0] == 0x80 &&
		memmem(head, tfs_min(len, MAGIC_WITHIN_BYTES), MAGIC_BINARY, strlen(MAGIC_BINARY)));
}

/* In a truncated file the missing counts go unchecked, so that all tensors are still listed. */
static int check_count(struct legacy *legacy, uint64_t elements, struct tfs_ctx *ctx)
{
	uint8_t count[COUNT_BYTES];
	int rc;

	if (legacy->cut_off)
		return 0;
	rc = tfs_source_read(legacy->file, count, sizeof(count), legacy->offset, ctx);
	legacy->cut_off = rc == -TFS_ETRUNCATED;
	if (!rc && tfs_le64(count) != elements)
		return tfs_corrupt(ctx, "a storage is not where the pickle says");
	return legacy->cut_off ? 0 : rc;
}

static int place_storage(struct legacy *legacy, const struct tfs_py *key, struct tfs_ctx *ctx)
{
	struct tfs_torch_storage *storage =
		tfs_torch_storages_find(&legacy->storages, tfs_py_text(key, TFS_PY_STRING));
	uint64_t start = legacy->offset + COUNT_BYTES, bytes;
	int rc;

	if (!storage || storage->place.source)
		return tfs_corrupt(ctx, "the list of storages does not match the pickle");
	if (!storage->first.type.bytes)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported storage class %.*s",
				TFS_QUOTE(storage->first.class_name));
	if (!tfs_mul(storage->first.elements, storage->first.type.bytes, &bytes) ||
	    !tfs_fits(start, bytes, TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "the size of a storage overflows");
	rc = check_count(legacy, storage->first.elements, ctx);
	if (rc)
		return rc;
	storage->place = (struct tfs_storage){tfs_slice_new(legacy->file, start, bytes), start,
					      .verbatim = true};
	legacy->offset = start + bytes;
	return storage->place.source ? tfs_check_cancel(ctx) : tfs_no_memory(ctx);
}

static int place_storages(struct legacy *legacy, const struct tfs_py *keys, struct tfs_ctx *ctx)
{
	int rc = 0;

	if (!tfs_py_is_sequence(keys) || keys->count != legacy->storages.all.count)
		return tfs_corrupt(ctx, "the list of storages does not match the pickle");
	for (size_t i = 0; !rc && i < keys->count; i++)
		rc = place_storage(legacy, keys->items[i], ctx);
	return rc;
}

/* torch.save can be called on one open file again and again. */
static int check_rest(const struct legacy *legacy, struct tfs_ctx *ctx)
{
	uint8_t head[sizeof(MAGIC_DECIMAL)];
	size_t len;
	int rc = tfs_source_read_some(legacy->file, head, sizeof(head), legacy->offset, &len, ctx);

	if (rc || !tfs_torch_is_legacy(head, len))
		return rc ? rc : tfs_model_warn_of_trailing(legacy->model, legacy->offset, ctx);
	return tfs_model_skip(legacy->model, ctx,
			      "what later calls of torch.save added to the file is left out");
}

static int check_size(const struct legacy *legacy, struct tfs_ctx *ctx)
{
	uint64_t size = legacy->file->size;
	uint8_t last;

	if (size < legacy->offset)
		return tfs_fail_truncated(ctx, legacy->offset - size);
	if (legacy->cut_off) /* a compressed file: the read fails with the cause */
		return tfs_source_read(legacy->file, &last, 1, legacy->offset - 1, ctx);
	return size == TFS_UNKNOWN || size == legacy->offset ? 0 : check_rest(legacy, ctx);
}

static int read_pickles(struct legacy *legacy, struct tfs_pickle *pickles, struct tfs_ctx *ctx)
{
	uint64_t version;
	int rc = 0;

	for (size_t i = 0; !rc && i < PICKLES; i++) {
		rc = tfs_pickle_load(&pickles[i], legacy->file, &legacy->offset, ctx);
		if (!rc && i == PROTOCOL &&
		    (!tfs_py_u64(pickles[i].root, &version) || version != LEGACY_VERSION))
			rc = tfs_fail(ctx, TFS_EUNSUPPORTED,
				      "unsupported version of the legacy format");
		if (i < OBJECT)
			tfs_pickle_free(&pickles[i]);
	}
	return rc;
}

int tfs_torch_read_legacy(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct legacy legacy = {.model = model, .file = file};
	struct tfs_walker walker = {.model = model};
	struct tfs_pickle pickles[PICKLES] = {0};
	int rc = read_pickles(&legacy, pickles, ctx);

	if (!rc)
		rc = tfs_torch_storages_collect(&legacy.storages, &pickles[OBJECT], ctx);
	if (!rc)
		rc = place_storages(&legacy, pickles[KEYS].root, ctx);
	if (!rc)
		rc = tfs_torch_walk(&walker, &pickles[OBJECT],
				    (struct tfs_storage){.source = file, .verbatim = true},
				    &legacy.storages, NULL, ctx);
	if (!rc)
		rc = check_size(&legacy, ctx);
	tfs_walker_free(&walker);
	tfs_torch_storages_free(&legacy.storages);
	tfs_pickle_free(&pickles[OBJECT]);
	tfs_pickle_free(&pickles[KEYS]);
	return rc;
}
