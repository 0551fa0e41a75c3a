/*
 * NumPy pickles these calls, from modules under numpy.core or, since version 2, numpy._core:
 *
 *   _reconstruct(class, (0,), b"b"), with the state (1, shape, dtype, is_fortran, data)
 *   _frombuffer(data, dtype, shape, "C" or "F"), or (data, dtype, shape, "K", axes), in protocol 5
 *   scalar(dtype, data)
 *
 * A dtype is numpy.dtype("f4", ...) with the state (version, byte order, ...). For a type from
 * another package, such as ml_dtypes.bfloat16, the class takes the place of "f4".
 */
#include "config.h"

#include "format/pickle/ndarray.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "format/pickle/latin1.h"
#include "format/pickle/print.h"

#define DTYPE_METADATA_AT 8 /* in a dtype's state; for dates, (dict, (unit, count, ...)) */
#define UCS4_BYTES 4

struct element_type {
	const struct tfs_dtype *dtype; /* NULL for a type that only `descr` describes */
	char descr[128];	       /* as an .npy header has it: "<U3", "<M8[ns]" */
	bool big_endian;
};

static bool calls(const struct tfs_py *value, const char *function)
{
	struct tfs_text name = tfs_py_callable(value);

	return (tfs_text_starts(name, "numpy.core.") || tfs_text_starts(name, "numpy._core.")) &&
	       tfs_text_ends(name, function);
}

/*
 * The value that holds some bytes, or NULL. Python 2 writes them as a string. Before protocol 3,
 * Python 3 writes _codecs.encode(string, "latin1"), or bytes() if there are none.
 */
static struct tfs_py *unwrap_bytes(struct tfs_py *value, bool *is_latin1)
{
	struct tfs_py *arguments = tfs_py_arguments(value);

	*is_latin1 = tfs_text_is(tfs_py_callable(value), "_codecs.encode") &&
		     tfs_text_is(tfs_py_text(tfs_py_item(arguments, 1), TFS_PY_STRING), "latin1");
	if (*is_latin1)
		value = tfs_py_item(arguments, 0);
	else if (tfs_text_ends(tfs_py_callable(value), ".bytes") && !tfs_py_item(arguments, 0))
		return value;
	return tfs_py_is(value, TFS_PY_STRING) || tfs_py_is(value, TFS_PY_BYTES) ? value : NULL;
}

static struct tfs_ndarray from_state(const struct tfs_py *state)
{
	/* The first releases wrote no version. */
	size_t first = tfs_py_is(tfs_py_item(state, 0), TFS_PY_INT);
	const struct tfs_py *fortran = tfs_py_item(state, first + 2);

	if (!tfs_py_is(state, TFS_PY_TUPLE) || state->count != first + 4 ||
	    (!tfs_py_is(fortran, TFS_PY_BOOL) && !tfs_py_is(fortran, TFS_PY_INT)))
		return (struct tfs_ndarray){.kind = TFS_NDARRAY_UNSUPPORTED};
	return (struct tfs_ndarray){
		TFS_NDARRAY_BYTES, .shape = state->items[first], .dtype = state->items[first + 1],
		.fortran_order = fortran->integer != 0, .data = state->items[first + 3]};
}

static struct tfs_ndarray from_buffer(const struct tfs_py *arguments)
{
	struct tfs_text order = tfs_py_text(tfs_py_item(arguments, 3), TFS_PY_STRING);
	const struct tfs_py *axes = tfs_text_is(order, "K") ? tfs_py_item(arguments, 4) : NULL;

	if (!tfs_text_is(order, "C") && !tfs_text_is(order, "F") && !tfs_py_is_sequence(axes))
		return (struct tfs_ndarray){.kind = TFS_NDARRAY_UNSUPPORTED};
	return (struct tfs_ndarray){TFS_NDARRAY_BYTES,
				    .data = tfs_py_item(arguments, 0),
				    .dtype = tfs_py_item(arguments, 1),
				    .shape = tfs_py_item(arguments, 2),
				    .fortran_order = tfs_text_is(order, "F"),
				    .axes = axes};
}

struct tfs_ndarray tfs_ndarray_of(const struct tfs_py *value)
{
	const struct tfs_py *arguments = tfs_py_arguments(value);
	struct tfs_ndarray array = {0};

	if (calls(value, ".multiarray._reconstruct"))
		array = from_state(value->items[TFS_PY_STATE]);
	else if (calls(value, ".numeric._frombuffer"))
		array = from_buffer(arguments);
	else if (calls(value, ".multiarray.scalar"))
		array = (struct tfs_ndarray){TFS_NDARRAY_SCALAR, .dtype = tfs_py_item(arguments, 0),
					     .data = tfs_py_item(arguments, 1)};
	else if (tfs_text_starts(tfs_py_callable(value), "numpy.ma.") &&
		 tfs_text_ends(tfs_py_callable(value), "reconstruct"))
		array.kind = TFS_NDARRAY_UNSUPPORTED;
	if (array.kind == TFS_NDARRAY_NONE || array.kind == TFS_NDARRAY_UNSUPPORTED)
		return array;
	if (array.kind == TFS_NDARRAY_BYTES && tfs_py_is(array.data, TFS_PY_LIST)) {
		array.kind = TFS_NDARRAY_OBJECTS;
		return array;
	}
	array.data = unwrap_bytes(array.data, &array.is_latin1);
	if (!array.data || !tfs_text_is(tfs_py_callable(array.dtype), "numpy.dtype"))
		array.kind = array.kind == TFS_NDARRAY_SCALAR ? TFS_NDARRAY_NONE
							      : TFS_NDARRAY_UNSUPPORTED;
	return array;
}

