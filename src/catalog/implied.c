#include "config.h"

#include "catalog/implied.h"

#include <stdio.h>

#include "catalog/naming.h"
#include "catalog/shard_index.h"
#include "format/identify.h"

struct search {
	struct tfs_runtime *runtime;
	struct tfs_disk *disk;
	struct tfs_names names; /* to stat next */
};

static int stat_name(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct search *search = arg;
	int rc = tfs_disk_stat(search->disk, "", search->names.list.items[index],
			       &(struct tfs_file_info){0}, ctx);

	return rc == -ENOENT || rc == -EXDEV ? 0 : rc;
}

static int stat_names(struct search *search, struct tfs_ctx *ctx)
{
	int rc = tfs_pool_for_each(search->runtime->pool, search->names.list.count, stat_name,
				   search, ctx);

	tfs_names_free(&search->names);
	return rc;
}

static int add_name(struct search *search, const char *name, struct tfs_ctx *ctx)
{
	if (search->names.list.count == TFS_MAX_IMPLIED_FILES)
		return tfs_fail_too_many(ctx, "shards", TFS_MAX_IMPLIED_FILES);
	return tfs_names_add(&search->names, name) ? 0 : tfs_no_memory(ctx);
}

static int add_up_to_total(struct search *search, const char *name,
			   const struct tfs_numbered *parsed, struct tfs_ctx *ctx)
{
	char sibling[PATH_MAX];
	int rc = 0;

	for (uint64_t number = 0; !rc && number <= parsed->total; number++) {
		tfs_name_sibling(name, parsed, number, sibling);
		rc = add_name(search, sibling, ctx);
	}
	return rc;
}

/* With no total, the parts end where two in a row are absent, so that a gap of one shows. */
static int stat_up_to_gap(struct search *search, const char *name,
			  const struct tfs_numbered *parsed, struct tfs_ctx *ctx)
{
	char sibling[PATH_MAX];

	for (uint64_t number = 0, absent = 0; absent < 2; number++) {
		int rc;

		if (number == TFS_MAX_IMPLIED_FILES)
			return tfs_fail_too_many(ctx, "parts", TFS_MAX_IMPLIED_FILES);
		tfs_name_sibling(name, parsed, number, sibling);
		rc = tfs_disk_stat(search->disk, "", sibling, &(struct tfs_file_info){0}, ctx);
		if (rc && rc != -ENOENT)
			return rc;
		absent = rc ? absent + 1 : 0;
	}
	return 0;
}

/* An index that makes no sense is left for the scan to report. */
static int add_shards_of(struct search *search, const char *index_name, struct tfs_ctx *ctx)
{
	struct tfs_source *file = NULL, *text = NULL;
	struct tfs_shard_index index = {0};
	struct tfs_identity identity;
	struct tfs_buf shards = {0};
	int rc = tfs_file_open(search->disk, "", index_name, TFS_NOBODY, &file,
			       &(struct tfs_file_info){0}, ctx);

	ctx->listing = true;
	if (!rc)
		rc = tfs_identify(search->runtime, file, index_name, &identity, ctx);
	if (!rc && !(text = tfs_decompressed(search->runtime, file, &identity, NULL)))
		rc = tfs_no_memory(ctx);
	if (!rc)
		rc = tfs_shard_index_read(&index, text, ctx);
	ctx->listing = false;
	if (!rc)
		rc = tfs_shard_index_files(&index, &shards, ctx);
	if (rc == -ENOENT || tfs_is_damage(rc))
		rc = 0;
	for (size_t at = 0; !rc && at < shards.len; at += strlen(shards.data + at) + 1)
		if (!tfs_store_check_name(shards.data + at, ctx))
			rc = add_name(search, shards.data + at, ctx);
	tfs_buf_free(&shards);
	tfs_shard_index_free(&index);
	tfs_source_put(text);
	tfs_source_put(file);
	return rc;
}

static int add_index_of(struct search *search, const char *model, struct tfs_ctx *ctx)
{
	struct tfs_text plain = tfs_without_compression(tfs_text_of(model));
	char index[PATH_MAX], whole[NAME_MAX + 1];

	snprintf(index, sizeof(index), "%.*s.index.json", (int)plain.len, plain.data);
	return strlen(index) <= NAME_MAX && tfs_parse_index_name(index, whole)
		       ? add_shards_of(search, index, ctx)
		       : 0;
}

static int add_implied(struct search *search, const char *name, struct tfs_ctx *ctx)
{
	struct tfs_numbered parsed;
	int rc;

	if (tfs_parse_index_name(name, parsed.whole))
		return add_shards_of(search, name, ctx);
	if (tfs_parse_numbered(name, TFS_PART, &parsed))
		return add_up_to_total(search, name, &parsed, ctx);
	if (tfs_parse_numbered(name, TFS_SHARD, &parsed)) {
		rc = add_up_to_total(search, name, &parsed, ctx);
		if (!rc)
			rc = stat_names(search, ctx);
		return rc ? rc : add_index_of(search, parsed.whole, ctx);
	}
	if (tfs_parse_numbered(name, TFS_COUNTED_PART, &parsed) ||
	    (tfs_parse_numbered(name, TFS_LETTERED_PART, &parsed) &&
	     tfs_format_promised(tfs_text_of(parsed.whole)) &&
	     !tfs_compression_suffix(tfs_text_of(name))))
		return stat_up_to_gap(search, name, &parsed, ctx);
	rc = tfs_disk_stat(search->disk, "", name, &(struct tfs_file_info){0}, ctx);
	return rc == -ENOENT ? add_index_of(search, name, ctx) : rc;
}

int tfs_stat_implied(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name,
		     struct tfs_ctx *ctx)
{
	struct search search = {.runtime = runtime, .disk = disk};
	int rc = add_implied(&search, name, ctx);

	if (!rc)
		rc = stat_names(&search, ctx);
	tfs_names_free(&search.names);
	return rc;
}
