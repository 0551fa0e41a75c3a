/*
 * Since PyTorch 1.6 a file is a zip archive with one folder, of any name. In it, data.pkl is the
 * pickle, data/KEY holds a storage, and byteorder says "little" or "big". TorchScript adds its
 * code, and a second pickle with storages of its own: constants.pkl and constants/KEY.
 */
#include "config.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "format/pickle/print.h"
#include "format/pytorch/container.h"
#include "format/zip_checks.h"
#include "stream/compression.h"

/* Real pickles deflate about tenfold. A far higher ratio would let a tiny file take seconds. */
#define MAX_PICKLE_RATIO 100
#define FOUND 1 /* ends tfs_zip_for_each() early */

struct archive {
	struct tfs_model *model;
	struct tfs_store *zip;
	struct tfs_walker walker;
	struct tfs_buf path; /* starts with the folder and its slash */
	size_t folder_len;
	bool big_endian;
	struct tfs_torch_storages *storages; /* of the pickle that is being read */
};

static int take_folder(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	struct archive *archive = arg;
	const char *slash = strchr(name, '/');

	(void)is_directory;
	(void)ctx;
	archive->folder_len = slash ? (size_t)(slash + 1 - name) : 0;
	tfs_buf_add(&archive->path, name, archive->folder_len);
	return FOUND;
}

static int open_archive(struct archive *archive, struct tfs_runtime *runtime,
			struct tfs_source *file, struct tfs_ctx *ctx)
{
	int rc = tfs_zip_open(runtime, file, &archive->zip, ctx);

	if (!rc)
		rc = tfs_zip_for_each(archive->zip, take_folder, archive, ctx);
	return rc < 0 ? rc : tfs_buf_check(&archive->path, ctx);
}

static void close_archive(struct archive *archive)
{
	tfs_store_put(archive->zip);
	tfs_walker_free(&archive->walker);
	tfs_buf_free(&archive->path);
}

static int set_path(struct archive *archive, const char *name, const char *suffix,
		    struct tfs_ctx *ctx)
{
	tfs_buf_truncate(&archive->path, archive->folder_len);
	tfs_buf_puts(&archive->path, name);
	tfs_buf_puts(&archive->path, suffix);
	return tfs_buf_check(&archive->path, ctx);
}

/* Its source is NULL if there is none. */
static int open_member(struct archive *archive, const char *name, const char *suffix,
		       struct tfs_zip_member *member, struct tfs_ctx *ctx)
{
	int rc = set_path(archive, name, suffix, ctx);

	*member = (struct tfs_zip_member){0};
	if (rc || !tfs_zip_has(archive->zip, archive->path.data))
		return rc;
	return tfs_zip_open_member(archive->zip, archive->path.data, member, ctx);
}

/* FOUND if the folder has one of the members. */
static int find_any(struct archive *archive, const char *const *names, struct tfs_ctx *ctx)
{
	int rc = 0;

	for (; !rc && *names; names++) {
		rc = set_path(archive, *names, "", ctx);
		if (!rc && tfs_zip_has(archive->zip, archive->path.data))
			rc = FOUND;
	}
	return rc;
}

/* Any archive may have a data.pkl; torch's has more. */
static int probe_members(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	static const char *const pickle[] = {"data.pkl", NULL};
	static const char *const others[] = {"version", ".data/version", "data/0", NULL};
	struct archive archive = {0};
	int rc = open_archive(&archive, probe->runtime, probe->source, ctx);

	if (!rc)
		rc = find_any(&archive, pickle, ctx);
	if (rc == FOUND)
		rc = find_any(&archive, others, ctx);
	close_archive(&archive);
	return rc == FOUND ? TFS_BID_CERTAIN : rc;
}

/* Torch aligns each member with an extra field of its own, "FB", which follows the name. */
static bool head_shows_torch(const struct tfs_probe *probe, struct tfs_text first)
{
	const char *extra = first.data + first.len;
	size_t left = probe->head_len - (size_t)(extra - (const char *)probe->head);

	return tfs_text_ends(first, "/data.pkl") ||
	       (tfs_le16(probe->head + 28) &&
		tfs_text_starts((struct tfs_text){extra, left}, "FB"));
}

int tfs_torch_probe_zip(const struct tfs_probe *probe, bool promised, struct tfs_ctx *ctx)
{
	struct tfs_text first = tfs_zip_first_name(probe->head, probe->head_len);
	int bid = TFS_BID_NONE;

	if (probe->source && memchr(first.data, '/', first.len))
		bid = probe_members(probe, ctx);
	if (!probe->source || tfs_is_damage(bid))
		bid = head_shows_torch(probe, first) ? TFS_BID_CERTAIN : TFS_BID_NONE;
	return bid == TFS_BID_NONE && promised ? TFS_BID_LIKELY : bid;
}

static int read_byte_order(struct archive *archive, struct tfs_ctx *ctx)
{
	struct tfs_zip_member member;
	char order[sizeof("little")];
	struct tfs_text text = {order, 0};
	int rc = open_member(archive, "byteorder", "", &member, ctx);

	if (rc || !member.source)
		return rc;
	rc = tfs_source_read_some(member.source, order, sizeof(order), 0, &text.len, ctx);
	tfs_source_put(member.source);
	archive->big_endian = !rc && tfs_text_is(text, "big");
	if (!rc && !archive->big_endian && !tfs_text_is(text, "little"))
		return tfs_corrupt(ctx, "the byte order is neither little nor big");
	return rc;
}

/*
 * To read each storage's header would decode or fetch most of a file that comes in chunks, so that
 * is put off. Under xz and gzip a later read could cost a pass each, so they are read now, in the
 * archive's order.
 */
