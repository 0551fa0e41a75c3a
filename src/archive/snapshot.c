#include "config.h"

#include "archive/snapshot.h"

#include <stdlib.h>

#include "archive/archive.h"
#include "archive/tar.h"
#include "stream/stream.h"
#include "zip/zip.h"

#define ERRORS_NAME "errors.txt"
#define ERRORS_POSITION (TFS_UNKNOWN - 1)

enum container {
	NEITHER,
	TAR,
	ZIP
};

struct identity {
	enum container container;
	const struct tfs_compression *compression; /* or NULL */
};

/* The bytes of its `inner`. */
struct member {
	struct tfs_source source;
	struct tfs_snapshot *snapshot;
	struct tfs_registered registered;
	uint64_t end; /* of its data in the archive */
};

static bool has_archive_name(const char *name)
{
	static const char *const extensions[] = {".tar", ".tgz",  ".txz", ".tzst",
						 ".zip", ".nemo", ".dduf"};
	struct tfs_text text = tfs_text_of(name);

	text.len -= tfs_compression_suffix(text);
	for (size_t i = 0; i < TFS_COUNT(extensions); i++)
		if (tfs_has_extension(text, extensions[i]))
			return true;
	return false;
}

static enum container container_of(const uint8_t *head, size_t len)
{
	struct tfs_text text = {(const char *)head, len};

	if (tfs_text_starts(text, "PK\3\4") || tfs_text_starts(text, "PK\5\6"))
		return ZIP;
	return tfs_tar_recognise(head, len) ? TAR : NEITHER;
}

static int identify(struct tfs_runtime *runtime, struct tfs_source *file, struct identity *identity,
		    struct tfs_ctx *ctx)
{
	uint8_t head[TFS_TAR_BLOCK_BYTES];
	size_t len;
	int rc = tfs_source_read_some(file, head, sizeof(head), 0, &len, ctx);

	if (rc)
		return rc;
	identity->compression = tfs_compression_of(head, len);
	if (identity->compression)
		rc = tfs_decode_head(runtime, identity->compression, file, head, sizeof(head), &len,
				     ctx);
	if (rc && rc != -TFS_ETRUNCATED)
		return rc;
	identity->container = container_of(head, len);
	if (identity->container != NEITHER)
		return 0;
	if (rc || len < sizeof(head))
		return rc ? rc : tfs_corrupt(ctx, "too short for a tar or zip archive");
	return tfs_corrupt(ctx, "not a tar or zip archive");
}

bool tfs_is_tar_file(struct tfs_runtime *runtime, struct tfs_disk *disk, const char *name)
{
	struct identity identity = {.container = NEITHER};
	struct tfs_source *file = NULL;
	struct tfs_ctx ctx = {0};
	struct tfs_file_info info;

	if (has_archive_name(name) &&
	    !tfs_file_open(disk, "", name, TFS_NOBODY, &file, &info, &ctx))
		identify(runtime, file, &identity, &ctx);
	tfs_source_put(file);
	return identity.container == TAR;
}

/* A link's data is its target. */
static int load_zip_link(struct tfs_store *zip, size_t index, struct tfs_buf *target,
			 struct tfs_ctx *ctx)
{
	struct tfs_zip_member member;
	int rc = tfs_zip_open_at(zip, index, &member, ctx);

	if (!rc)
		rc = tfs_source_load(member.source, 0, tfs_min(member.source->size, PATH_MAX),
				     target, ctx);
	if (!rc && target->len < PATH_MAX)
		rc = tfs_source_verify(member.source, ctx);
	tfs_source_put(member.source);
	return rc;
}

static int add_zip_member(struct tfs_snapshot *snapshot, size_t index,
			  const struct tfs_zip_info *info, struct tfs_ctx *ctx)
{
	struct tfs_text path = tfs_text_of(info->name);
	mode_t type = tfs_text_ends(path, "/") ? S_IFDIR : info->mode & S_IFMT;
	struct tfs_content content = {
		.mode = (type == S_IFDIR || type == S_IFLNK ? type : S_IFREG) |
			(info->mode & ACCESSPERMS ? info->mode & ACCESSPERMS : ACCESSPERMS),
		.position = index,
		.size = info->size <= TFS_MAX_FILE_BYTES ? info->size : 0,
		.mtime = info->mtime,
	};
	struct tfs_buf target = {0};
	int rc = type == S_IFLNK ? load_zip_link(snapshot->zip, index, &target, ctx) : 0;

	if (type == S_IFLNK)
		content.target = tfs_buf_text(&target);
	rc = rc ? tfs_table_absorb(&snapshot->table, rc, ctx)
		: tfs_table_add(&snapshot->table, path, content, ctx);
	tfs_buf_free(&target);
	return rc;
}

