/*
 * NumPy. An .npy file is "\x93NUMPY", a major and a minor version byte, the length of the header
 * (little-endian; 2 bytes in version 1, 4 in versions 2 and 3), the header, then the elements. An
 * array of Python objects, which is how numpy.save writes a dict, has a pickle of itself in place
 * of the elements. An .npz file is a zip archive of such files.
 */
#include "config.h"

#include "base/bytes.h"
#include "format/format.h"
#include "format/numpy/header.h"
#include "format/pickle/ndarray.h"
#include "format/pickle/walk.h"
#include "format/zip_checks.h"
#include "model/storage.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES 6
#define PREFIX_BYTES 12 /* up to the end of the longer kind of length */
#define LEAST_ARRAY_BYTES 64
#define SUFFIX ".npy"
/* An archive has a header in every member. NumPy itself stops at 10,000 bytes. */
#define MAX_HEADER_BYTES TFS_MIB
#define MAX_OPCODES 32000000 /* in the pickles of an archive; later ones are left out */

struct archive {
	struct tfs_model *model;
	struct tfs_store *zip; /* NULL for a lone .npy file */
	size_t arrays, others;
	struct tfs_walker walker;
	uint64_t opcodes;
};

static bool is_npy(const uint8_t *head, size_t len)
{
	return len >= MAGIC_BYTES && memcmp(head, MAGIC, MAGIC_BYTES) == 0;
}

static int count_member(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	struct archive *archive = arg;

	(void)is_directory;
	(void)ctx;
	if (tfs_text_ends(tfs_text_of(name), SUFFIX))
		archive->arrays++;
	else
		archive->others++;
	return 0;
}

/* An archive that starts with an array may still be an ordinary one. */
static int probe_members(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	struct archive archive = {0};
	int rc = tfs_zip_open(probe->runtime, probe->source, &archive.zip, ctx);

	if (!rc)
		rc = tfs_zip_for_each(archive.zip, count_member, &archive, ctx);
	tfs_store_put(archive.zip);
	if (rc && !tfs_is_damage(rc))
		return rc;
	return archive.others ? TFS_BID_NONE : TFS_BID_CERTAIN;
}

static int probe_numpy(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	struct tfs_text head = {(const char *)probe->head, probe->head_len};
	struct tfs_text first = tfs_zip_first_name(probe->head, probe->head_len);
	bool promised = tfs_has_extension(probe->name, ".npz");

	if (is_npy(probe->head, probe->head_len))
		return TFS_BID_CERTAIN;
	if (first.data && tfs_text_ends(first, SUFFIX))
		return promised || !probe->source ? TFS_BID_CERTAIN : probe_members(probe, ctx);
	if (promised && (tfs_text_starts(head, "PK\3\4") || tfs_text_starts(head, "PK\5\6")))
		return TFS_BID_LIKELY;
	return TFS_BID_NONE;
}

static int load_header(struct tfs_source *source, struct tfs_buf *text, uint64_t *data_start,
		       struct tfs_ctx *ctx)
{
	uint8_t prefix[PREFIX_BYTES];
	size_t width;
	uint64_t len;
	int rc = tfs_source_read(source, prefix, sizeof(prefix), 0, ctx);

	if (rc)
		return rc;
	if (!is_npy(prefix, sizeof(prefix)))
		return tfs_corrupt(ctx, "it does not start like an .npy file");
	if (prefix[6] < 1 || prefix[6] > 3 || prefix[7])
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "unsupported .npy version %u.%u", prefix[6],
				prefix[7]);
	width = prefix[6] == 1 ? 2 : 4;
	len = tfs_load_uint(prefix + 8, width, false);
	if (len > MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "a header of %s is over the limit of %s",
				tfs_size_text(len).text, tfs_size_text(MAX_HEADER_BYTES).text);
	*data_start = 8 + width + len;
	return tfs_source_load(source, 8 + width, len, text, ctx);
}

static int describe(struct tfs_model *model, const struct tfs_npy_header *header,
		    struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	uint64_t elements;

	if (!tfs_shape_elements(header->shape, header->rank, &elements) ||
	    !tfs_mul(elements, header->element_bytes, &tensor->nbytes) ||
	    tensor->nbytes > TFS_MAX_FILE_BYTES / 2)
		return tfs_corrupt(ctx, "its size overflows");
	tensor->shape = header->shape;
	tensor->rank = (uint8_t)header->rank;
	tensor->dtype = header->dtype;
	return tensor->dtype ? 0 : tfs_model_serve_raw(model, tensor, header->descr, ctx);
}

