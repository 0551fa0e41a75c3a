/*
 * A storage is the persistent id ("storage", class, key, device, elements). The legacy format adds
 * None, or (key, offset, elements) for a part of it. A view's offset, shape and strides count
 * elements of its own type, which is the storage's unless it is given.
 */
#include "config.h"

#include "format/pytorch/storage.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/limits.h"

#define MAX_KEY_BYTES 256
#define MAX_TYPE_BYTES 32

/* The first arguments of a view. */
enum {
	STORAGE,
	OFFSET,
	SHAPE,
	STRIDES
};

/* Any other class is named after its type, as torch.BFloat16Storage is after bfloat16. */
static const struct {
	const char *class_name;
	const char *type;
} classes[] = {
	{"FloatStorage", "float32"},
	{"HalfStorage", "float16"},
	{"DoubleStorage", "float64"},
	{"LongStorage", "int64"},
	{"IntStorage", "int32"},
	{"ShortStorage", "int16"},
	{"CharStorage", "int8"},
	{"ByteStorage", "uint8"},
	{"ComplexHalfStorage", "complex32"},
	{"ComplexFloatStorage", "complex64"},
	{"ComplexDoubleStorage", "complex128"},
	{"storage.UntypedStorage", "uint8"},
	{"storage._UntypedStorage", "uint8"},
	{"UntypedStorage", "uint8"},
};

/* Those that tfs_dtype_spelled() lacks. */
static const struct tfs_torch_type other_types[] = {
	{"float4_e2m1fn_x2", &tfs_dtypes[TFS_F4], 1, 1},
	{"float8_e5m3fnu", NULL, 1, 1},
	{"complex32", NULL, 4, 2},
	{"bcomplex32", NULL, 4, 2},
	{"bits1x8", NULL, 1, 1},
	{"bits2x4", NULL, 1, 1},
	{"bits4x2", NULL, 1, 1},
	{"bits8", NULL, 1, 1},
	{"bits16", NULL, 2, 2},
	{"qint8", NULL, 1, 1},
	{"quint8", NULL, 1, 1},
	{"qint32", NULL, 4, 4},
	{"quint4x2", NULL, 1, 1},
	{"quint2x4", NULL, 1, 1},
};

static struct tfs_torch_type type_spelled(struct tfs_text name)
{
	const struct tfs_dtype *dtype = tfs_dtype_spelled(name);

	if (dtype)
		return (struct tfs_torch_type){dtype->name, dtype, (uint8_t)dtype->block_bytes,
					       (uint8_t)tfs_dtype_word_bytes(dtype)};
	for (size_t i = 0; i < TFS_COUNT(other_types); i++)
		if (tfs_text_is(name, other_types[i].name))
			return other_types[i];
	return (struct tfs_torch_type){0};
}

struct tfs_text tfs_torch_global_name(const struct tfs_py *global)
{
	struct tfs_text name = tfs_py_text(global, TFS_PY_GLOBAL);
	size_t skip = tfs_text_starts(name, "torch.") ? strlen("torch.") : name.len;

	return (struct tfs_text){name.data + skip, name.len - skip};
}

struct tfs_torch_type tfs_torch_dtype(const struct tfs_py *global)
{
	return type_spelled(tfs_torch_global_name(global));
}

static struct tfs_torch_type type_of_class(const struct tfs_py *global)
{
	struct tfs_text name = tfs_torch_global_name(global);
	char lower[MAX_TYPE_BYTES];

	for (size_t i = 0; i < TFS_COUNT(classes); i++)
		if (tfs_text_is(name, classes[i].class_name))
			return type_spelled(tfs_text_of(classes[i].type));
	if (!tfs_text_ends(name, "Storage") || name.len > sizeof(lower))
		return (struct tfs_torch_type){0};
	for (size_t i = 0; i < name.len; i++)
		lower[i] = (char)tolower((unsigned char)name.data[i]);
	return type_spelled((struct tfs_text){lower, name.len - strlen("Storage")});
}

bool tfs_torch_parse_reference(const struct tfs_py *value, struct tfs_torch_reference *reference)
{
	const struct tfs_py *id = tfs_py_is(value, TFS_PY_PERSISTENT) ? value->items[0] : NULL;
	const struct tfs_py *view = tfs_py_item(id, 5);

	if (!tfs_text_is(tfs_py_text(tfs_py_item(id, 0), TFS_PY_STRING), "storage"))
		return false;
	*reference = (struct tfs_torch_reference){
		.class_name = tfs_py_text(tfs_py_item(id, 1), TFS_PY_GLOBAL),
		.key = tfs_py_text(tfs_py_item(id, 2), TFS_PY_STRING),
	};
	reference->type = type_of_class(tfs_py_item(id, 1));
	return reference->key.len && reference->key.len <= MAX_KEY_BYTES &&
	       tfs_py_u64(tfs_py_item(id, 4), &reference->elements) &&
	       (!view || view->kind == TFS_PY_NONE ||
		tfs_py_u64(tfs_py_item(view, 1), &reference->view_offset));
}

struct tfs_torch_storage *tfs_torch_storages_find(const struct tfs_torch_storages *storages,
						  struct tfs_text key)
{
	return TFS_FIND(&storages->keys, &storages->all, first.key, key);
}