static int read_zip(struct tfs_snapshot *snapshot, struct tfs_ctx *ctx)
{
	struct tfs_zip_info info;
	int rc = tfs_zip_open(snapshot->runtime, snapshot->bytes, &snapshot->zip, ctx);

	if (rc == -TFS_ETRUNCATED || rc == -TFS_ECORRUPT) {
		rc = tfs_table_absorb(&snapshot->table, rc, ctx);
		if (!rc)
			rc = tfs_zip_salvage(snapshot->runtime, snapshot->bytes, &snapshot->zip,
					     ctx);
	}
	for (size_t i = 0; !rc && tfs_zip_describe(snapshot->zip, i, &info); i++)
		rc = add_zip_member(snapshot, i, &info, ctx);
	return rc;
}

static int read_members(struct tfs_snapshot *snapshot, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct identity identity = {.container = NEITHER};
	int rc = identify(snapshot->runtime, file, &identity, ctx);

	snapshot->recognised = !rc || has_archive_name(snapshot->table.file);
	if (rc)
		return rc;
	snapshot->bytes = identity.compression
				  ? tfs_stream_new(snapshot->runtime, identity.compression, file,
						   &snapshot->info.version)
				  : tfs_source_get(file);
	if (!snapshot->bytes)
		return tfs_no_memory(ctx);
	return identity.container == ZIP ? read_zip(snapshot, ctx)
					 : tfs_tar_read(snapshot->bytes, &snapshot->table, ctx);
}

/* A member of that name wins, and a table at its limit has no room. The log has the lines too. */
static int add_errors_file(struct tfs_snapshot *snapshot, struct tfs_ctx *ctx)
{
	struct tfs_table *table = &snapshot->table;
	struct tfs_content errors = {.mode = S_IFREG | TFS_ALL_READ,
				     .position = ERRORS_POSITION,
				     .size = table->faults.len,
				     .mtime = snapshot->info.mtime.tv_sec};
	int rc = 0;

	if (errors.size && !tfs_table_child(table, 0, tfs_text_of(ERRORS_NAME)))
		rc = tfs_table_add(table, tfs_text_of(ERRORS_NAME), errors, ctx);
	return rc == -TFS_ELIMIT ? 0 : rc;
}

int tfs_snapshot_new(struct tfs_runtime *runtime, struct tfs_disk *host, const char *name,
		     struct tfs_snapshot **out, struct tfs_ctx *ctx)
{
	struct tfs_snapshot *snapshot = calloc(1, sizeof(*snapshot));
	struct tfs_source *file = NULL;
	bool was_listing = ctx->listing;
	int rc;

	*out = NULL;
	if (!snapshot)
		return tfs_no_memory(ctx);
	snapshot->refs = 1;
	snapshot->runtime = runtime;
	snapshot->table.file = name;
	pthread_mutex_init(&snapshot->open_members.lock, NULL);
	rc = tfs_table_init(&snapshot->table, ctx);
	if (!rc)
		rc = tfs_file_open(host, "", name, TFS_NOBODY, &file, &snapshot->info, ctx);
	ctx->listing = true;
	if (!rc)
		rc = read_members(snapshot, file, ctx);
	ctx->listing = was_listing;
	tfs_source_put(file);
	snapshot->has_members = snapshot->table.contents.count > 1;
	rc = tfs_table_absorb(&snapshot->table, rc, ctx);
	if (!rc)
		rc = add_errors_file(snapshot, ctx);
	if (rc)
		tfs_snapshot_put(snapshot);
	else
		*out = snapshot;
	return rc;
}

void tfs_snapshot_put(struct tfs_snapshot *snapshot)
{
	if (!snapshot || --snapshot->refs)
		return;
	tfs_store_put(snapshot->zip);
	tfs_source_put(snapshot->bytes);
	tfs_table_free(&snapshot->table);
	pthread_mutex_destroy(&snapshot->open_members.lock);
	free(snapshot);
}

