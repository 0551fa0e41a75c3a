/* Reads the start of each file once, and remembers what it showed for as long as it is the same. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "catalog/scan.h"
#include "catalog/shard_index.h"
#include "format/identify.h"

void tfs_probe_result_free(struct tfs_probe_result *result)
{
	tfs_buf_free(&result->names);
	free(result->fault);
	*result = (struct tfs_probe_result){0};
}

void tfs_probe_result_keep(struct tfs_listing *listing, struct tfs_probe_result *result)
{
	struct tfs_probe_result *kept =
		result->key && !result->fault ? TFS_PUSH(&listing->probe_results) : NULL;

	if (kept) {
		*kept = *result;
		*result = (struct tfs_probe_result){0};
		tfs_hash_add(&listing->probe_keys, kept->key, listing->probe_results.count - 1);
	}
	tfs_probe_result_free(result);
}

static bool look_up(const struct tfs_listing *previous, uint64_t key,
		    struct tfs_probe_result *result)
{
	struct tfs_hash_search search = {.hash = key};
	size_t at;

	while (previous && tfs_hash_next(&previous->probe_keys, &search, &at)) {
		const struct tfs_probe_result *known = &previous->probe_results.items[at];

		if (known->key != key)
			continue;
		*result = *known;
		result->names = (struct tfs_buf){0};
		if (known->names.len)
			tfs_buf_add(&result->names, known->names.data, known->names.len);
		return true;
	}
	return false;
}

static int probe_index(struct tfs_runtime *runtime, struct tfs_source *file,
		       const struct tfs_identity *identity, struct tfs_probe_result *result,
		       struct tfs_ctx *ctx)
{
	struct tfs_source *text = tfs_decompressed(runtime, file, identity, NULL);
	struct tfs_shard_index index = {0};
	int rc = text ? tfs_shard_index_read(&index, text, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_shard_index_files(&index, &result->names, ctx);
	tfs_shard_index_free(&index);
	tfs_source_put(text);
	return rc;
}

static int probe_file(struct tfs_scan *scan, const struct tfs_entry_file *listed,
		      struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	struct tfs_identity identity;
	struct tfs_source *file = NULL;
	char whole[NAME_MAX + 1];
	int rc = tfs_entry_file_open(request->disk, request->directory, listed, TFS_NOBODY, &file,
				     &(struct tfs_file_version){0}, ctx);

	if (!rc)
		rc = tfs_identify(request->runtime, file, listed->name, &identity, ctx);
	if (!rc && identity.format)
		result->format = identity.format;
	else if (!rc && tfs_parse_index_name(listed->name, whole))
		rc = probe_index(request->runtime, file, &identity, result, ctx);
	else if (!rc && !identity.compression)
		rc = tfs_probe_manifest(scan, file,
					(struct tfs_text){(char *)identity.head, identity.head_len},
					result, ctx);
	tfs_source_put(file);
	return rc;
}

/* A file that cannot be read keeps the reason, for whoever turns out to need it. */
static int keep_failure(struct tfs_probe_result *result, const char *name, uint64_t key, int rc,
			struct tfs_ctx *ctx)
{
	char whole[NAME_MAX + 1];

	result->key = !rc || tfs_is_damage(rc) ? key : 0;
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_buf_free(&result->names);
	if (!result->is_manifest && !tfs_parse_index_name(name, whole))
		return 0;
	result->fault = malloc(sizeof(*result->fault));
	if (!result->fault)
		return tfs_no_memory(ctx);
	*result->fault = ctx->error;
	return 0;
}

int tfs_probe_joined(struct tfs_scan *scan, const struct tfs_entry_file *listed, uint64_t key,
		     struct tfs_probe_result *result, struct tfs_ctx *ctx)
{
	if (look_up(scan->request->previous, key, result))
		return tfs_buf_check(&result->names, ctx);
	return keep_failure(result, listed->name, key, probe_file(scan, listed, result, ctx), ctx);
}

static int find_marker(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	for (const struct tfs_format *const *format = tfs_formats; *format; format++) {
		for (const char *const *marker = (*format)->markers; marker && *marker; marker++) {
			char path[PATH_MAX];
			struct stat status;
			int rc;

			snprintf(path, sizeof(path), "%s/%s", item->name, *marker);
			rc = tfs_disk_stat(scan->request->disk, scan->request->directory, path,
					   &status, ctx);
			if (rc == -ENOENT || (!rc && !S_ISREG(status.st_mode)))
				continue;
			rc = rc == -ENOLINK ? 0 : rc;
			item->probed.format = rc ? NULL : *format;
			item->probed.marker = *marker;
			return rc;
		}
	}
	return 0;
}

int tfs_probe_item(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	struct tfs_entry_file listed = {.name = item->name, .paths = &item->path, .path_count = 1};
	uint64_t key = tfs_hash(item->name, strlen(item->name), tfs_stamp_of(&item->status));

	if (!S_ISDIR(item->status.st_mode))
		return tfs_probe_joined(scan, &listed, key, &item->probed, ctx);
	if (look_up(scan->request->previous, key, &item->probed))
		return 0;
	return keep_failure(&item->probed, "", key, find_marker(scan, item, ctx), ctx);
}
