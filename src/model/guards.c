/* Checks that must pass before a tensor's bytes are served, and that may be too slow for a listing.
 */
#include "config.h"

#include <inttypes.h>
#include <stdlib.h>

#include "model/model.h"

#define BATCH_BYTES 32768

struct guarded {
	struct tfs_source source;
	struct tfs_source *guard;
};

/* The read comes first: the pass that it may start also finds the size that a guard needs. */
static int guarded_read(struct tfs_source *source, void *buf, size_t len, uint64_t offset,
			struct tfs_ctx *ctx)
{
	int rc = tfs_source_read(source->inner, buf, len, offset, ctx);

	return rc ? rc : tfs_source_verify(((struct guarded *)source)->guard, ctx);
}

static int guarded_pin(struct tfs_source *source, uint64_t offset, size_t len,
		       struct tfs_chunk_ref *ref, struct tfs_ctx *ctx)
{
	int rc = tfs_source_pin(source->inner, offset, len, ref, ctx);

	if (rc || !ref->chunk)
		return rc;
	rc = tfs_source_verify(((struct guarded *)source)->guard, ctx);
	if (rc) {
		tfs_chunk_put(ref->chunk);
		*ref = (struct tfs_chunk_ref){0};
	}
	return rc;
}

static uint64_t guarded_prefetch(struct tfs_source *source, uint64_t offset, uint64_t len)
{
	return tfs_source_prefetch(source->inner, offset, len);
}

static void guarded_destroy(struct tfs_source *source)
{
	tfs_source_put(((struct guarded *)source)->guard);
}

struct tfs_source *tfs_guarded_new(struct tfs_source *inner, struct tfs_source *guard)
{
	static const struct tfs_source_ops ops = {.read = guarded_read,
						  .pin = guarded_pin,
						  .prefetch = guarded_prefetch,
						  .destroy = guarded_destroy};
	struct guarded *guarded;

	if (!inner || !guard)
		return inner;
	guarded = tfs_source_alloc(sizeof(*guarded), &ops, inner, inner->size);
	tfs_source_put(inner);
	if (!guarded)
		return NULL;
	guarded->guard = tfs_source_get(guard);
	return &guarded->source;
}

/* Its `inner` is a file that must not go on past `end`. */
struct length_guard {
	struct tfs_source source;
	uint64_t end;
	atomic_bool passed;
	char file[];
};

static int length_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct length_guard *guard = (struct length_guard *)source;
	uint64_t have = 0;
	int rc = guard->passed ? 0 : tfs_source_reach(source->inner, guard->end + 1, &have, ctx);

	if (have > guard->end) {
		rc = tfs_corrupt(
			ctx,
			"too long, so its values may be out of place: it should have %" PRIu64
			" bytes",
			guard->end);
		tfs_error_set_file(ctx, guard->file);
		return tfs_cure(ctx, rc,
				"download it again, or if the rest is known to be padding, cut it "
				"to that size");
	}
	/* Damage on the way is left to the reads that it touches. */
	if (rc && (!tfs_is_damage(rc) || rc == -TFS_ELIMIT))
		return rc;
	guard->passed = true;
	return 0;
}

static bool length_is(struct tfs_source *source, enum tfs_trait trait)
{
	return trait == TFS_UNCHECKED && source->inner->size == TFS_UNKNOWN &&
	       !((struct length_guard *)source)->passed;
}

static const struct tfs_source_ops length_ops = {.verify = length_verify, .is = length_is};

int tfs_model_expect_end(struct tfs_model *model, uint64_t end, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file = &model->files.items[0];
	size_t name_bytes = strlen(file->name) + 1;
	bool is_known = file->source->size != TFS_UNKNOWN, too_long;
	struct length_guard *guard;
	int rc;

	if (is_known && file->source->size <= end)
		return 0;
	guard = tfs_source_alloc(sizeof(*guard) + name_bytes, &length_ops, file->source, 0);
	rc = tfs_model_add_check(model, guard ? &guard->source : NULL, ctx);
	if (rc || !guard)
		return rc;
	guard->end = end;
	memcpy(guard->file, file->name, name_bytes);
	too_long = is_known && length_verify(&guard->source, ctx);
	if (too_long)
		tfs_model_fault(model, &ctx->error);
	for (size_t i = 0; i < model->tensors.count; i++) {
		model->tensors.items[i].lost |= too_long;
		if (too_long || !model->runtime->config.verify_at_end)
			model->tensors.items[i].guard = &guard->source;
	}
	return 0;
}

enum agreement {
	UNCOMPARED,
	SAME,
	DIFFERENT
};

/* The copies of one name in several files, which must all be the same. */
struct copies_guard {
	struct tfs_source source;
	TFS_ARRAY(struct tfs_source *) copies;
	_Atomic enum agreement agreement;
	char name[];
};

