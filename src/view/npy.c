/* npy/NAME.npy: a version 1.0 header, then the raw or the float32 bytes. */
#include "config.h"

#include "base/bytes.h"
#include "base/limits.h"
#include "view/excerpt.h"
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
	tfs_buf_puts(&header, tensor->dtype->numpy);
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

struct tfs_source *tfs_npy_new(const struct tfs_tensor *tensor, struct tfs_source *data)
{
	struct tfs_source *parts[2] = {open_header(tensor), data};
	struct tfs_source *npy = parts[0] ? tfs_join_new(parts, 2) : NULL;

	tfs_source_put(parts[0]);
	return npy;
}

static int open_npy(struct tfs_model *model, size_t item, struct tfs_source **source,
		    struct tfs_ctx *ctx)
{
	const struct tfs_tensor *stored = &model->tensors.items[item];
	struct tfs_tensor shown = *stored;
	struct tfs_source *data;

	if (!is_native(stored))
		shown.dtype = &tfs_dtypes[TFS_F32];
	data = tfs_tensor_open_as(model, stored, shown.dtype);
	*source = data ? tfs_npy_new(&shown, data) : NULL;
	tfs_source_put(data);
	return *source ? 0 : tfs_no_memory(ctx);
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
