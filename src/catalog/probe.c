/* Reads the start of each file once, and remembers what it showed for as long as it is the same. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/file.h"
#include "catalog/scan.h"
#include "catalog/shard_index.h"
#include "format/mismatch.h"

static int probe_index(struct tfs_source *text, struct tfs_probe_result *result,
		       struct tfs_ctx *ctx)
{
	struct tfs_shard_index index = {0};
	int rc = tfs_shard_index_read(&index, text, ctx);

	if (!rc)
		rc = tfs_shard_index_files(&index, &result->names, ctx);
	tfs_shard_index_free(&index);
	return rc;
}

/* For a file that is no model. */
static int probe_text(struct tfs_scan *scan, const char *name, struct tfs_source *file,
		      const struct tfs_identity *identity, bool may_be_manifest,
		      struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	struct tfs_text head = {(const char *)identity->head, identity->head_len};
	struct tfs_source *text = tfs_decompressed(scan->request->runtime, file, identity, NULL);
	char whole[NAME_MAX + 1];
	int rc = text ? 0 : tfs_no_memory(ctx);

	if (!rc && tfs_parse_index_name(name, whole))
		rc = probe_index(text, result, ctx);
	else if (!rc && tfs_is_placeholder(head))
		result->format = tfs_format_likely(tfs_text_of(name));
	else if (!rc && may_be_manifest)
		rc = tfs_probe_manifest(scan, name, text, head, result, ctx);
	tfs_source_put(text);
	return rc;
}

static int probe_file(struct tfs_scan *scan, const struct tfs_entry_file *listed,
		      struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	struct tfs_runtime *runtime = scan->request->runtime;
	struct tfs_folder folder = tfs_scan_folder(scan);
	struct tfs_location location;
	struct tfs_identity identity;
	struct tfs_source *file;
	int rc = tfs_open_stored(runtime, &folder, listed, &location, &file, ctx);

	if (!rc)
		rc = tfs_identify_stored(runtime, file, listed->name, location.compression,
					 &identity, ctx);
	if (!rc && identity.format)
		result->format = identity.format;
	else if (!rc)
		rc = probe_text(scan, listed->name, file, &identity,
				location.compression || !identity.compression, result, ctx);
	tfs_source_put(file);
	return rc;
}

/* Whether the storage refuses a file, as opposed to being slow or the file being in flux. */
static bool is_refusal(int rc)
{
	return !tfs_is_damage(rc) && rc != -ENOMEM && rc != -ETIMEDOUT && rc != -ESTALE &&
	       rc != -ENOENT;
}

/* A file that cannot be read keeps the reason, for whoever turns out to need it. */
static int keep_failure(struct tfs_probe_result *result, const char *name, int rc,
			struct tfs_ctx *ctx)
{
	char whole[NAME_MAX + 1];

	if (!rc || rc == -EINTR)
		return rc;
	result->lacked_memory = rc == -ENOMEM;
	tfs_buf_free(&result->names);
	if (is_refusal(rc))
		result->format = tfs_format_likely(tfs_text_of(name));
	result->is_unreadable = is_refusal(rc) && rc != -EACCES;
	if (!result->is_unreadable && !result->is_manifest && !tfs_parse_index_name(name, whole))
		return 0;
	result->fault = malloc(sizeof(*result->fault));
	if (!result->fault)
		return tfs_no_memory(ctx);
	*result->fault = ctx->error;
	return 0;
}

static int find_marker(struct tfs_scan *scan, const struct tfs_entry_file *listed,
		       struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	for (const struct tfs_format *const *format = tfs_formats; *format; format++) {
		for (const char *const *marker = (*format)->markers; marker && *marker; marker++) {
			char path[PATH_MAX];
			struct tfs_file_info info;
			int rc;

			snprintf(path, sizeof(path), "%s/%s", listed->name, *marker);
			rc = tfs_disk_stat(scan->request->disk, scan->request->directory, path,
					   &info, ctx);
			if (rc == -ENOENT || (!rc && info.kind != TFS_FILE_REGULAR))
				continue;
			rc = rc == -ENOLINK ? 0 : rc;
			result->format = rc ? NULL : *format;
			result->marker = *marker;
			return rc;
		}
	}
	return 0;
}

enum probed {
	ONE_FILE,
	JOINED_PARTS,
	DIRECTORY
};

static int probe(struct tfs_scan *scan, const char *name, enum probed kind,
		 const struct tfs_entry_file *listed, uint64_t key, struct tfs_probe_result *result,
		 struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	struct tfs_storage_call call;
	int rc;

	if (tfs_memo_recall(request->memo, name, kind == JOINED_PARTS, key, result))
		return tfs_buf_check(&result->names, ctx);
	rc = tfs_storage_call_begin(request, &call, name, ctx);
	if (!rc) {
		rc = (kind == DIRECTORY ? find_marker : probe_file)(scan, listed, result, ctx);
		tfs_storage_call_end(request->stalls, &call);
	}
	result->key = !rc || tfs_is_damage(rc) ? key : 0;
	rc = keep_failure(result, kind == DIRECTORY ? "" : listed->name, rc, ctx);
	if (!rc)
		tfs_memo_keep(request->memo, name, kind == JOINED_PARTS, result);
	return rc;
}

int tfs_probe_joined(struct tfs_scan *scan, struct tfs_item *first_part,
		     const struct tfs_entry_file *listed, uint64_t key,
		     struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	int rc = probe(scan, first_part->name, JOINED_PARTS, listed, key, result, ctx);

	first_part->lacked_memory |= result->lacked_memory;
	return rc;
}

int tfs_probe_item(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	struct tfs_entry_file listed = {.name = item->name, .paths = &item->name, .path_count = 1};
	int rc = probe(scan, item->name,
		       item->info.kind == TFS_FILE_DIRECTORY ? DIRECTORY : ONE_FILE, &listed,
		       item->info.stamp, &item->probed, ctx);

	item->lacked_memory |= item->probed.lacked_memory;
	return rc;
}
