/*
 * The parameters are (scheme, scale, zero point), or with one of each for every index along an
 * axis, (scheme, scales, zero points, axis). Those are tensors, or lists before PyTorch 1.6.
 */
#include "config.h"

#include "base/limits.h"
#include "format/pickle/print.h"
#include "format/pytorch/storage.h"

#define MAX_NUMBER_BYTES 32 /* as JSON */

enum {
	SCHEME,
	SCALE,
	ZERO_POINT,
	AXIS
};

static const struct integer_type {
	const char *name;
	enum tfs_dtype_id stored;
	unsigned per_element; /* values that are packed into one stored element */
} types[] = {
	{"qint8", TFS_I8, 1},	 {"quint8", TFS_U8, 1},	  {"qint32", TFS_I32, 1},
	{"quint4x2", TFS_U8, 2}, {"quint2x4", TFS_U8, 4},
};

static int unsupported(struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, TFS_EUNSUPPORTED, "it is quantised in an unsupported way");
}

/* Tensors may share their parameters, so a small file could ask for any amount of text. */
static int count_numbers(struct tfs_torch_storages *storages, uint64_t count, struct tfs_ctx *ctx)
{
	if (!tfs_fits(storages->printed_numbers, count, TFS_MAX_HEADER_BYTES / MAX_NUMBER_BYTES))
		return tfs_fail(ctx, TFS_EUNSUPPORTED,
				"the scales and zero points are over the limit of %d numbers",
				(int)(TFS_MAX_HEADER_BYTES / MAX_NUMBER_BYTES));
	storages->printed_numbers += count;
	return 0;
}

static int print_number(const struct tfs_py *value, struct tfs_json_writer *out,
			struct tfs_ctx *ctx)
{
	if (tfs_py_is(value, TFS_PY_FLOAT))
		tfs_json_put_double(out, value->real);
	else if (tfs_py_is(value, TFS_PY_INT))
		tfs_json_put_i64(out, value->integer);
	else
		return unsupported(ctx);
	return 0;
}

static int print_tensor(struct tfs_runtime *runtime, const struct tfs_py *value,
			struct tfs_torch_storages *storages, struct tfs_json_writer *out,
			struct tfs_ctx *ctx)
{
	struct tfs_torch_view view;
	struct tfs_source *source;
	bool listing = ctx->listing;
	uint64_t nbytes;
	int rc;

	if (!tfs_text_is(tfs_py_callable(value), "torch._utils._rebuild_tensor_v2"))
		return unsupported(ctx);
	rc = tfs_torch_view_parse(&view, tfs_py_arguments(value), NULL, storages, ctx);
	if (!rc)
		rc = tfs_torch_view_measure(&view, &nbytes, ctx);
	if (rc || !nbytes)
		return rc;
	if (!view.type.dtype || !tfs_py_prints_elements(view.type.dtype))
		return unsupported(ctx);
	rc = count_numbers(storages, nbytes / view.type.bytes, ctx);
	if (rc)
		return rc;
	source = tfs_strided_new(runtime, view.place.source, &view.layout);
	if (!source)
		return tfs_no_memory(ctx);
	ctx->listing = false; /* these decide values, so their checksum must pass */
	rc = tfs_py_print_elements(source, view.type.dtype, storages->big_endian, out, ctx);
	ctx->listing = listing;
	tfs_source_put(source);
	return rc;
}

static int print_parameter(struct tfs_runtime *runtime, const struct tfs_py *value,
			   struct tfs_torch_storages *storages, struct tfs_json_writer *out,
			   struct tfs_ctx *ctx)
{
	int rc;

	if (!tfs_py_is(value, TFS_PY_OBJECT) && !tfs_py_is_sequence(value))
		return print_number(value, out, ctx);
	tfs_json_begin_array(out);
	rc = value->kind == TFS_PY_OBJECT ? print_tensor(runtime, value, storages, out, ctx)
					  : count_numbers(storages, value->count, ctx);
	for (size_t i = 0; !rc && i < tfs_py_length(value); i++)
		rc = print_number(value->items[i], out, ctx);
	tfs_json_end_array(out);
	return rc;
}

static int print_parameters(struct tfs_runtime *runtime, const struct tfs_py *parameters,
			    struct tfs_torch_storages *storages, struct tfs_json_writer *out,
			    struct tfs_ctx *ctx)
{
	static const char *const keys[] = {
		[SCALE] = "scale", [ZERO_POINT] = "zero_point", [AXIS] = "axis"};
	struct tfs_text scheme = tfs_torch_global_name(tfs_py_item(parameters, SCHEME));
	size_t count = tfs_py_length(parameters);
	int rc = 0;

	if (!scheme.len || count <= ZERO_POINT || count > TFS_COUNT(keys))
		return unsupported(ctx);
	tfs_json_put_text(tfs_json_key(out, "qscheme"), scheme);
	for (size_t i = SCALE; !rc && i < count; i++)
		rc = print_parameter(runtime, parameters->items[i], storages,
				     tfs_json_key(out, keys[i]), ctx);
	return rc;
}

/* Packed values run on from row to row, so their bytes have one dimension. */
static int flatten(struct tfs_torch_view *view, unsigned per_element, struct tfs_ctx *ctx)
{
	uint64_t elements, dense[TFS_MAX_RANK];

	if (view->layout.offset || !tfs_shape_elements(view->shape, view->layout.rank, &elements))
		return unsupported(ctx);
	tfs_dense_strides(view->shape, view->layout.rank, false, dense);
	for (size_t i = 0; elements && i < view->layout.rank; i++)
		if (view->shape[i] > 1 && view->strides[i] != dense[i])
			return unsupported(ctx);
	view->layout.rank = 1;
	view->shape[0] = tfs_div_up(elements, per_element);
	view->strides[0] = 1;
	return 0;
}

int tfs_torch_add_quantised(struct tfs_model *model, struct tfs_text name,
			    struct tfs_torch_view *view, const struct tfs_py *parameters,
			    struct tfs_torch_storages *storages, struct tfs_ctx *ctx)
{
	const struct integer_type *type = types;
	struct tfs_buf attributes = {0};
	struct tfs_json_writer out = {.out = &attributes, .compact = true};
	int rc = 0;

	while (strcmp(type->name, view->type.name) != 0)
		if (++type == types + TFS_COUNT(types))
			return unsupported(ctx);
	view->type.dtype = &tfs_dtypes[type->stored];
	tfs_json_begin_object(&out);
	tfs_json_put_string(tfs_json_key(&out, "dtype"), type->name);
	if (type->per_element > 1) {
		tfs_json_put_u64_array(tfs_json_key(&out, "shape"), view->shape, view->layout.rank);
		rc = flatten(view, type->per_element, ctx);
	}
	if (!rc)
		rc = print_parameters(model->runtime, parameters, storages, &out, ctx);
	tfs_json_end_object(&out);
	if (!rc)
		rc = tfs_buf_check(&attributes, ctx);
	if (rc == -TFS_ECORRUPT || rc == -TFS_ETRUNCATED) {
		/* The integers may be intact. Any attributes mark them as quantised. */
		tfs_error_prefix(ctx, "the scales or zero points of tensor %.*s", TFS_QUOTE(name));
		tfs_model_fault(model, &ctx->error);
		rc = tfs_torch_view_add(view, model, name, "{}", ctx);
	} else if (!rc) {
		rc = tfs_torch_view_add(view, model, name, attributes.data, ctx);
	}
	tfs_buf_free(&attributes);
	return rc;
}