static int check_size(struct tfs_model *model, struct tfs_text name, uint64_t size, uint64_t end,
		      struct tfs_ctx *ctx)
{
	if (size == TFS_UNKNOWN || size == end)
		return 0;
	if (size < end)
		return tfs_fail_truncated(ctx, end - size);
	/* numpy.save may have been called twice on one file. */
	model->skipped_count += size - end >= LEAST_ARRAY_BYTES;
	return tfs_model_warn(model, ctx, "%s of trailing data after tensor %.*s",
			      tfs_size_text(size - end).text, TFS_QUOTE(name));
}

static bool has_magic_at(struct tfs_source *file, uint64_t offset, struct tfs_ctx *ctx)
{
	char bytes[sizeof(MAGIC) - 1];

	return !tfs_source_read(file, bytes, sizeof(bytes), offset, ctx) &&
	       memcmp(bytes, MAGIC, sizeof(bytes)) == 0;
}

/*
 * NumPy ignores what follows an array, but a download that started again has put a whole copy after
 * a part of one. A stream of unknown size is held to its length, since it could be such a file.
 */
static bool may_have_restarted(struct tfs_source *file, uint64_t end, struct tfs_ctx *ctx)
{
	uint64_t size = file->size;

	return size == TFS_UNKNOWN ||
	       (size > end && has_magic_at(file, size - end, ctx) && !has_magic_at(file, end, ctx));
}

static int add_array(struct tfs_model *model, struct tfs_text name,
		     const struct tfs_npy_header *header, uint64_t data_start,
		     struct tfs_storage storage, struct tfs_ctx *ctx)
{
	uint64_t strides[TFS_MAX_RANK], size = storage.source->size;
	struct tfs_layout layout = {data_start, header->element_bytes, header->rank, header->shape,
				    strides};
	struct tfs_tensor tensor = {.name = name};
	int rc = describe(model, header, &tensor, ctx);

	if (rc)
		return rc;
	tfs_dense_strides(header->shape, header->rank, header->fortran_order, strides);
	if (header->big_endian)
		storage.word_bytes = tfs_dtype_word_bytes(header->dtype);
	/* A member that is too short must not be read as a range of the archive. */
	if (storage.offset && data_start + tensor.nbytes > size)
		storage.verbatim = false;
	rc = tfs_model_add_strided(model, tensor, &storage, &layout, ctx);
	if (rc)
		return rc;
	if (!storage.is_member &&
	    may_have_restarted(storage.source, data_start + tensor.nbytes, ctx))
		return tfs_model_expect_end(model, data_start + tensor.nbytes, ctx);
	return check_size(model, name, size, data_start + tensor.nbytes, ctx);
}

static struct tfs_py_match match_torch(const struct tfs_py *value)
{
	struct tfs_text name = tfs_py_callable(value);

	return (struct tfs_py_match){.is_tensor = tfs_text_starts(name, "torch._utils._rebuild_") ||
						  tfs_text_starts(name, "torch._tensor._rebuild_")};
}

static int skip_torch(void *arg, struct tfs_model *model, struct tfs_text name,
		      const struct tfs_py *value, struct tfs_ctx *ctx)
{
	(void)arg;
	(void)value;
	return tfs_model_skip(model, ctx, "%.*s is a pickled PyTorch tensor and is left out",
			      TFS_QUOTE(name));
}

static const struct tfs_walk_format pickle_format = {
	.root_name = "array", .match = match_torch, .add = skip_torch};

static int skip_objects(struct tfs_model *model, struct tfs_text name, const char *reason,
			struct tfs_ctx *ctx)
{
	return tfs_model_skip(model, ctx, "%.*s holds pickled objects and is left out: %s",
			      TFS_QUOTE(name), reason);
}

/* Adds the arrays that an array of objects holds. */
static int add_objects(struct archive *archive, struct tfs_text name, uint64_t offset,
		       struct tfs_storage storage, struct tfs_ctx *ctx)
{
	struct tfs_model *model = archive->model;
	struct tfs_pickle pickle = {0};
	int rc;