/* Appends "[ns]" or "[10s]" to the descr of a date or a duration. */
static void append_unit(const struct tfs_py *state, struct element_type *type)
{
	const struct tfs_py *details = tfs_py_item(tfs_py_item(state, DTYPE_METADATA_AT), 1);
	size_t len = strlen(type->descr), room = sizeof(type->descr) - len;
	bool is_latin1;
	const struct tfs_py *unit = unwrap_bytes(tfs_py_item(details, 0), &is_latin1);
	uint64_t count;

	if (!unit || unit->kind == TFS_PY_OBJECT || tfs_text_is(unit->text, "generic") ||
	    !tfs_py_u64(tfs_py_item(details, 1), &count))
		return;
	if (count == 1)
		snprintf(type->descr + len, room, "[%.*s]", TFS_QUOTE(unit->text));
	else
		snprintf(type->descr + len, room, "[%" PRIu64 "%.*s]", count,
			 TFS_QUOTE(unit->text));
}

static int read_type(const struct tfs_py *object, struct element_type *type, struct tfs_ctx *ctx)
{
	const struct tfs_py *state = object->items[TFS_PY_STATE];
	const struct tfs_py *first = tfs_py_item(tfs_py_arguments(object), 0);
	struct tfs_text order = tfs_py_text(tfs_py_item(state, 1), TFS_PY_STRING);
	struct tfs_text code = tfs_py_text(first, TFS_PY_STRING);
	struct tfs_text class = tfs_py_text(first, TFS_PY_GLOBAL);
	uint64_t bytes;

	*type = (struct element_type){.big_endian = tfs_text_is(order, ">")};
	if ((!type->big_endian && !tfs_text_is(order, "<") && !tfs_text_is(order, "|")) ||
	    (!code.len && !class.len))
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its dtype is saved in an unsupported way");
	if (class.len) {
		snprintf(type->descr, sizeof(type->descr), "%.*s", TFS_QUOTE(class));
		if (tfs_text_starts(class, "ml_dtypes."))
			type->dtype =
				tfs_dtype_spelled(tfs_text_of(type->descr + strlen("ml_dtypes.")));
		/* ml_dtypes gives a whole byte to each value of a narrower type. */
		if (type->dtype && type->dtype->block_elements > 1)
			type->dtype = NULL;
		return 0;
	}
	snprintf(type->descr, sizeof(type->descr), "%c%.*s", order.data[0], TFS_QUOTE(code));
	if (tfs_text_to_u64((struct tfs_text){code.data + 1, code.len - 1}, &bytes))
		type->dtype = tfs_dtype_of_kind(code.data[0], bytes);
	if (code.data[0] == 'M' || code.data[0] == 'm')
		append_unit(state, type);
	return 0;
}

/* What a string or bytes value holds, as it is stored. The source is NULL if there is no memory. */
static struct tfs_storage open_stored(const struct tfs_storage *file, const struct tfs_py *value)
{
	struct tfs_buf copy = {0};

	if (value->kind != TFS_PY_OBJECT) {
		const struct tfs_py_span *span = tfs_py_span(value);

		if (span->offset != TFS_UNKNOWN)
			return (struct tfs_storage){
				tfs_slice_new(file->source, span->offset, span->len),
				file->offset + span->offset, .verbatim = file->verbatim,
				.is_member = file->is_member};
		tfs_buf_add(&copy, value->text.data, value->text.len);
	}
	return (struct tfs_storage){.source = tfs_parsed_values_new(&copy, file->source),
				    .offset = file->offset};
}

/* The reader keeps the source. */
static int open_data(struct tfs_ndarray_reader *reader, const struct tfs_ndarray *array,
		     struct tfs_storage *data, struct tfs_ctx *ctx)
{
	struct tfs_storage *slot;
	struct tfs_source *stored;
	int rc = 0;

	if (array->data->kind != TFS_PY_OBJECT && array->data->mark) {
		*data = reader->opened.items[array->data->mark - 1];
		return 0;
	}
	slot = TFS_PUSH(&reader->opened);
	if (slot)
		*slot = open_stored(&reader->file, array->data);
	if (!slot || !slot->source)
		return tfs_no_memory(ctx);
	if (array->is_latin1) {
		stored = slot->source;
		slot->verbatim = false;
		rc = tfs_latin1_open(stored, &slot->source, ctx);
		tfs_source_put(stored);
	}
	if (array->data->kind != TFS_PY_OBJECT)
		array->data->mark = (unsigned)reader->opened.count;
	*data = *slot;
	return rc;
}

