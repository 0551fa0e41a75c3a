/* npy/NAME.npy: a version 1.0 header, then the raw or the float32 bytes. */
#include "config.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "view/view.h"

#define MAGIC "\x93NUMPY\x01\x00"
#define MAGIC_BYTES (sizeof(MAGIC) - 1)
#define LENGTH_BYTES 2
#define ALIGNMENT 64

static bool is_native(const struct tfs_tensor *tensor)
{
	return tensor->dtype->numpy && !tensor->layout_in_doubt &&
	       tensor->nbytes <= TFS_MAX_FILE_BYTES / 2;
}

static bool shows(const struct tfs_model *model, size_t item)
{
	return is_native(&model->tensors.items[item]) ||
	       tfs_tensor_has_f32(&model->tensors.items[item]);
}

static struct tfs_source *open_header(const struct tfs_tensor *tensor)
{
	struct tfs_buf header = {0};

	tfs_buf_add(&header, MAGIC, MAGIC_BYTES);
	tfs_buf_le(&header, 0, LENGTH_BYTES);
	tfs_buf_puts(&header, "{'descr': '");
	tfs_buf_puts(&header, is_native(tensor) ? tensor->dtype->numpy : tfs_dtypes[TFS_F32].numpy);
	tfs_buf_puts(&header, "', 'fortran_order': False, 'shape': (");
	for (size_t i = 0; i < tensor->rank; i++) {
		tfs_buf_puts(&header, i ? ", " : "");
		tfs_buf_decimal(&header, tensor->shape[i]);
	}
	tfs_buf_puts(&header, tensor->rank == 1 ? ",), }" : "), }");
	tfs_buf_repeat(&header, ' ', ALIGNMENT - 1 - header.len % ALIGNMENT);
	tfs_buf_putc(&header, '\n');
	if (!header.failed)
		tfs_store_le(header.data + MAGIC_BYTES, header.len - MAGIC_BYTES - LENGTH_BYTES,
			     LENGTH_BYTES);
	return tfs_memory_new(&header);
}

static int open_npy(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *tensor = &model->tensors.items[item];
	const struct tfs_view *data = is_native(tensor) ? &tfs_raw_view : &tfs_f32_view;
	struct tfs_source *parts[2] = {open_header(tensor)};
	int rc = parts[0] ? data->open(model, item, &parts[1], ctx) : tfs_no_memory(ctx);

	if (!rc)
		rc = tfs_view_give(tfs_join_new(parts, 2), source, ctx);
	tfs_source_put(parts[0]);
	tfs_source_put(parts[1]);
	return rc;
}

const struct tfs_view tfs_npy_view = {
	.name = "npy",
	.items = TFS_ITEMS_TENSORS,
	.suffix = ".npy",
	.optional = true,
	.holds_values = true,
	.shows = shows,
	.open = open_npy,
};
