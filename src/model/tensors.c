/* A model's tensors: adding, finding, ordering and opening them, and merging shards. */
#include "config.h"

#include <stdlib.h>

#include "base/limits.h"
#include "model/model.h"
#include "tensor/convert.h"

static struct tfs_tensor *find(const struct tfs_model *model, struct tfs_text name)
{
	return TFS_FIND(&model->tensor_names, &model->tensors, name, name);
}

const struct tfs_tensor *tfs_model_find(const struct tfs_model *model, struct tfs_text name)
{
	return find(model, name);
}

static void assign(struct tfs_tensor *slot, const struct tfs_tensor *tensor)
{
	if (tensor->source)
		tfs_source_get(tensor->source);
	tfs_source_put(slot->source);
	*slot = *tensor;
}

static int append(struct tfs_model *model, const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	struct tfs_tensor *slot;

	if (model->tensors.count == TFS_MAX_TENSORS)
		return tfs_fail_too_many(ctx, "tensors", TFS_MAX_TENSORS);
	slot = TFS_PUSH_KEYED(&model->tensor_names, &model->tensors, tensor->name);
	if (!slot)
		return tfs_no_memory(ctx);
	assign(slot, tensor);
	return 0;
}

/* Each slash will be a directory. */
static bool nests_too_deep(struct tfs_text name)
{
	size_t slashes = 0;

	for (size_t i = 0; name.len > TFS_MAX_NESTING && i < name.len; i++)
		slashes += name.data[i] == '/';
	return slashes > TFS_MAX_NESTING;
}

int tfs_model_rename(struct tfs_model *part, struct tfs_tensor *tensor, struct tfs_text name,
		     struct tfs_ctx *ctx)
{
	if (nests_too_deep(name))
		return tfs_fail(ctx, TFS_ELIMIT,
				"a tensor's name nests deeper than the limit of %d",
				TFS_MAX_NESTING);
	name.data = tfs_arena_text(&part->arena, name.data, name.len);
	if (!name.data)
		return tfs_no_memory(ctx);
	tensor->name = name;
	return 0;
}

int tfs_model_add_tensor(struct tfs_model *model, const struct tfs_tensor *tensor,
			 struct tfs_ctx *ctx)
{
	struct tfs_tensor *earlier = find(model, tensor->name), copy = *tensor;
	int rc;

	if (!tfs_fits(copy.source ? 0 : copy.offset, copy.nbytes, TFS_MAX_FILE_BYTES))
		return tfs_corrupt(ctx, "tensor %.*s lies past the end of any file",
				   TFS_QUOTE(copy.name));
	rc = tfs_model_rename(model, &copy, copy.name, ctx);
	if (rc)
		return rc;
	copy.shape = tfs_arena_copy(&model->arena, copy.shape, copy.rank * sizeof(*copy.shape));
	if (tensor->attributes)
		copy.attributes = tfs_arena_string(&model->arena, copy.attributes);
	if (!copy.shape || (tensor->attributes && !copy.attributes))
		return tfs_no_memory(ctx);
	if (!earlier)
		return append(model, &copy, ctx);
	assign(earlier, &copy);
	return tfs_model_warn(model, ctx, "tensor %.*s appears twice; the later one is shown",
			      TFS_QUOTE(copy.name));
}

int tfs_model_add_lost(struct tfs_model *model, struct tfs_tensor tensor,
		       const struct tfs_error *error, struct tfs_ctx *ctx)
{
	int rc;

	tfs_model_fault(model, error);
	tensor.lost = true;
	tensor.source = tfs_failed_new(error);
	rc = tensor.source ? tfs_model_add_tensor(model, &tensor, ctx) : tfs_no_memory(ctx);
	tfs_source_put(tensor.source);
	return rc;
}

const struct tfs_dtype *tfs_model_foreign_dtype(struct tfs_model *model, struct tfs_text name)
{
	struct tfs_dtype dtype = {TFS_FOREIGN, tfs_arena_text(&model->arena, name.data, name.len),
				  1, 1, NULL};

	return dtype.name ? tfs_arena_copy(&model->arena, &dtype, sizeof(dtype)) : NULL;
}

int tfs_model_serve_raw(struct tfs_model *model, struct tfs_tensor *tensor, struct tfs_text dtype,
			struct tfs_ctx *ctx)
{
	tensor->dtype = tfs_model_foreign_dtype(model, dtype);
	if (!tensor->dtype)
		return tfs_no_memory(ctx);
	return tfs_model_warn(model, ctx,
			      "tensor %.*s has the unknown dtype %.*s and is served raw",
			      TFS_QUOTE(tensor->name), TFS_QUOTE(dtype));
}

/* Among equals, an empty tensor comes first, and then the name decides. */
static int in_storage_order(const void *left, const void *right)
{
	const struct tfs_tensor *a = left, *b = right;
	int order = tfs_compare(a->file, b->file);

	if (!order)
		order = tfs_compare(a->offset, b->offset);
	if (!order)
		order = tfs_compare(a->nbytes != 0, b->nbytes != 0);
	if (!order)
		order = memcmp(a->name.data, b->name.data, tfs_min(a->name.len, b->name.len));
	return order ? order : tfs_compare(a->name.len, b->name.len);
}