/* The checksums of a compressed tar file are not the member's: damage elsewhere leaves it sound. */
static int member_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	return ((struct member *)source)->snapshot->zip ? tfs_source_verify(source->inner, ctx) : 0;
}

static int member_check_whole(struct tfs_source *source, struct tfs_ctx *ctx)
{
	const struct member *member = (struct member *)source;
	uint64_t have;
	int rc;

	if (!member->snapshot->table.faults.len)
		return 0;
	rc = tfs_source_reach(member->snapshot->bytes, member->end, &have, ctx);
	if (rc && rc != -TFS_ETRUNCATED)
		return rc;
	return have < member->end ? tfs_fail_truncated(ctx, member->end - have) : 0;
}

static void member_destroy(struct tfs_source *source)
{
	struct member *member = (struct member *)source;

	tfs_registry_remove(&member->snapshot->open_members, &member->registered);
	tfs_snapshot_put(member->snapshot);
}

/* Returns `new`, or else the same member that is open already, with what it has decoded. */
static struct tfs_source *share(struct member *new, uint64_t position)
{
	struct member *member =
		TFS_CONTAINER(tfs_registry_share(&new->snapshot->open_members, &new->registered,
						 position, &new->source.refs),
			      struct member, registered);

	if (member != new)
		tfs_source_put(&new->source);
	return &member->source;
}

static int open_errors_file(const struct tfs_table *table, struct tfs_source **source,
			    struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	tfs_buf_add(&text, table->faults.data, table->faults.len);
	*source = text.failed ? NULL : tfs_memory_new(&text);
	return *source ? 0 : tfs_no_memory(ctx);
}

int tfs_snapshot_open(struct tfs_snapshot *snapshot, const struct tfs_content *file,
		      struct tfs_source **source, struct tfs_ctx *ctx)
{
	static const struct tfs_source_ops ops = {
		.verify = member_verify,
		.check_whole = member_check_whole,
		.destroy = member_destroy,
	};
	struct tfs_zip_member data = {.offset = file->position, .packed_size = file->size};
	struct member *member;
	int rc = tfs_content_check(file, ctx);

	if (file->position == ERRORS_POSITION)
		return open_errors_file(&snapshot->table, source, ctx);
	if (!rc && snapshot->zip)
		rc = tfs_zip_open_at(snapshot->zip, file->position, &data, ctx);
	else if (!rc)
		data.source = tfs_slice_new(snapshot->bytes, file->position, file->size);
	if (rc)
		return rc;
	member = data.source ? tfs_source_alloc(sizeof(*member), &ops, data.source, file->size)
			     : NULL;
	tfs_source_put(data.source);
	if (!member)
		return tfs_no_memory(ctx);
	snapshot->refs++;
	member->snapshot = snapshot;
	member->end = data.offset + data.packed_size;
	*source = share(member, file->position);
	return 0;
}

static int verify_archive(struct tfs_snapshot *snapshot, struct tfs_ctx *ctx)
{
	struct tfs_source *checker;
	int rc = tfs_source_verify(snapshot->bytes, ctx);

	if (!rc && snapshot->runtime->config.indexing)
		return tfs_stream_save_index(snapshot->bytes, ctx);
	if (rc || !snapshot->zip)
		return rc;
	checker = tfs_zip_checker_new(snapshot->zip, false);
	rc = checker ? tfs_source_verify(checker, ctx) : tfs_no_memory(ctx);
	tfs_source_put(checker);
	return rc;
}

int tfs_snapshot_check(struct tfs_snapshot *snapshot, bool verify, struct tfs_ctx *ctx)
{
	bool damaged = snapshot->table.faults.len;
	int rc = 0;

	/* An archive that is damaged already is not worth an endless decode. */
	ctx->listing = damaged;
	if (snapshot->bytes && (verify || snapshot->runtime->config.indexing))
		rc = verify_archive(snapshot, ctx);
	ctx->listing = false;
	if (damaged && !tfs_ends_request(rc))
		return tfs_fail_with(ctx, &snapshot->table.first_fault);
	if (rc)
		tfs_error_set_file(ctx, snapshot->table.file);
	return rc;
}
