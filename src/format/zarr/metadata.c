#include "config.h"

#include "format/zarr/metadata.h"

#include <stdlib.h>

#include "base/limits.h"

static const char *const document_names[] = {"zarr.json", ".zarray", ".zgroup", ".zattrs"};

struct loader {
	struct tfs_store *store;
	const char *folder;
	_Atomic uint64_t *total_bytes;
};

int tfs_zarr_cure_json(int rc, struct tfs_ctx *ctx)
{
	if (rc != -TFS_ECORRUPT && rc != -TFS_ETRUNCATED)
		return rc;
	return tfs_cure(ctx, rc, TFS_CURE_JSON);
}

void tfs_zarr_join_path(struct tfs_buf *out, const char *folder, const char *name)
{
	tfs_buf_puts(out, folder);
	if (*folder)
		tfs_buf_putc(out, '/');
	tfs_buf_puts(out, name);
}

static int load_text(const struct loader *loader, struct tfs_source *file, struct tfs_buf *text,
		     struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_source_reach(file, TFS_MAX_HEADER_BYTES + 1, &size, ctx);

	if (rc)
		return rc;
	if (size > TFS_MAX_HEADER_BYTES ||
	    atomic_fetch_add(loader->total_bytes, size) + size > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "the metadata is over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	rc = tfs_source_load_header(file, 0, size, text, ctx);
	return rc ? rc : tfs_source_confirm(file, ctx);
}

static int parse_document(struct tfs_zarr_document *document, struct tfs_ctx *ctx)
{
	struct tfs_json root;
	int rc = tfs_json_parse(tfs_text_in(&document->text), &root, ctx);

	if (!rc && tfs_json_type(root) != TFS_JSON_OBJECT)
		rc = tfs_corrupt(ctx, "the metadata is not a JSON object");
	if (!rc)
		document->root = root;
	return tfs_zarr_cure_json(rc, ctx);
}

static int load_document(const struct loader *loader, struct tfs_zarr_metadata *metadata,
			 enum tfs_zarr_document_kind kind, struct tfs_ctx *ctx)
{
	struct tfs_zarr_document *document = &metadata->documents[kind];
	struct tfs_source *file = NULL;
	int rc;

	tfs_zarr_join_path(&document->path, loader->folder, document_names[kind]);
	rc = tfs_buf_check(&document->path, ctx);
	if (!rc)
		rc = tfs_store_open(loader->store, document->path.data, &file, &document->stamp,
				    ctx);
	if (rc == -ENOENT)
		return 0;
	if (!rc)
		rc = load_text(loader, file, &document->text, ctx);
	if (!rc)
		rc = parse_document(document, ctx);
	tfs_source_put(file);
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_error_set_file(ctx, document->path.data);
	document->error = malloc(sizeof(*document->error));
	if (!document->error)
		return tfs_no_memory(ctx);
	*document->error = ctx->error;
	return 0;
}

int tfs_zarr_metadata_load(struct tfs_zarr_metadata *metadata, struct tfs_store *store,
			   const char *folder, _Atomic uint64_t *total_bytes, struct tfs_ctx *ctx)
{
	const struct loader loader = {store, folder, total_bytes};

	for (enum tfs_zarr_document_kind kind = TFS_ZARR_JSON; kind < TFS_ZATTRS; kind++) {
		int rc = load_document(&loader, metadata, kind, ctx);

		if (rc)
			return rc;
		if (tfs_zarr_document_exists(&metadata->documents[kind]))
			return kind == TFS_ZARR_JSON
				       ? 0
				       : load_document(&loader, metadata, TFS_ZATTRS, ctx);
	}
	return 0;
}

void tfs_zarr_metadata_free(struct tfs_zarr_metadata *metadata)
{
	for (size_t kind = 0; kind < TFS_ZARR_DOCUMENT_KINDS; kind++) {
		tfs_buf_free(&metadata->documents[kind].path);
		tfs_buf_free(&metadata->documents[kind].text);
		free(metadata->documents[kind].error);
	}
}