int tfs_model_sort(struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_tensor *tensors = model->tensors.items;
	size_t count = model->tensors.count, sorted = 1;

	while (sorted < count && in_storage_order(&tensors[sorted - 1], &tensors[sorted]) < 0)
		sorted++;
	if (sorted >= count)
		return 0;
	qsort(tensors, count, sizeof(*tensors), in_storage_order);
	tfs_hash_free(&model->tensor_names);
	for (size_t i = 0; i < count; i++)
		if (!tfs_hash_add_text(&model->tensor_names, tensors[i].name, i))
			return tfs_no_memory(ctx);
	return 0;
}

static int merge_tensor(struct tfs_model *model, const struct tfs_tensor *tensor,
			tfs_choose_fn *choose, void *arg, struct tfs_ctx *ctx)
{
	struct tfs_tensor *shown = find(model, tensor->name);
	bool chosen;
	int rc;

	if (!shown)
		return append(model, tensor, ctx);
	rc = choose(arg, tensor->name, &model->files.items[tensor->file], &chosen, ctx);
	if (!rc && chosen) {
		tfs_tensor_forget_copies(shown);
		assign(shown, tensor);
	} else if (!rc) {
		rc = choose(arg, tensor->name, &model->files.items[shown->file], &chosen, ctx);
	}
	if (rc || !chosen)
		return rc ? rc : tfs_model_expect_same(model, shown, tensor, ctx);
	return tfs_model_warn(model, ctx, "tensor %.*s is in several files; the one in %s is shown",
			      TFS_QUOTE(tensor->name), model->files.items[shown->file].name);
}

int tfs_model_merge(struct tfs_model *model, struct tfs_model *part, tfs_choose_fn *choose,
		    void *arg, struct tfs_ctx *ctx)
{
	uint32_t first_file = (uint32_t)model->files.count;
	int rc = 0;

	tfs_arena_adopt(&model->arena, &part->arena);
	tfs_model_adopt_faults(model, part);
	model->skipped_count += part->skipped_count;
	for (size_t i = 0; !rc && i < part->files.count; i++)
		rc = tfs_model_add_file(model, &part->files.items[i], ctx);
	for (size_t i = 0; !rc && i < part->warnings.count; i++)
		rc = tfs_model_warn(model, ctx, "%s", part->warnings.items[i]);
	for (size_t i = 0; !rc && i < part->tensors.count; i++) {
		part->tensors.items[i].file += first_file;
		rc = merge_tensor(model, &part->tensors.items[i], choose, arg, ctx);
	}
	for (size_t i = 0; !rc && i < part->metadata.count; i++)
		rc = tfs_model_add_long_array(model, &part->metadata.items[i], ctx);
	for (size_t i = 0; !rc && i < part->summary_fields.count; i++)
		rc = tfs_model_add_summary_field(model, part->summary_fields.items[i].key,
						 part->summary_fields.items[i].value, ctx);
	for (size_t i = 0; !rc && i < part->checks.count; i++)
		rc = tfs_model_add_check(model, tfs_source_get(part->checks.items[i].source), ctx);
	for (size_t i = 0; !rc && i < part->watches.count; i++)
		rc = tfs_model_watch(model, part->watches.items[i].name,
				     part->watches.items[i].stamp, ctx);
	tfs_model_free(part);
	return rc;
}

struct tfs_source *tfs_tensor_open(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	const struct tfs_model_file *file = &model->files.items[tensor->file];
	struct tfs_source *inner = tensor->source ? tensor->source : file->source;
	uint64_t offset = tensor->source ? 0 : tensor->offset;

	return tfs_guarded_new(tfs_named_slice_new(inner, offset, tensor->nbytes, file->name),
			       tensor->guard);
}

struct tfs_source *tfs_tensor_open_f32(const struct tfs_model *model,
				       const struct tfs_tensor *tensor)
{
	struct tfs_source *raw = tfs_tensor_open(model, tensor), *unpadded;
	struct tfs_source *f32 = raw ? tfs_f32_new(raw, tensor->dtype) : NULL;
	uint64_t size = tfs_tensor_elements(tensor) * sizeof(float);

	tfs_source_put(raw);
	if (!f32 || f32->size <= size)
		return f32;
	/* An odd number of 4-bit values is padded to whole bytes. */
	unpadded = tfs_slice_new(f32, 0, size);
	tfs_source_put(f32);
	return unpadded;
}

int tfs_tensor_find_offset(const struct tfs_tensor *tensor, uint64_t *offset, struct tfs_ctx *ctx)
{
	uint64_t header_bytes = 0;
	int rc = tensor->deferred ? tfs_source_header_bytes(tensor->source, &header_bytes, ctx) : 0;

	*offset = tensor->offset + header_bytes;
	return rc;
}

bool tfs_tensor_is_present(const struct tfs_model *model, const struct tfs_tensor *tensor)
{
	if (tensor->source || tensor->lost)
		return !tensor->lost;
	return !tensor->nbytes || tfs_fits(tensor->offset, tensor->nbytes,
					   model->files.items[tensor->file].source->size);
}

uint64_t tfs_tensor_elements(const struct tfs_tensor *tensor)
{
	uint64_t elements;

	return tfs_shape_elements(tensor->shape, tensor->rank, &elements) ? elements : UINT64_MAX;
}

bool tfs_tensor_has_f32(const struct tfs_tensor *tensor)
{
	/* Half the largest file leaves room for any header. */
	return !tensor->layout_in_doubt && tfs_converts_to_f32(tensor->dtype) &&
	       tfs_tensor_elements(tensor) <= TFS_MAX_FILE_BYTES / 2 / sizeof(float);
}