struct geometry {
	size_t rank;
	uint64_t elements, shape[TFS_MAX_RANK], strides[TFS_MAX_RANK];
};

static bool transpose(struct geometry *geometry, const struct tfs_py *tuple)
{
	const struct geometry stored = *geometry;
	uint64_t axes[TFS_MAX_RANK] = {0}, used = 0;

	if (!tfs_py_u64s(tuple, axes, stored.rank))
		return false;
	for (size_t i = 0; i < stored.rank; i++) {
		if (axes[i] >= stored.rank || (used >> axes[i] & 1))
			return false;
		used |= UINT64_C(1) << axes[i];
		geometry->shape[i] = stored.shape[axes[i]];
		geometry->strides[i] = stored.strides[axes[i]];
	}
	return true;
}

static int read_geometry(const struct tfs_ndarray *array, struct geometry *geometry,
			 struct tfs_ctx *ctx)
{
	*geometry = (struct geometry){.rank = tfs_py_length(array->shape)};
	if (geometry->rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	if (!tfs_py_u64s(array->shape, geometry->shape, geometry->rank) ||
	    !tfs_shape_elements(geometry->shape, geometry->rank, &geometry->elements))
		return tfs_corrupt(ctx, "its shape is malformed");
	tfs_dense_strides(geometry->shape, geometry->rank, array->fortran_order, geometry->strides);
	if (array->axes && !transpose(geometry, array->axes))
		return tfs_corrupt(ctx, "the order of its axes is malformed");
	return 0;
}

int tfs_ndarray_add(struct tfs_ndarray_reader *reader, const struct tfs_ndarray *array,
		    struct tfs_model *model, struct tfs_text name, struct tfs_ctx *ctx)
{
	struct geometry geometry;
	struct element_type type;
	struct tfs_storage data;
	struct tfs_layout layout = {.shape = geometry.shape, .strides = geometry.strides};
	struct tfs_tensor tensor = {name, .shape = geometry.shape};
	int rc = read_type(array->dtype, &type, ctx);

	if (!rc)
		rc = read_geometry(array, &geometry, ctx);
	if (!rc)
		rc = open_data(reader, array, &data, ctx);
	if (rc)
		return rc;
	if (!data.source) /* an earlier array found these bytes damaged */
		return tfs_corrupt(ctx, "its data is damaged");
	layout.rank = tensor.rank = (uint8_t)geometry.rank;
	layout.element_bytes = type.dtype ? type.dtype->block_bytes
					  : data.source->size / tfs_max(geometry.elements, 1);
	if (!tfs_mul(geometry.elements, layout.element_bytes, &tensor.nbytes) ||
	    tensor.nbytes != data.source->size)
		return tfs_corrupt(ctx, "its data does not have the size of its shape");
	tensor.dtype = type.dtype;
	if (!type.dtype)
		rc = tfs_model_serve_raw(model, &tensor, tfs_text_of(type.descr), ctx);
	else if (type.big_endian)
		data.word_bytes = tfs_dtype_word_bytes(type.dtype);
	return rc ? rc : tfs_model_add_strided(model, tensor, &data, &layout, ctx);
}

static int print_ucs4(struct tfs_source *data, bool big_endian, struct tfs_json_writer *out,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf stored = {0}, utf8 = {0};
	int rc = tfs_source_load_all(data, &stored, ctx);

	for (size_t at = 0; !rc && at + UCS4_BYTES <= stored.len; at += UCS4_BYTES)
		tfs_py_print_character(tfs_load_uint(stored.data + at, UCS4_BYTES, big_endian),
				       &utf8);
	/* NumPy pads with NULs, and drops them on loading. */
	while (utf8.len && !utf8.data[utf8.len - 1])
		tfs_buf_truncate(&utf8, utf8.len - 1);
	if (!rc)
		rc = tfs_buf_check(&utf8, ctx);
	tfs_json_put_text(out, tfs_text_in(&utf8));
	tfs_buf_free(&stored);
	tfs_buf_free(&utf8);
	return rc;
}

int tfs_ndarray_print_scalar(struct tfs_ndarray_reader *reader, const struct tfs_ndarray *scalar,
			     struct tfs_buf *out, struct tfs_ctx *ctx)
{
	struct tfs_json_writer writer = {.out = out, .compact = true};
	struct element_type type;
	struct tfs_storage data;
	int rc;

	if (read_type(scalar->dtype, &type, ctx))
		return 0;
	rc = open_data(reader, scalar, &data, ctx);
	if (rc || !data.source)
		return rc;
	if (!type.dtype)
		return type.descr[1] == 'U' ? print_ucs4(data.source, type.big_endian, &writer, ctx)
					    : 0;
	if (!tfs_py_prints_elements(type.dtype) || data.source->size != type.dtype->block_bytes)
		return 0;
	return tfs_py_print_elements(data.source, type.dtype, type.big_endian, &writer, ctx);
}

void tfs_ndarray_reader_free(struct tfs_ndarray_reader *reader)
{
	for (size_t i = 0; i < reader->opened.count; i++)
		tfs_source_put(reader->opened.items[i].source);
	free(reader->opened.items);
}
