/*
 * A TensorProto has its values in another file, or else in raw_data, or else in the repeated field
 * that goes with its type. Types under 8 bits are packed from the low bits up, and padded to a
 * byte.
 */
#include "config.h"

#include <inttypes.h>
#include <stdio.h>

#include "format/onnx/numbers.h"
#include "format/onnx/reader.h"

#define TYPE_STRING 8
#define LOCATION_EXTERNAL 1

enum {
	DIMS = TFS_TAG(1, VARINT),
	DATA_TYPE = TFS_TAG(2, VARINT),
	SEGMENT = TFS_TAG(3, BYTES),
	FLOAT_DATA = TFS_TAG(4, FIXED32),
	PACKED_FLOAT_DATA = TFS_TAG(4, BYTES),
	INT32_DATA = TFS_TAG(5, VARINT),
	INT64_DATA = TFS_TAG(7, VARINT),
	NAME = TFS_TAG(8, BYTES),
	RAW_DATA = TFS_TAG(9, BYTES),
	DOUBLE_DATA = TFS_TAG(10, FIXED64),
	PACKED_DOUBLE_DATA = TFS_TAG(10, BYTES),
	UINT64_DATA = TFS_TAG(11, VARINT),
	DATA_LOCATION = TFS_TAG(14, VARINT),
};

struct type {
	const char *name; /* one that tfs_dtype_named() lacks is served raw */
	uint8_t bits;
	uint8_t field; /* with one value in each byte or wider element; 0 if it is not read */
};

static const struct type types[] = {
	[1] = {"F32", 32, FLOAT_DATA},
	[2] = {"U8", 8, INT32_DATA},
	[3] = {"I8", 8, INT32_DATA},
	[4] = {"U16", 16, INT32_DATA},
	[5] = {"I16", 16, INT32_DATA},
	[6] = {"I32", 32, INT32_DATA},
	[7] = {"I64", 64, INT64_DATA},
	[9] = {"BOOL", 8, INT32_DATA},
	[10] = {"F16", 16, INT32_DATA},
	[11] = {"F64", 64, DOUBLE_DATA},
	[12] = {"U32", 32, UINT64_DATA},
	[13] = {"U64", 64, UINT64_DATA},
	[14] = {"C64", 64, FLOAT_DATA},
	[15] = {"C128", 128, DOUBLE_DATA},
	[16] = {"BF16", 16, INT32_DATA},
	[17] = {"F8_E4M3", 8, INT32_DATA},
	[18] = {"F8_E4M3FNUZ", 8, INT32_DATA},
	[19] = {"F8_E5M2", 8, INT32_DATA},
	[20] = {"F8_E5M2FNUZ", 8, INT32_DATA},
	[21] = {"U4", 4, INT32_DATA},
	[22] = {"I4", 4, INT32_DATA},
	[23] = {"F4", 4, INT32_DATA},
	[24] = {"F8_E8M0", 8, INT32_DATA},
	[25] = {"U2", 2, INT32_DATA},
	[26] = {"I2", 2, INT32_DATA},
	[27] = {"F6_E2M3", 6, 0},
	[28] = {"F6_E3M2", 6, 0},
};

struct proto {
	struct tfs_span message, name, raw;
	struct tfs_field floats; /* the last field of float_data or double_data */
	size_t float_fields;
	uint64_t data_type, data_location;
	bool has_name, has_raw, has_segment;
	struct type type; /* all zeros if it is unknown */
	uint64_t shape[TFS_MAX_RANK];
	struct tfs_tensor tensor;
};

static int read_fields(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	struct tfs_span message = proto->message;
	struct tfs_field field;
	int rc = 0;

	while (!rc && message.at < tfs_min(message.end, reader->size)) {
		rc = tfs_protobuf_field(&reader->input, &message, &field, ctx);
		switch (field.tag) {
		case DATA_TYPE:
			proto->data_type = field.number;
			break;
		case SEGMENT:
			proto->has_segment = true;
			break;
		case NAME:
			proto->name = field.bytes;
			proto->has_name = true;
			break;
		case RAW_DATA:
			proto->raw = field.bytes;
			proto->has_raw = true;
			break;
		case DATA_LOCATION:
			proto->data_location = field.number;
			break;
		case FLOAT_DATA:
		case PACKED_FLOAT_DATA:
		case DOUBLE_DATA:
		case PACKED_DOUBLE_DATA:
			proto->floats = field;
			proto->float_fields++;
			break;
		default:
			break;
		}
	}
	/* Where the file is cut off in the raw data, that is all that is missing. */
	if (!rc && message.at < message.end && message.at != proto->raw.end)
		return tfs_fail_with(ctx, &reader->cut);
	return rc;
}

