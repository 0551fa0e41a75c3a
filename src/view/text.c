#include "config.h"

#include "view/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/bytes.h"
#include "disk/output.h"
#include "tensor/convert.h"

#define BATCH_ELEMENTS 4096
#define WIDEST_ELEMENT_BYTES 16
#define BATCHES_IN_FLIGHT 32

static void apply_hex(const struct tfs_transform *transform, const void *in, void *out,
		      size_t count)
{
	static const char digits[] = "0123456789abcdef";
	const uint8_t *element = in;
	char *line = out;

	for (; count--; element += transform->in_bytes, *line++ = '\n') {
		for (size_t i = transform->in_bytes; i--;) {
			*line++ = digits[element[i] >> 4];
			*line++ = digits[element[i] & 15];
		}
	}
}

struct tfs_source *tfs_hex_new(struct tfs_source *elements, size_t element_bytes)
{
	return tfs_transformed_new(elements,
				   (struct tfs_transform){.in_bytes = element_bytes,
							  .out_bytes = 2 * element_bytes + 1,
							  .apply = apply_hex});
}

/* Printing digits is slow, so batches are made on all cores. */
struct csv {
	struct tfs_source *source;
	const struct tfs_dtype *dtype; /* one of NumPy's, and not F16 */
	uint64_t elements, columns;
	int fd;
	struct tfs_buf batches[BATCHES_IN_FLIGHT];
};

static void add_real(struct tfs_buf *out, const uint8_t *bytes, size_t width, bool with_sign)
{
	double value = width == sizeof(float) ? tfs_float_of_bits(tfs_le32(bytes))
					      : tfs_double_of_bits(tfs_le64(bytes));

	tfs_buf_printf(out, with_sign ? "%+.*g" : "%.*g", DBL_DECIMAL_DIG,
		       isnan(value) ? NAN : value);
}

static void add_element(struct tfs_buf *out, const struct tfs_dtype *dtype, const uint8_t *bytes)
{
	size_t width = tfs_dtype_word_bytes(dtype);
	uint64_t bits = tfs_load_uint(bytes, width, false), sign = UINT64_C(1)
								   << (8 * width - 1) % 64;

	switch (dtype->numpy[1]) {
	case 'b':
		tfs_buf_decimal(out, bits != 0);
		break;
	case 'u':
		tfs_buf_decimal(out, bits);
		break;
	case 'i':
		tfs_buf_printf(out, "%" PRId64, (int64_t)((bits ^ sign) - sign));
		break;
	case 'c':
		add_real(out, bytes, width, false);
		add_real(out, bytes + width, width, true);
		tfs_buf_putc(out, 'j');
		break;
	default:
		add_real(out, bytes, width, false);
	}
}

static int make_batch(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct csv *csv = arg;
	struct tfs_buf *out = &csv->batches[index % BATCHES_IN_FLIGHT];
	const struct tfs_dtype *dtype = csv->dtype;
	uint64_t first = (uint64_t)index * BATCH_ELEMENTS;
	size_t count = tfs_min(csv->elements - first, BATCH_ELEMENTS), width = dtype->block_bytes;
	uint8_t bytes[BATCH_ELEMENTS * WIDEST_ELEMENT_BYTES];
	int rc = tfs_source_read(csv->source, bytes, count * width, first * width, ctx);

	tfs_buf_truncate(out, 0);
	for (size_t i = 0; !rc && i < count; i++) {
		add_element(out, dtype, bytes + i * width);
		tfs_buf_putc(out, (first + i + 1) % csv->columns ? ',' : '\n');
	}
	return rc ? rc : tfs_buf_check(out, ctx);
}

static int write_batch(void *arg, size_t index, struct tfs_ctx *ctx)
{
	const struct csv *csv = arg;
	const struct tfs_buf *batch = &csv->batches[index % BATCHES_IN_FLIGHT];

	return tfs_write_all(csv->fd, batch->data, batch->len, ctx);
}

int tfs_write_csv(int fd, const struct tfs_tensor *tensor, struct tfs_runtime *runtime,
		  struct tfs_ctx *ctx)
{
	struct csv csv = {.elements = tfs_tensor_elements(tensor),
			  .columns = tensor->rank ? tensor->shape[tensor->rank - 1] : 1,
			  .fd = fd};
	int rc;

	csv.dtype = tensor->dtype->numpy && tensor->dtype->id != TFS_F16 ? tensor->dtype
									 : &tfs_dtypes[TFS_F32];
	csv.source = tfs_cast_new(tensor->source, tensor->dtype, csv.dtype, tensor->name);
	if (!csv.source)
		return tfs_no_memory(ctx);
	rc = tfs_pool_in_order(runtime->pool, tfs_div_up(csv.elements, BATCH_ELEMENTS),
			       BATCHES_IN_FLIGHT, make_batch, write_batch, &csv, ctx);
	tfs_source_put(csv.source);
	for (size_t i = 0; i < BATCHES_IN_FLIGHT; i++)
		tfs_buf_free(&csv.batches[i]);
	return rc;
}