int tfs_torch_storages_collect(struct tfs_torch_storages *storages, const struct tfs_pickle *pickle,
			       struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < pickle->persistent.count; i++) {
		struct tfs_torch_reference reference;
		struct tfs_torch_storage *storage;

		if (!tfs_torch_parse_reference(pickle->persistent.items[i], &reference) ||
		    tfs_torch_storages_find(storages, reference.key))
			continue;
		storage = TFS_PUSH_KEYED(&storages->keys, &storages->all, reference.key);
		if (!storage)
			return tfs_no_memory(ctx);
		storage->first = reference;
	}
	return 0;
}

void tfs_torch_storages_free(struct tfs_torch_storages *storages)
{
	for (size_t i = 0; i < storages->all.count; i++)
		tfs_source_put(storages->all.items[i].place.source);
	free(storages->all.items);
	tfs_hash_free(&storages->keys);
}

int tfs_torch_storage_fail(struct tfs_model *model, struct tfs_torch_storage *storage,
			   struct tfs_ctx *ctx)
{
	storage->place = (struct tfs_storage){.source = tfs_failed_new(&ctx->error)};
	if (!storage->place.source)
		return tfs_no_memory(ctx);
	tfs_model_fault(model, &ctx->error);
	return 0;
}

static int read_layout(struct tfs_torch_view *view, const struct tfs_py *arguments,
		       const struct tfs_torch_reference *reference, struct tfs_ctx *ctx)
{
	const struct tfs_py *shape = tfs_py_item(arguments, SHAPE);
	size_t rank = tfs_py_length(shape);
	uint64_t offset, view_start;

	if (rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	if (!tfs_py_u64(tfs_py_item(arguments, OFFSET), &offset) ||
	    !tfs_py_u64s(shape, view->shape, rank) ||
	    !tfs_py_u64s(tfs_py_item(arguments, STRIDES), view->strides, rank))
		return tfs_corrupt(ctx, "its offset, shape or strides are malformed");
	if (!tfs_mul(reference->view_offset, reference->type.bytes, &view_start) ||
	    !tfs_mul(offset, view->type.bytes, &offset) || !tfs_add(view_start, offset, &offset))
		return tfs_corrupt(ctx, "its offset overflows");
	view->layout =
		(struct tfs_layout){offset, view->type.bytes, rank, view->shape, view->strides};
	return 0;
}

int tfs_torch_view_parse(struct tfs_torch_view *view, const struct tfs_py *arguments,
			 const struct tfs_py *dtype, const struct tfs_torch_storages *storages,
			 struct tfs_ctx *ctx)
{
	const struct tfs_py *storage = tfs_py_item(arguments, STORAGE);
	struct tfs_torch_reference reference;

	if (!tfs_torch_parse_reference(storage, &reference)) {
		if (tfs_py_is(storage, TFS_PY_OBJECT) || tfs_py_is(storage, TFS_PY_PERSISTENT))
			return tfs_fail(ctx, TFS_EUNSUPPORTED,
					"its storage is saved in an unsupported way");
		return tfs_corrupt(ctx, "it refers to no storage");
	}
	view->type = dtype ? tfs_torch_dtype(dtype) : reference.type;
	if (!view->type.bytes)
		return tfs_fail(ctx, TFS_EUNSUPPORTED, "its dtype has an unknown size");
	view->place = tfs_torch_storages_find(storages, reference.key)->place;
	view->place.word_bytes = storages->big_endian ? view->type.word_bytes : 1;
	return read_layout(view, arguments, &reference, ctx);
}

int tfs_torch_view_measure(const struct tfs_torch_view *view, uint64_t *nbytes, struct tfs_ctx *ctx)
{
	const struct tfs_layout *layout = &view->layout;
	uint64_t elements, end;

	if (!tfs_shape_elements(layout->shape, layout->rank, &elements) ||
	    !tfs_mul(elements, layout->element_bytes, nbytes) || *nbytes > TFS_MAX_FILE_BYTES / 2)
		return tfs_corrupt(ctx, "its size overflows");
	if (!tfs_layout_end(layout, &end) || end > view->place.source->size)
		return tfs_corrupt(ctx, "it reaches past the end of its storage");
	return 0;
}

int tfs_torch_view_add(const struct tfs_torch_view *view, struct tfs_model *model,
		       struct tfs_text name, const char *attributes, struct tfs_ctx *ctx)
{
	uint64_t shape[TFS_MAX_RANK] = {1};
	struct tfs_tensor tensor = {name, view->type.dtype, shape, .attributes = attributes,
				    .rank = (uint8_t)view->layout.rank};
	int rc = tfs_torch_view_measure(view, &tensor.nbytes, ctx);

	if (rc)
		return rc;
	memcpy(shape, view->shape, tensor.rank * sizeof(*shape));
	if (!tensor.dtype) {
		rc = tfs_model_serve_raw(model, &tensor, tfs_text_of(view->type.name), ctx);
	} else if (tensor.dtype->block_elements > 1) {
		/* Torch counts a byte of packed values as one element. */
		tensor.rank = (uint8_t)tfs_max(tensor.rank, 1);
		shape[tensor.rank - 1] *= tensor.dtype->block_elements;
	}
	return rc ? rc : tfs_model_add_strided(model, tensor, &view->place, &view->layout, ctx);
}
