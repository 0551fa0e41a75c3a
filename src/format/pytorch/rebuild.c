/*
 * A tensor is pickled as a call whose arguments start with (storage, offset, shape, strides), the
 * last three in elements of the tensor's type. That is the storage's, unless an argument gives it.
 */
#include "config.h"

#include "format/pytorch/rebuild.h"

#include "base/limits.h"

#define REBUILD "torch._utils._rebuild_"
#define MAX_FLAGS 16

enum {
	STORAGE,
	OFFSET,
	SHAPE,
	STRIDES
};

/* Positions among the arguments are 0 where there is none. */
struct tfs_rebuilder {
	const char *name;
	enum tfs_rebuild_kind kind;
	uint8_t dtype_at, flags_at, attributes_at;
	const char *what;
};

static const struct tfs_rebuilder rebuilders[] = {
	{REBUILD "tensor_v2", TFS_REBUILD_VIEW, .flags_at = 6},
	{REBUILD "tensor_v3", TFS_REBUILD_VIEW, .dtype_at = 6, .flags_at = 7},
	{REBUILD "tensor", .kind = TFS_REBUILD_VIEW},
	{REBUILD "parameter", .kind = TFS_REBUILD_WRAPPER},
	{REBUILD "parameter_with_state", TFS_REBUILD_WRAPPER, .attributes_at = 3},
	{REBUILD "device_tensor_from_cpu_tensor", .kind = TFS_REBUILD_WRAPPER},
	{"torch.nn.parameter.Parameter", .kind = TFS_REBUILD_WRAPPER},
	{REBUILD "sparse_tensor", TFS_REBUILD_OTHER, .what = "is sparse"},
	{REBUILD "sparse_csr_tensor", TFS_REBUILD_OTHER, .what = "is sparse"},
	{REBUILD "qtensor", TFS_REBUILD_OTHER, .what = "is quantised"},
	{REBUILD "nested_tensor", TFS_REBUILD_OTHER, .what = "is ragged"},
	{REBUILD "meta_tensor_no_storage", TFS_REBUILD_OTHER, .what = "has no data"},
	{REBUILD "wrapper_subclass", TFS_REBUILD_OTHER, .what = "has no data of its own"},
};

static const struct tfs_rebuilder unknown = {REBUILD, TFS_REBUILD_OTHER,
					     .what = "is saved in an unsupported way"};

static const struct tfs_rebuilder *rebuilder_of(const struct tfs_py *callable)
{
	struct tfs_text name = tfs_py_text(callable, TFS_PY_GLOBAL);

	for (size_t i = 0; i < TFS_COUNT(rebuilders); i++)
		if (tfs_text_is(name, rebuilders[i].name))
			return &rebuilders[i];
	return tfs_text_starts(name, REBUILD) ? &unknown : NULL;
}

/* A subclass, or a tensor with attributes: (callable, class, arguments, attributes). */
static bool is_typed_call(const struct tfs_py *callable)
{
	struct tfs_text name = tfs_py_text(callable, TFS_PY_GLOBAL);

	return tfs_text_starts(name, "torch._tensor._rebuild_from_type") ||
	       tfs_text_is(name, "torch.tensor._rebuild_from_type");
}

struct tfs_rebuild tfs_rebuild_of(const struct tfs_py *object)
{
	const struct tfs_py *callable = object->items[TFS_PY_CALLABLE];
	struct tfs_rebuild call = {.arguments = object->items[TFS_PY_ARGUMENTS]};

	if (is_typed_call(callable)) {
		callable = tfs_py_item(call.arguments, 0);
		call.attributes = tfs_py_item(call.arguments, 3);
		call.arguments = tfs_py_item(call.arguments, 2);
	}
	call.function = rebuilder_of(callable);
	if (!call.function)
		return (struct tfs_rebuild){0};
	call.kind = call.function->kind;
	if (call.function->attributes_at)
		call.attributes = tfs_py_item(call.arguments, call.function->attributes_at);
	return call;
}

static int leave_out(struct tfs_model *model, struct tfs_text name, const char *what,
		     struct tfs_ctx *ctx)
{
	return tfs_model_warn(model, ctx, "tensor %.*s %s and is left out", TFS_QUOTE(name), what);
}

/* Torch conjugates and negates lazily, and saves the bytes from before with a flag. */
static bool has_flags(const struct tfs_rebuild *call)
{
	const struct tfs_py *flags =
		call->function->flags_at ? tfs_py_item(call->arguments, call->function->flags_at)
					 : NULL;

	if (!tfs_py_is(flags, TFS_PY_DICT))
		return false;
	for (size_t i = 1; i < flags->count; i += 2)
		if (i > MAX_FLAGS || flags->items[i]->kind != TFS_PY_BOOL ||
		    flags->items[i]->integer)
			return true;
	return false;
}

