/* Reads the start of each file once, and remembers what it showed for as long as it is the same. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "format/catalog/scan.h"
#include "format/catalog/shard_index.h"
#include "format/identify.h"

void tfs_verdict_free(struct tfs_verdict *verdict)
{
	tfs_buf_free(&verdict->names);
	free(verdict->fault);
	*verdict = (struct tfs_verdict){0};
}

void tfs_verdict_keep(struct tfs_listing *listing, struct tfs_verdict *verdict)
{
	struct tfs_verdict *kept =
		verdict->key && !verdict->fault ? TFS_PUSH(&listing->verdicts) : NULL;

	if (kept) {
		*kept = *verdict;
		*verdict = (struct tfs_verdict){0};
		tfs_table_add(&listing->verdict_keys, kept->key, listing->verdicts.count - 1);
	}
	tfs_verdict_free(verdict);
}

static bool recall(const struct tfs_listing *previous, uint64_t key, struct tfs_verdict *verdict)
{
	struct tfs_table_search search = {.hash = key};
	size_t at;

	while (previous && tfs_table_next(&previous->verdict_keys, &search, &at)) {
		const struct tfs_verdict *known = &previous->verdicts.items[at];

		if (known->key != key)
			continue;
		*verdict = *known;
		verdict->names = (struct tfs_buf){0};
		if (known->names.len)
			tfs_buf_add(&verdict->names, known->names.data, known->names.len);
		return true;
	}
	return false;
}

static int judge_index(struct tfs_runtime *runtime, struct tfs_source *file,
		       const struct tfs_identity *identity, struct tfs_verdict *verdict,
		       struct tfs_ctx *ctx)
{
	struct tfs_source *text = tfs_decompressed(runtime, file, identity, NULL);
	struct tfs_shard_index index = {0};
	int rc = text ? tfs_shard_index_read(&index, text, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_shard_index_files(&index, &verdict->names, ctx);
	tfs_shard_index_free(&index);
	tfs_source_put(text);
	return rc;
}

static int judge_file(struct tfs_scan *scan, const struct tfs_member *member,
		      struct tfs_verdict *verdict, struct tfs_ctx *ctx)
{
	const struct tfs_scan_request *request = scan->request;
	struct tfs_identity identity;
	struct tfs_source *file = NULL;
	char whole[NAME_MAX + 1];
	int rc = tfs_member_open(request->disk, request->directory, member, TFS_NOBODY, &file,
				 &(struct tfs_file_version){0}, ctx);

	if (!rc)
		rc = tfs_identify(request->runtime, file, member->name, &identity, ctx);
	if (!rc && identity.format)
		verdict->format = identity.format;
	else if (!rc && tfs_parse_index_name(member->name, whole))
		rc = judge_index(request->runtime, file, &identity, verdict, ctx);
	else if (!rc && !identity.compression)
		rc = tfs_judge_manifest(scan, file,
					(struct tfs_text){(char *)identity.head, identity.head_len},
					verdict, ctx);
	tfs_source_put(file);
	return rc;
}

/* A file that cannot be read keeps the reason, for whoever turns out to need it. */
static int conclude(struct tfs_verdict *verdict, const char *name, uint64_t key, int rc,
		    struct tfs_ctx *ctx)
{
	char whole[NAME_MAX + 1];

	verdict->key = !rc || tfs_is_damage(rc) ? key : 0;
	if (!rc || tfs_ends_request(rc))
		return rc;
	tfs_buf_free(&verdict->names);
	if (!verdict->is_manifest && !tfs_parse_index_name(name, whole))
		return 0;
	verdict->fault = malloc(sizeof(*verdict->fault));
	if (!verdict->fault)
		return tfs_no_memory(ctx);
	*verdict->fault = ctx->error;
	return 0;
}

int tfs_judge_joined(struct tfs_scan *scan, const struct tfs_member *member, uint64_t key,
		     struct tfs_verdict *verdict, struct tfs_ctx *ctx)
{
	if (recall(scan->request->previous, key, verdict))
		return tfs_buf_check(&verdict->names, ctx);
	return conclude(verdict, member->name, key, judge_file(scan, member, verdict, ctx), ctx);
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
			item->verdict.format = rc ? NULL : *format;
			item->verdict.marker = *marker;
			return rc;
		}
	}
	return 0;
}

int tfs_judge_item(struct tfs_scan *scan, struct tfs_item *item, struct tfs_ctx *ctx)
{
	struct tfs_member member = {.name = item->name, .paths = &item->name, .path_count = 1};
	uint64_t key = tfs_hash(item->name, strlen(item->name), tfs_stamp_of(&item->status));

	if (!S_ISDIR(item->status.st_mode))
		return tfs_judge_joined(scan, &member, key, &item->verdict, ctx);
	if (recall(scan->request->previous, key, &item->verdict))
		return 0;
	return conclude(&item->verdict, "", key, find_marker(scan, item, ctx), ctx);
}
