/*
 * AlphaFold 3 parameters: records back to back, each a header (see record.h) and then its elements
 * in row-major order. There is no magic number, count, index or end marker, so listing a model
 * takes a walk over the whole stream. The walk yields a table, which is the headers alone, back to
 * back. A compressed stream keeps the table with its seek index, and need not be walked again.
 */
#include "config.h"

#include "format/af3/record.h"
#include "format/format.h"
#include "model/storage.h"
#include "source/input.h"
#include "stream/stream.h"

static bool is_plain_text(struct tfs_text text)
{
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] <= ' ' || text.data[i] > '~')
			return false;
	return text.len > 0;
}

/* With no size to check against the shape, the rest of the header has to be convincing. */
static bool is_plausible(const struct tfs_af3_record *record)
{
	uint64_t elements;

	return is_plain_text(record->scope) && is_plain_text(record->name) &&
	       is_plain_text(record->dtype_name) &&
	       tfs_shape_elements(record->shape, record->rank, &elements) && elements &&
	       record->data_bytes && record->data_bytes % elements == 0;
}

static int probe_af3(const struct tfs_probe *probe, struct tfs_ctx *ctx)
{
	struct tfs_cursor head = {.at = probe->head, .left = probe->head_len};
	struct tfs_af3_record record;
	struct tfs_ctx unheard = {0};

	(void)ctx;
	if (tfs_af3_take_record(&head, &record, &unheard))
		return TFS_BID_NONE;
	return record.dtype || is_plausible(&record) ? TFS_BID_LIKELY : TFS_BID_NONE;
}

static int blame_record(int rc, size_t number, struct tfs_ctx *ctx)
{
	if (rc)
		tfs_error_prefix(ctx, "record %zu", number);
	return rc;
}

/* Appends the next header to the table, whole or not at all, and skips the data. */
static int copy_header(struct tfs_input *input, size_t number, struct tfs_buf *table,
		       struct tfs_ctx *ctx)
{
	struct tfs_af3_lengths lengths;
	const uint8_t *bytes;
	uint64_t len;
	int rc = tfs_input_take(input, TFS_AF3_FIXED_BYTES, &bytes, ctx);

	if (!rc)
		rc = blame_record(tfs_af3_read_lengths(bytes, &lengths, ctx), number, ctx);
	if (rc)
		return rc;
	len = TFS_AF3_FIXED_BYTES + lengths.rest;
	if (len > TFS_MAX_HEADER_BYTES - table->len)
		return tfs_fail(ctx, TFS_ELIMIT,
				"record %zu takes the headers over the limit of %s", number,
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	input->offset -= TFS_AF3_FIXED_BYTES;
	rc = tfs_input_take(input, len, &bytes, ctx);
	if (rc)
		return rc;
	tfs_buf_add(table, bytes, (size_t)len);
	input->offset += lengths.data;
	return tfs_buf_check(table, ctx);
}

/* Returns 1 if anything lies at `offset`, and 0 if the stream ends exactly there. */
static int goes_on(struct tfs_source *file, uint64_t offset, struct tfs_ctx *ctx)
{
	uint64_t have;
	uint8_t last;
	int rc = tfs_source_reach(file, offset + 1, &have, ctx);

	if (rc)
		return rc;
	if (have > offset)
		return 1;
	if (have < offset)
		return tfs_fail_truncated(ctx, offset - have);
	if (!offset)
		return tfs_corrupt(ctx, "it holds no records");
	/* A stream may only have claimed its size. Reading to the end also verifies it. */
	return tfs_source_read(file, &last, 1, offset - 1, ctx);
}

/* On failure the table holds the records before the fault, or none if they have no end. */
static int walk(struct tfs_source *file, struct tfs_buf *table, struct tfs_ctx *ctx)
{
	struct tfs_input input = {.source = file};
	int more = 0, rc = 0;

	for (size_t number = 1; !rc && (more = goes_on(file, input.offset, ctx)) > 0; number++) {
		if (number > TFS_MAX_TENSORS)
			rc = more = tfs_fail_too_many(ctx, "records", TFS_MAX_TENSORS);
		else
			rc = copy_header(&input, number, table, ctx);
	}
	if (more == -TFS_ELIMIT)
		tfs_buf_truncate(table, 0);
	tfs_input_free(&input);
	return rc ? rc : more;
}

/* `name` is scratch space. */
static int add_record(struct tfs_model *model, const struct tfs_af3_record *record, uint64_t offset,
		      struct tfs_buf *name, struct tfs_ctx *ctx)
{
	struct tfs_tensor tensor = {
		.dtype = record->dtype,
		.shape = record->shape,
		.rank = record->rank,
		.nbytes = record->data_bytes,
		.offset = offset + record->header_bytes,
	};
	int rc;