	if (archive->opcodes > MAX_OPCODES)
		return skip_objects(model, name,
				    "the archive's pickles are over the limit on opcodes", ctx);
	rc = tfs_pickle_load(&pickle, storage.source, &offset, ctx);
	archive->opcodes += pickle.opcodes;
	if (rc == -TFS_EUNSUPPORTED || rc == -TFS_ELIMIT) {
		rc = skip_objects(model, name, ctx->error.cause, ctx);
	} else if (!rc && tfs_ndarray_of(pickle.root).kind == TFS_NDARRAY_NONE) {
		rc = skip_objects(model, name, "the pickle is not of an array", ctx);
	} else if (!rc) {
		rc = tfs_walk_pickle(&archive->walker, &pickle, storage,
				     archive->zip ? name : (struct tfs_text){0}, ctx);
		if (!rc)
			rc = check_size(model, name, storage.source->size, offset, ctx);
	}
	tfs_pickle_free(&pickle);
	return rc;
}

static int read_array(struct archive *archive, struct tfs_text name, struct tfs_storage storage,
		      struct tfs_ctx *ctx)
{
	struct tfs_npy_header header;
	struct tfs_buf text = {0};
	uint64_t data_start = 0;
	int rc = load_header(storage.source, &text, &data_start, ctx);

	if (!rc)
		rc = tfs_npy_parse_header(tfs_text_in(&text), &header, ctx);
	if (!rc && !header.has_objects)
		rc = add_array(archive->model, name, &header, data_start, storage, ctx);
	else if (!rc && tfs_text_starts(header.descr, "["))
		rc = skip_objects(archive->model, name, "they are fields of records", ctx);
	else if (!rc)
		rc = add_objects(archive, name, data_start, storage, ctx);
	tfs_buf_free(&text);
	return rc;
}

static int read_member(void *arg, const char *name, bool is_directory, struct tfs_ctx *ctx)
{
	struct archive *archive = arg;
	struct tfs_text key = tfs_text_of(name);
	struct tfs_zip_member member;
	int rc;

	(void)is_directory;
	if (!tfs_text_ends(key, SUFFIX))
		return tfs_model_warn(archive->model, ctx,
				      "member %.*s is not an array and is left out",
				      TFS_QUOTE(key));
	key.len -= strlen(SUFFIX);
	rc = tfs_zip_open_member(archive->zip, name, &member, ctx);
	if (!rc)
		rc = read_array(archive, key, tfs_storage_of_member(&member), ctx);
	tfs_source_put(member.source);
	if (!tfs_is_damage(rc) || archive->model->tensors.count == TFS_MAX_TENSORS)
		return rc;
	tfs_zip_name_member(name, ctx);
	tfs_model_fault(archive->model, &ctx->error);
	return 0;
}

static int read_archive(struct archive *archive, struct tfs_ctx *ctx)
{
	size_t superseded = tfs_zip_superseded_count(archive->zip);
	int rc = tfs_zip_for_each(archive->zip, count_member, archive, ctx);

	if (rc)
		return rc;
	if (archive->others && !archive->arrays)
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"unsupported zip archive with no .npy member");
	rc = tfs_model_check_zip(archive->model, archive->zip, ctx);
	if (!rc && superseded)
		rc = tfs_model_warn(
			archive->model, ctx,
			"members that a later one of the same name replaces are left out: %zu",
			superseded);
	return rc ? rc : tfs_zip_for_each(archive->zip, read_member, archive, ctx);
}

static int read_numpy(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct archive archive = {.model = model,
				  .walker = {.model = model, .format = &pickle_format}};
	uint8_t first;
	int rc = tfs_source_read(file, &first, 1, 0, ctx);

	if (rc)
		return rc;
	if (first == 'P') {
		rc = tfs_zip_open(model->runtime, file, &archive.zip, ctx);
		if (!rc)
			rc = read_archive(&archive, ctx);
	} else {
		rc = read_array(&archive, tfs_text_of("array"),
				(struct tfs_storage){.source = file, .verbatim = true}, ctx);
	}
	tfs_walker_free(&archive.walker);
	tfs_store_put(archive.zip);
	return rc;
}

const struct tfs_format tfs_numpy = {
	.name = "numpy",
	.extensions = (const char *const[]){".npy", ".npz", NULL},
	.probe = probe_numpy,
	.read = read_numpy,
};
