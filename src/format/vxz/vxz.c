/*
 * VXZ, sparse voxels: "VXZ", a version byte of 0, and a big-endian u32 that says where the chunks
 * start. A JSON header fills the gap. A chunk is a cube of space, stored as an octree of its
 * occupied places and as streams of their attributes, each compressed on its own. A tensor has one
 * row for each voxel, chunk after chunk. There is no checksum.
 */
#include "config.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "format/format.h"
#include "format/vxz/file.h"

#define MAGIC "VXZ"
#define VERSION_AT 3
#define DATA_START_AT 4
#define PREAMBLE_BYTES 8

static int probe_vxz(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	(void)ctx;
	if (probe->head_len < strlen(MAGIC) || memcmp(probe->head, MAGIC, strlen(MAGIC)) != 0)
		return TFS_BID_NONE;
	/* Any text might start with three letters. */
	if (tfs_has_extension(probe->name, ".vxz") ||
	    (probe->head_len > PREAMBLE_BYTES && probe->head[VERSION_AT] < '\t' &&
	     probe->head[PREAMBLE_BYTES] == '{'))
		return TFS_BID_CERTAIN;
	return TFS_BID_NONE;
}

static int load_header(struct tfs_source *source, struct tfs_buf *header, struct tfs_ctx *ctx)
{
	uint8_t preamble[PREAMBLE_BYTES];
	uint64_t data_start;
	int rc = tfs_source_read(source, preamble, sizeof(preamble), 0, ctx);

	if (rc)
		return rc;
	if (preamble[VERSION_AT])
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "VXZ version %d is unknown",
				preamble[VERSION_AT]);
	data_start = tfs_load_uint(preamble + DATA_START_AT, sizeof(uint32_t), true);
	if (data_start <= PREAMBLE_BYTES)
		return tfs_corrupt(ctx, "it has no header");
	return tfs_source_load_header(source, PREAMBLE_BYTES, data_start - PREAMBLE_BYTES, header,
				      ctx);
}

static int add_tensor(struct tfs_model *model, struct tfs_vxz_file *file, struct tfs_text name,
		      size_t attribute, struct tfs_ctx *ctx)
{
	const bool is_coord = attribute == TFS_VXZ_COORD;
	const uint64_t shape[] = {file->layout.voxels,
				  is_coord ? 3 : file->layout.attributes.items[attribute].channels};
	struct tfs_tensor tensor = {
		.name = name,
		.dtype = &tfs_dtypes[is_coord ? TFS_I32 : TFS_U8],
		.shape = shape,
		.rank = TFS_COUNT(shape),
		.offset = model->tensors.count,
	};
	int rc = tfs_shape_bytes(tensor.dtype, shape, tensor.rank, &tensor.nbytes, ctx);

	if (rc) {
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(name));
		return rc;
	}
	tensor.source = tfs_vxz_tensor_new(file, attribute);
	rc = tensor.source ? tfs_model_add_tensor(model, &tensor, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	return rc;
}

static int add_tensors(struct tfs_model *model, struct tfs_vxz_file *file, struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = add_tensor(model, file, tfs_text_of("coord"), TFS_VXZ_COORD, ctx);

	for (size_t i = 0; !rc && i < file->layout.attributes.count; i++) {
		const struct tfs_text own = file->layout.attributes.items[i].name;

		tfs_buf_truncate(&name, 0);
		tfs_buf_puts(&name, "attr/");
		tfs_buf_add(&name, own.data, own.len);
		rc = tfs_buf_check(&name, ctx);
		if (!rc)
			rc = add_tensor(model, file, tfs_text_in(&name), i, ctx);
	}
	tfs_buf_free(&name);
	return rc;
}

static int check_end(struct tfs_model *model, const struct tfs_vxz_file *file, struct tfs_ctx *ctx)
{
	const uint64_t size = file->source->size, end = file->layout.end;

	return size < end ? tfs_fail_truncated(ctx, end - size)
			  : tfs_model_warn_of_trailing(model, end, ctx);
}

static int read_vxz(struct tfs_model *model, struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_vxz_file *file = tfs_vxz_file_new(model->runtime, source);
	struct tfs_buf text = {0};
	struct tfs_json header;
	int rc = file ? load_header(source, &text, ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_json_parse(tfs_text_in(&text), &header, ctx);
	if (!rc)
		rc = tfs_model_add_members(model, header, "chunks", ctx);
	if (!rc)
		rc = tfs_vxz_layout_parse(&file->layout, header, PREAMBLE_BYTES + text.len, ctx);
	if (!rc)
		rc = add_tensors(model, file, ctx);
	if (!rc)
		rc = check_end(model, file, ctx);
	tfs_buf_free(&text);
	tfs_vxz_file_put(file);
	return rc;
}

const struct tfs_format tfs_vxz = {
	.name = "vxz",
	.extensions = (const char *const[]){".vxz", NULL},
	.probe = probe_vxz,
	.read = read_vxz,
};