static int read_shape(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	struct tfs_repeated dims = {.tag = DIMS, .message = proto->message};
	uint64_t extent;
	int rc;

	if (dims.message.end > reader->size && proto->raw.end >= reader->size)
		dims.message.end = proto->raw.end;
	while ((rc = tfs_protobuf_next(&reader->input, &dims, &extent, ctx)) == 1) {
		if (proto->tensor.rank == TFS_MAX_RANK)
			return tfs_fail_rank(ctx);
		if (extent > INT64_MAX)
			return tfs_corrupt(ctx, "its shape has a negative extent");
		proto->shape[proto->tensor.rank++] = extent;
	}
	proto->tensor.shape = proto->shape;
	return rc;
}

/* The size of a tensor of an unknown type is TFS_UNKNOWN until its data is found. */
static int read_type(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	struct tfs_tensor *tensor = &proto->tensor;
	char number[sizeof("18446744073709551615")];
	uint64_t elements, bits;
	const char *name;

	if (!proto->data_type)
		return tfs_corrupt(ctx, "it has no type");
	if (proto->data_type == TYPE_STRING)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "it holds strings");
	if (proto->has_segment)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "it is a segment of a tensor");
	if (proto->data_type < TFS_COUNT(types))
		proto->type = types[proto->data_type];
	if (!tfs_shape_elements(tensor->shape, tensor->rank, &elements) ||
	    !tfs_mul(elements, proto->type.bits, &bits))
		return tfs_corrupt(ctx, "its size overflows");
	tensor->nbytes = proto->type.name ? tfs_div_up(bits, 8) : TFS_UNKNOWN;
	snprintf(number, sizeof(number), "%" PRIu64, proto->data_type);
	name = proto->type.name ? proto->type.name : number;
	tensor->dtype = tfs_dtype_named(tfs_text_of(name));
	return tensor->dtype ? 0
			     : tfs_model_serve_raw(reader->model, tensor, tfs_text_of(name), ctx);
}

static int check_size(struct tfs_tensor *tensor, uint64_t stored_bytes, struct tfs_ctx *ctx)
{
	if (tensor->nbytes == TFS_UNKNOWN)
		tensor->nbytes = stored_bytes;
	if (tensor->nbytes == TFS_UNKNOWN)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its type has an unknown size");
	if (stored_bytes == TFS_UNKNOWN || stored_bytes == tensor->nbytes)
		return 0;
	return tfs_corrupt(ctx, "its shape takes %" PRIu64 " bytes but it has %" PRIu64,
			   tensor->nbytes, stored_bytes);
}

static int add_range(struct tfs_onnx_reader *reader, struct tfs_tensor *tensor,
		     struct tfs_span range, struct tfs_ctx *ctx)
{
	int rc = check_size(tensor, range.end - range.at, ctx);

	tensor->offset = range.at;
	if (rc)
		return rc;
	return range.end > reader->size
		       ? tfs_model_add_lost(reader->model, *tensor, &reader->cut, ctx)
		       : tfs_model_add_tensor(reader->model, tensor, ctx);
}

static int add_external(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	struct tfs_tensor *tensor = &proto->tensor;
	const struct tfs_model_file *file;
	struct tfs_onnx_external external;
	int rc = tfs_onnx_find_external(reader, proto->message, &external, ctx);

	if (!rc)
		rc = check_size(tensor, external.len, ctx);
	if (rc)
		return rc;
	tensor->file = external.location->file;
	tensor->offset = external.offset;
	file = &reader->model->files.items[tensor->file];
	if (external.location->failure) {
		tfs_source_revalidate(external.location->failure, ctx);
	} else if (!tfs_tensor_is_present(reader->model, tensor)) {
		tfs_fail_ends_after(ctx, file->source->size);
		tfs_error_set_file(ctx, file->name);
	} else {
		return tfs_model_add_tensor(reader->model, tensor, ctx);
	}
	return tfs_model_add_lost(reader->model, *tensor, &ctx->error, ctx);
}

/* Takes over the source. */
static int add_decoded(struct tfs_onnx_reader *reader, struct tfs_tensor *tensor,
		       struct tfs_source *source, struct tfs_ctx *ctx)
{
	int rc = check_size(tensor, source->size, ctx);

	tensor->source = source;
	if (!rc)
		rc = tfs_model_add_tensor(reader->model, tensor, ctx);
	tfs_source_put(source);
	return rc;
}

static int add_typed(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	struct tfs_repeated field = {.tag = proto->type.field, .message = proto->message};
	struct tfs_source *source;
	int rc;

	if (!field.tag)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its type is read only from raw data");
	if (proto->float_fields == 1 &&
	    ((field.tag == FLOAT_DATA && proto->floats.tag == PACKED_FLOAT_DATA) ||
	     (field.tag == DOUBLE_DATA && proto->floats.tag == PACKED_DOUBLE_DATA)))
		return add_range(reader, &proto->tensor, proto->floats.bytes, ctx);
	rc = tfs_numbers_open(reader->model->runtime, &reader->input, field,
			      tfs_dtype_word_bytes(proto->tensor.dtype), &source, ctx);
	proto->tensor.offset = proto->message.at;
	return rc ? rc : add_decoded(reader, &proto->tensor, source, ctx);
}

