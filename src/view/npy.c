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

static bool shows(const struct tfs_tensor *tensor)
{
	return is_native(tensor) || tfs_tensor_has_f32(tensor);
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

static struct tfs_source *open_npy(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	const struct tfs_view *data = is_native(tensor) ? &tfs_raw_view : &tfs_f32_view;
	struct tfs_source *parts[] = {open_header(tensor), data->open(model, tensor)};
	struct tfs_source *whole = parts[0] && parts[1] ? tfs_join_new(parts, 2) : NULL;

	tfs_source_put(parts[0]);
	tfs_source_put(parts[1]);
	return whole;
}

const struct tfs_view tfs_npy_view = {"npy", ".npy", true, shows, open_npy};