	tfs_buf_truncate(name, 0);
	tfs_buf_add(name, record->scope.data, record->scope.len);
	tfs_buf_putc(name, '/');
	tfs_buf_add(name, record->name.data, record->name.len);
	if (name->failed)
		return tfs_no_memory(ctx);
	tensor.name = tfs_text_in(name);
	if (record->dtype && record->big_endian)
		return tfs_model_add_big_endian(model, tensor, ctx);
	rc = record->dtype ? 0 : tfs_model_serve_raw(model, &tensor, record->dtype_name, ctx);
	return rc ? rc : tfs_model_add_tensor(model, &tensor, ctx);
}

/* Parses a table, and gives the size of its stream. With no model, that is all. */
static int parse_table(const struct tfs_buf *table, struct tfs_model *model, uint64_t *size,
		       struct tfs_ctx *ctx)
{
	struct tfs_cursor cursor = {.at = (const uint8_t *)table->data, .left = table->len};
	struct tfs_af3_record record;
	struct tfs_buf name = {0};
	int rc = 0;

	*size = 0;
	for (size_t number = 1; !rc && cursor.left; number++) {
		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = blame_record(tfs_af3_take_record(&cursor, &record, ctx), number, ctx);
		if (!rc && model)
			rc = add_record(model, &record, *size, &name, ctx);
		if (!rc)
			*size += record.header_bytes + record.data_bytes;
	}
	tfs_buf_free(&name);
	return rc;
}

/* Leaves the table empty unless the stream has a note that accounts for all of its bytes. */
static int load_note(struct tfs_source *file, struct tfs_buf *table, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc = tfs_stream_get_note(file, table, ctx);

	if (rc)
		return rc;
	rc = parse_table(table, NULL, &size, ctx);
	if (rc || size != file->size)
		tfs_buf_truncate(table, 0);
	return tfs_is_damage(rc) ? 0 : rc;
}

/* The caller reports a tensor that lies past the end of the file, and once is enough. */
static bool ends_in_cut_tensor(const struct tfs_model *model)
{
	size_t count = model->tensors.count;

	return count && !tfs_tensor_is_present(model, &model->tensors.items[count - 1]);
}

static int read_by_walking(struct tfs_model *model, struct tfs_source *file, struct tfs_buf *table,
			   struct tfs_ctx *ctx)
{
	int rc, walked = walk(file, table, ctx);
	struct tfs_error stop = ctx->error;
	uint64_t size;

	if (walked && !tfs_is_damage(walked))
		return walked;
	/* A bad record comes first in the stream, and may be what led the walk astray. */
	rc = parse_table(table, model, &size, ctx);
	if (rc || (walked == -TFS_ETRUNCATED && ends_in_cut_tensor(model)))
		return rc;
	if (walked)
		return tfs_fail_with(ctx, &stop);
	tfs_stream_set_note(file, tfs_text_in(table));
	return 0;
}

static int read_af3(struct tfs_model *model, struct tfs_source *file, struct tfs_ctx *ctx)
{
	struct tfs_buf table = {0};
	uint64_t size;
	int rc = load_note(file, &table, ctx);

	if (!rc)
		rc = table.len ? parse_table(&table, model, &size, ctx)
			       : read_by_walking(model, file, &table, ctx);
	tfs_buf_free(&table);
	return rc;
}

const struct tfs_format tfs_af3 = {
	.name = "af3",
	.probe = probe_af3,
	.read = read_af3,
	.numbered_parts = true,
};