static bool read_numbers(const struct tfs_py *tuple, uint64_t *numbers, size_t count)
{
	bool sound = tfs_py_is_sequence(tuple) && tuple->count == count;

	for (size_t i = 0; sound && i < count; i++)
		sound = tfs_py_u64(tuple->items[i], &numbers[i]);
	return sound;
}

struct view {
	struct tfs_torch_reference reference;
	struct tfs_torch_type type;
	struct tfs_layout layout;
	uint64_t shape[TFS_MAX_RANK], strides[TFS_MAX_RANK];
};

static int read_layout(const struct tfs_py *arguments, struct view *view, struct tfs_ctx *ctx)
{
	const struct tfs_py *shape = tfs_py_item(arguments, SHAPE);
	size_t rank = tfs_py_is_sequence(shape) ? shape->count : 0;
	uint64_t offset, view_start;

	if (rank > TFS_MAX_RANK)
		return tfs_fail_rank(ctx);
	if (!tfs_py_u64(tfs_py_item(arguments, OFFSET), &offset) ||
	    !read_numbers(shape, view->shape, rank) ||
	    !read_numbers(tfs_py_item(arguments, STRIDES), view->strides, rank))
		return tfs_corrupt(ctx, "its offset, shape or strides are malformed");
	if (!tfs_mul(view->reference.view_offset, view->reference.type.bytes, &view_start) ||
	    !tfs_mul(offset, view->type.bytes, &offset) || !tfs_add(view_start, offset, &offset))
		return tfs_corrupt(ctx, "its offset overflows");
	view->layout =
		(struct tfs_layout){offset, view->type.bytes, rank, view->shape, view->strides};
	return 0;
}

static int measure(const struct tfs_layout *layout, uint64_t storage_bytes, uint64_t *nbytes,
		   struct tfs_ctx *ctx)
{
	uint64_t elements, end;

	if (!tfs_shape_elements(layout->shape, layout->rank, &elements) ||
	    !tfs_mul(elements, layout->element_bytes, nbytes) || *nbytes > TFS_MAX_FILE_BYTES / 2)
		return tfs_corrupt(ctx, "its size overflows");
	if (!tfs_layout_end(layout, &end) || end > storage_bytes)
		return tfs_corrupt(ctx, "it reaches past the end of its storage");
	return 0;
}

static int add_view(struct tfs_model *model, struct tfs_text name, const struct view *view,
		    const struct tfs_storage *place, struct tfs_ctx *ctx)
{
	uint64_t shape[TFS_MAX_RANK] = {1};
	struct tfs_tensor tensor = {name, view->type.dtype, shape,
				    .rank = (uint8_t)view->layout.rank};
	int rc = measure(&view->layout, place->source->size, &tensor.nbytes, ctx);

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
	return rc ? rc : tfs_model_add_strided(model, tensor, place, &view->layout, ctx);
}

static int read_view(struct tfs_model *model, struct tfs_text name, const struct tfs_rebuild *call,
		     const struct tfs_torch_storages *storages, struct tfs_ctx *ctx)
{
	size_t dtype_at = call->function->dtype_at;
	struct tfs_storage place;
	struct view view;
	int rc;

	if (!tfs_torch_parse_reference(tfs_py_item(call->arguments, STORAGE), &view.reference))
		return tfs_corrupt(ctx, "it refers to no storage");
	view.type = dtype_at ? tfs_torch_dtype(tfs_py_item(call->arguments, dtype_at))
			     : view.reference.type;
	if (!view.type.bytes)
		return leave_out(model, name, "has a dtype of unknown size", ctx);
	if (has_flags(call))
		return leave_out(model, name, "is conjugated or negated", ctx);
	place = tfs_torch_storages_find(storages, view.reference.key)->place;
	place.word_bytes = storages->big_endian ? view.type.word_bytes : 1;
	rc = read_layout(call->arguments, &view, ctx);
	return rc ? rc : add_view(model, name, &view, &place, ctx);
}

int tfs_rebuild_add(struct tfs_model *model, struct tfs_text name, const struct tfs_rebuild *call,
		    const struct tfs_torch_storages *storages, struct tfs_ctx *ctx)
{
	int rc;

	if (call->kind == TFS_REBUILD_OTHER)
		return leave_out(model, name, call->function->what, ctx);
	rc = read_view(model, name, call, storages, ctx);
	if (tfs_is_damage(rc))
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(name));
	if (rc != -TFS_ECORRUPT)
		return rc;
	tfs_model_fault(model, &ctx->error);
	return 0;
}