/* Sibling branches may use one name, so later ones get "#2", "#3" and so on. */
static int read_name(struct tfs_onnx_reader *reader, struct tfs_span name,
		     struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_model *model = reader->model;
	int rc = tfs_onnx_string(reader, name, &reader->name, ctx);
	const struct tfs_tensor *first =
		rc ? NULL : tfs_model_find(model, tfs_text_in(&reader->name));
	size_t len = reader->name.len;

	while (first && reader->repeats.count < model->tensors.count)
		if (!TFS_PUSH(&reader->repeats))
			return tfs_no_memory(ctx);
	while (!rc && first && tfs_model_find(model, tfs_text_in(&reader->name))) {
		tfs_buf_truncate(&reader->name, len);
		tfs_buf_printf(&reader->name, "#%" PRIu32,
			       ++reader->repeats.items[first - model->tensors.items] + 1);
		rc = tfs_buf_check(&reader->name, ctx);
	}
	tensor->name = tfs_text_in(&reader->name);
	return rc;
}

/* What is wrong inside one tensor costs only that one. */
static int settle(struct tfs_onnx_reader *reader, int rc, struct tfs_ctx *ctx)
{
	struct tfs_text name = tfs_text_in(&reader->name);

	if (rc == -TFS_EUNSUPPORTED)
		return tfs_model_skip(reader->model, ctx, "tensor %.*s is left out: %s",
				      TFS_QUOTE(name), ctx->error.cause);
	if (rc == -TFS_ECORRUPT || rc == -TFS_ELIMIT)
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(name));
	if (rc != -TFS_ECORRUPT)
		return rc;
	reader->model->skipped_count++;
	tfs_model_fault(reader->model, &ctx->error);
	return 0;
}

static int add_proto(struct tfs_onnx_reader *reader, struct proto *proto, struct tfs_ctx *ctx)
{
	int rc = read_shape(reader, proto, ctx);

	if (!rc)
		rc = read_type(reader, proto, ctx);
	if (rc)
		return rc;
	if (proto->data_location == LOCATION_EXTERNAL)
		return add_external(reader, proto, ctx);
	return proto->has_raw ? add_range(reader, &proto->tensor, proto->raw, ctx)
			      : add_typed(reader, proto, ctx);
}

int tfs_onnx_read_tensor(struct tfs_onnx_reader *reader, struct tfs_span message,
			 const struct tfs_span *name, struct tfs_ctx *ctx)
{
	struct proto proto = {.message = message};
	int rc = read_fields(reader, &proto, ctx);

	if (!rc && !name && !proto.has_name && message.end > reader->size)
		return tfs_fail_with(ctx, &reader->cut);
	if (!rc)
		rc = read_name(reader, name ? *name : proto.name, &proto.tensor, ctx);
	return rc ? rc : settle(reader, add_proto(reader, &proto, ctx), ctx);
}

/* Protobuf may leave out a field that is zero. */
static int open_last_value(struct tfs_onnx_reader *reader, struct tfs_repeated field, size_t width,
			   struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_buf bytes = {0};
	uint64_t last = 0, value;
	int rc;

	while ((rc = tfs_protobuf_next(&reader->input, &field, &value, ctx)) == 1)
		last = value;
	if (rc)
		return rc;
	tfs_buf_le(&bytes, last, width);
	*source = tfs_parsed_values_new(&bytes, reader->input.source);
	return *source ? 0 : tfs_no_memory(ctx);
}

int tfs_onnx_read_numbers(struct tfs_onnx_reader *reader, struct tfs_repeated field,
			  enum tfs_dtype_id dtype, uint8_t rank, struct tfs_span name,
			  struct tfs_ctx *ctx)
{
	uint64_t count;
	struct tfs_tensor tensor = {.dtype = &tfs_dtypes[dtype],
				    .shape = &count,
				    .nbytes = TFS_UNKNOWN,
				    .offset = field.message.at,
				    .rank = rank};
	size_t width = tensor.dtype->block_bytes;
	struct tfs_source *source;
	int rc = read_name(reader, name, &tensor, ctx);

	if (rc)
		return rc;
	rc = rank ? tfs_numbers_open(reader->model->runtime, &reader->input, field, width, &source,
				     ctx)
		  : open_last_value(reader, field, width, &source, ctx);
	if (!rc) {
		count = source->size / width;
		rc = add_decoded(reader, &tensor, source, ctx);
	}
	return settle(reader, rc, ctx);
}