static int compare(struct tfs_source *a, struct tfs_source *b, bool *same, struct tfs_ctx *ctx)
{
	char left[BATCH_BYTES], right[BATCH_BYTES];
	int rc = 0;

	for (uint64_t offset = 0; !rc && *same && offset < a->size; offset += BATCH_BYTES) {
		size_t len = (size_t)tfs_min(BATCH_BYTES, a->size - offset);

		rc = tfs_check_cancel(ctx);
		if (!rc)
			rc = tfs_source_read(a, left, len, offset, ctx);
		if (!rc)
			rc = tfs_source_read(b, right, len, offset, ctx);
		*same = !rc && memcmp(left, right, len) == 0;
	}
	return rc;
}

static int copies_verify(struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct copies_guard *guard = (struct copies_guard *)source;
	bool same = guard->agreement != DIFFERENT;
	int rc = 0;

	for (size_t i = 1; !rc && guard->agreement == UNCOMPARED && i < guard->copies.count; i++)
		rc = compare(guard->copies.items[0], guard->copies.items[i], &same, ctx);
	if (rc)
		return rc;
	if (guard->agreement == UNCOMPARED)
		guard->agreement = same ? SAME : DIFFERENT;
	if (guard->agreement == SAME)
		return 0;
	rc = tfs_corrupt(ctx, "tensor %.*s differs from its copy in another file",
			 TFS_QUOTE(tfs_text_of(guard->name)));
	tfs_error_set_file(ctx, tfs_label_of(guard->copies.items[guard->copies.count - 1]));
	return tfs_cure(ctx, rc,
			"get the index that chooses one, or rename the files to read each alone");
}

static bool copies_is(struct tfs_source *source, enum tfs_trait trait)
{
	return trait == TFS_UNCHECKED && ((struct copies_guard *)source)->agreement == UNCOMPARED;
}

static void copies_destroy(struct tfs_source *source)
{
	struct copies_guard *guard = (struct copies_guard *)source;

	for (size_t i = 0; i < guard->copies.count; i++)
		tfs_source_put(guard->copies.items[i]);
	free(guard->copies.items);
}

static const struct tfs_source_ops copies_ops = {
	.verify = copies_verify, .is = copies_is, .destroy = copies_destroy};

static struct copies_guard *copies_of(const struct tfs_tensor *tensor)
{
	return tensor->guard && tensor->guard->ops == &copies_ops
		       ? (struct copies_guard *)tensor->guard
		       : NULL;
}

/* A worker may read through the guard after the model has gone, so it borrows no names. */
static int add_copy(struct copies_guard *guard, const struct tfs_model *model,
		    const struct tfs_tensor *tensor, struct tfs_ctx *ctx)
{
	const struct tfs_model_file *file = &model->files.items[tensor->file];
	struct tfs_source *bytes =
		tfs_guarded_new(tfs_slice_new(tensor->source ? tensor->source : file->source,
					      tensor->source ? 0 : tensor->offset, tensor->nbytes),
				tensor->guard);
	struct tfs_source *copy = bytes ? tfs_labelled_new(bytes, file->name) : NULL;
	struct tfs_source **added = copy ? TFS_PUSH(&guard->copies) : NULL;

	tfs_source_put(bytes);
	if (!added) {
		tfs_source_put(copy);
		return tfs_no_memory(ctx);
	}
	*added = copy;
	return 0;
}

static bool look_alike(const struct tfs_tensor *a, const struct tfs_tensor *b)
{
	return a->nbytes == b->nbytes && strcmp(a->dtype->name, b->dtype->name) == 0 &&
	       a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) == 0;
}

int tfs_model_expect_same(struct tfs_model *model, struct tfs_tensor *shown,
			  const struct tfs_tensor *copy, struct tfs_ctx *ctx)
{
	struct copies_guard *guard = copies_of(shown);
	int rc = 0;

	if (!guard) {
		guard = tfs_source_alloc(sizeof(*guard) + shown->name.len + 1, &copies_ops, NULL,
					 0);
		rc = tfs_model_add_check(model, guard ? &guard->source : NULL, ctx);
		if (rc || !guard)
			return rc;
		memcpy(guard->name, shown->name.data, shown->name.len);
		rc = add_copy(guard, model, shown, ctx);
		shown->guard = &guard->source;
	}
	if (!look_alike(shown, copy))
		guard->agreement = DIFFERENT;
	return rc ? rc : add_copy(guard, model, copy, ctx);
}

void tfs_tensor_forget_copies(const struct tfs_tensor *tensor)
{
	struct copies_guard *guard = copies_of(tensor);

	if (guard)
		guard->agreement = SAME;
}

void tfs_model_report_copies(struct tfs_model *model)
{
	struct tfs_ctx ctx = {0};

	for (size_t i = 0; i < model->tensors.count; i++) {
		struct tfs_tensor *tensor = &model->tensors.items[i];
		const struct copies_guard *guard = copies_of(tensor);

		if (guard && guard->agreement == DIFFERENT && copies_verify(tensor->guard, &ctx)) {
			tfs_model_fault(model, &ctx.error);
			tensor->lost = true;
		}
	}
}
