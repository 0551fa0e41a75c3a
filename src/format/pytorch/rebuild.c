/* A tensor is pickled as a call of one of the functions in `rebuilders`. */
#include "config.h"

#include "format/pytorch/container.h"

#define REBUILD "torch._utils._rebuild_"
#define MAX_FLAGS 16

enum kind {
	VIEW,	 /* a tensor over a storage */
	WRAPPER, /* stands for the tensor that is its first argument */
	OTHER,	 /* a tensor that has no plain bytes */
};

/* Positions among the arguments are 0 where there is none. */
struct rebuilder {
	const char *name;
	enum kind kind;
	uint8_t dtype_at, flags_at, attributes_at, quantiser_at;
	const char *what;
};

struct call {
	const struct rebuilder *function; /* NULL for any other value */
	struct tfs_py *arguments;
	struct tfs_py *attributes;
};

static const struct rebuilder rebuilders[] = {
	{REBUILD "tensor_v2", VIEW, .flags_at = 6},
	{REBUILD "tensor_v3", VIEW, .dtype_at = 6, .flags_at = 7},
	{REBUILD "tensor", .kind = VIEW},
	{REBUILD "qtensor", VIEW, .quantiser_at = 4},
	{REBUILD "parameter", .kind = WRAPPER},
	{REBUILD "parameter_with_state", WRAPPER, .attributes_at = 3},
	{REBUILD "device_tensor_from_cpu_tensor", .kind = WRAPPER},
	{REBUILD "device_tensor_from_numpy", .kind = WRAPPER},
	{"torch.nn.parameter.Parameter", .kind = WRAPPER},
	{REBUILD "sparse_tensor", OTHER, .what = "is sparse"},
	{REBUILD "sparse_csr_tensor", OTHER, .what = "is sparse"},
	{REBUILD "nested_tensor", OTHER, .what = "is ragged"},
	{REBUILD "meta_tensor_no_storage", OTHER, .what = "has no data"},
	{REBUILD "wrapper_subclass", OTHER, .what = "has no data of its own"},
};

static const struct rebuilder unknown = {REBUILD, OTHER, .what = "is saved in an unsupported way"};

static const struct rebuilder *rebuilder_of(const struct tfs_py *callable)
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

static struct call call_of(const struct tfs_py *object)
{
	const struct tfs_py *callable = object->items[TFS_PY_CALLABLE];
	struct call call = {.arguments = object->items[TFS_PY_ARGUMENTS]};

	if (is_typed_call(callable)) {
		callable = tfs_py_item(call.arguments, 0);
		call.attributes = tfs_py_item(call.arguments, 3);
		call.arguments = tfs_py_item(call.arguments, 2);
	}
	call.function = rebuilder_of(callable);
	if (!call.function)
		return (struct call){0};
	if (call.function->attributes_at)
		call.attributes = tfs_py_item(call.arguments, call.function->attributes_at);
	return call;
}

static int leave_out(struct tfs_model *model, struct tfs_text name, const char *what,
		     struct tfs_ctx *ctx)
{
	return tfs_model_skip(model, ctx, "tensor %.*s %s and is left out", TFS_QUOTE(name), what);
}

/* Torch conjugates and negates lazily, and saves the bytes from before with a flag. */
static bool has_flags(const struct call *call)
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

static struct tfs_py_match match(const struct tfs_py *value)
{
	struct tfs_torch_reference reference;
	struct call call;

	if (value->kind == TFS_PY_PERSISTENT)
		return (struct tfs_py_match){.is_tensor =
						     tfs_torch_parse_reference(value, &reference)};
	call = call_of(value);
	if (call.function && call.function->kind == WRAPPER)
		return (struct tfs_py_match){false, tfs_py_item(call.arguments, 0),
					     call.attributes};
	return (struct tfs_py_match){call.function != NULL, NULL, call.attributes};
}

static int add_view(struct tfs_model *model, struct tfs_text name, const struct call *call,
		    struct tfs_torch_storages *storages, struct tfs_ctx *ctx)
{
	const struct rebuilder *function = call->function;
	const struct tfs_py *dtype =
		function->dtype_at ? tfs_py_item(call->arguments, function->dtype_at) : NULL;
	struct tfs_torch_view view;
	int rc;

	if (function->dtype_at && !tfs_torch_dtype(dtype).bytes)
		return leave_out(model, name, "has a dtype of unknown size", ctx);
	if (has_flags(call))
		return leave_out(model, name, "is conjugated or negated", ctx);
	rc = tfs_torch_view_parse(&view, call->arguments, dtype, storages, ctx);
	if (rc)
		return rc;
	if (!function->quantiser_at)
		return tfs_torch_view_add(&view, model, name, NULL, ctx);
	return tfs_torch_add_quantised(model, name, &view,
				       tfs_py_item(call->arguments, function->quantiser_at),
				       storages, ctx);
}

static int add(void *storages, struct tfs_model *model, struct tfs_text name,
	       const struct tfs_py *value, struct tfs_ctx *ctx)
{
	struct call call = value->kind == TFS_PY_OBJECT ? call_of(value) : (struct call){0};

	if (!call.function)
		return tfs_model_skip(model, ctx,
				      "%.*s is a storage without a shape and is left out",
				      TFS_QUOTE(name));
	if (call.function->kind == OTHER)
		return leave_out(model, name, call.function->what, ctx);
	if (call.function->quantiser_at &&
	    !tfs_py_item(call.arguments, call.function->quantiser_at))
		return leave_out(model, name, "is quantised", ctx);
	return add_view(model, name, &call, storages, ctx);
}

static const struct tfs_walk_format format = {.root_name = "tensor", .match = match, .add = add};

int tfs_torch_walk(struct tfs_walker *walker, struct tfs_pickle *pickle, struct tfs_storage file,
		   struct tfs_torch_storages *storages, const char *prefix, struct tfs_ctx *ctx)
{
	int rc;

	walker->format = &format;
	walker->arg = storages;
	rc = tfs_walk_pickle(walker, pickle, file,
			     prefix ? tfs_text_of(prefix) : (struct tfs_text){0}, ctx);
	if (rc)
		tfs_model_clear_tensors(walker->model);
	return rc;
}