static bool defers_headers(const struct tfs_model *model)
{
	const struct tfs_model_file *file = &model->files.items[0];

	if (!file->compression)
		return tfs_source_unwrap(file->source)->ops->pin != NULL;
	return strcmp(file->compression, tfs_xz.name) != 0 &&
	       strcmp(file->compression, tfs_gzip.name) != 0;
}

/* `path` is the storages' directory. */
static int open_storage(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	struct archive *archive = arg;
	struct tfs_torch_storage *storage = NULL;
	struct tfs_zip_member member;
	int rc;

	(void)is_directory;
	if (tfs_text_starts(tfs_text_of(name), archive->path.data))
		storage = tfs_torch_storages_find(archive->storages,
						  tfs_text_of(name + archive->path.len));
	if (!storage)
		return 0;
	rc = defers_headers(archive->model) ? tfs_zip_defer_member(archive->zip, name, &member, ctx)
					    : tfs_zip_open_member(archive->zip, name, &member, ctx);
	storage->place = tfs_storage_of_member(&member);
	return tfs_is_damage(rc) ? tfs_torch_storage_fail(archive->model, storage, ctx) : rc;
}

static int open_storages(struct archive *archive, const char *name, struct tfs_ctx *ctx)
{
	int rc = set_path(archive, name, "/", ctx);

	if (!rc)
		rc = tfs_zip_for_each(archive->zip, open_storage, archive, ctx);
	for (size_t i = 0; !rc && i < archive->storages->all.count; i++) {
		struct tfs_torch_storage *storage = &archive->storages->all.items[i];

		if (storage->place.source)
			continue;
		tfs_error_set(ctx, TFS_ECORRUPT, "member %.120s%.*s is missing", archive->path.data,
			      TFS_QUOTE(storage->first.key));
		rc = tfs_torch_storage_fail(archive->model, storage, ctx);
	}
	return rc;
}

static int check_pickle_size(const struct tfs_zip_member *member, struct tfs_ctx *ctx)
{
	uint64_t size = member->source->size;

	if (size > TFS_SMALL_PICKLE_BYTES && size / MAX_PICKLE_RATIO > member->packed_size)
		return tfs_fail(ctx, TFS_ELIMIT,
				"the pickle inflates more than the limit of %d times",
				MAX_PICKLE_RATIO);
	return 0;
}

/* A flipped bit in the pickle could put any bytes under a name, so its checksum counts. */
static int load_pickle(struct archive *archive, const struct tfs_zip_member *member,
		       struct tfs_pickle *pickle, struct tfs_ctx *ctx)
{
	uint64_t offset = 0;
	int rc = check_pickle_size(member, ctx);

	if (!rc)
		rc = tfs_pickle_load(pickle, member->source, &offset, ctx);
	/* What looks unsupported may be damage, which the checksum tells. */
	if (!rc || rc == -TFS_EUNSUPPORTED) {
		int verified = tfs_source_verify(member->source, ctx);

		rc = verified ? verified : rc;
	}
	if (tfs_is_damage(rc))
		tfs_zip_name_member(archive->path.data, ctx);
	return rc;
}

/* Returns FOUND, or 0 if there is no such pickle. */
static int read_pickle(struct archive *archive, const char *name, const char *prefix,
		       struct tfs_ctx *ctx)
{
	struct tfs_torch_storages storages = {.big_endian = archive->big_endian};
	struct tfs_pickle pickle = {.members = tfs_zip_count(archive->zip)};
	struct tfs_zip_member member;
	int rc = open_member(archive, name, ".pkl", &member, ctx);

	if (rc || !member.source)
		return rc;
	archive->storages = &storages;
	rc = load_pickle(archive, &member, &pickle, ctx);
	if (!rc)
		rc = tfs_torch_storages_collect(&storages, &pickle, ctx);
	if (!rc)
		rc = open_storages(archive, name, ctx);
	if (!rc)
		rc = tfs_torch_walk(&archive->walker, &pickle, tfs_storage_of_member(&member),
				    &storages, prefix, ctx);
	archive->storages = NULL;
	tfs_torch_storages_free(&storages);
	tfs_pickle_free(&pickle);
	tfs_source_put(member.source);
	return rc ? rc : FOUND;
}

static int read_archive(struct archive *archive, struct tfs_ctx *ctx)
{
	int rc = tfs_model_check_zip(archive->model, archive->zip, ctx);

	if (!rc)
		rc = read_byte_order(archive, ctx);
	if (rc)
		return rc;
	rc = read_pickle(archive, "data", NULL, ctx);
	if (!rc)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported zip archive with no data.pkl");
	if (rc == FOUND)
		rc = read_pickle(archive, "constants", "constants", ctx);
	return rc == FOUND ? 0 : rc;
}

int tfs_torch_read_zip(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct archive archive = {.model = model, .walker = {.model = model}};
	int rc = open_archive(&archive, model->runtime, file, ctx);

	if (!rc)
		rc = read_archive(&archive, ctx);
	close_archive(&archive);
	return rc;
}

int tfs_torch_print_scalar(struct tfs_runtime *runtime, struct tfs_source *file,
			   struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct archive archive = {0};
	struct tfs_zip_member member = {0};
	struct tfs_pickle pickle = {0};
	int rc = open_archive(&archive, runtime, file, ctx);

	if (!rc)
		rc = open_member(&archive, "data", ".pkl", &member, ctx);
	if (!rc && member.source && member.source->size <= TFS_PY_SHORT_BYTES)
		rc = load_pickle(&archive, &member, &pickle, ctx);
	if (!rc && pickle.root)
		tfs_py_print_json(pickle.root, out);
	tfs_pickle_free(&pickle);
	tfs_source_put(member.source);
	close_archive(&archive);
	return rc ? rc : tfs_buf_check(out, ctx);
}
