/* What is wrong with a model: the lines of errors.txt, and the checks that find more. */
#include "config.h"

#include <stdlib.h>

#include "model/model.h"

#define MAX_FAULTS 1000

static bool is_same(const struct tfs_error *a, const struct tfs_error *b)
{
	return strcmp(a->cause, b->cause) == 0 && strcmp(a->file, b->file) == 0 &&
	       strcmp(a->cure ? a->cure : "", b->cure ? b->cure : "") == 0;
}

static void print_fault(struct tfs_buf *out, const struct tfs_error *error)
{
	tfs_buf_error(out, error);
	tfs_buf_putc(out, '\n');
}

/* With the lock held. One that there is no memory for still counts. */
static bool append(struct tfs_model *model, const struct tfs_error *error)
{
	struct tfs_fault *_Atomic *end = &model->first_fault, *fault;

	if (model->fault_count == MAX_FAULTS)
		return false;
	for (; (fault = *end); end = &fault->next)
		if (is_same(&fault->error, error))
			return false;
	fault = calloc(1, sizeof(*fault));
	if (fault)
		fault->error = *error;
	else
		model->has_passing_fault = true;
	*end = fault;
	model->fault_count++;
	return true;
}

/* The log may be slow, so it is written outside the lock. */
static void add_fault(struct tfs_model *model, const struct tfs_error *error)
{
	struct tfs_buf line = {0};
	bool is_new;

	pthread_mutex_lock(&model->fault_lock);
	is_new = append(model, error);
	pthread_mutex_unlock(&model->fault_lock);
	if (!is_new || !model->log)
		return;
	model->runtime->faults++;
	print_fault(&line, error);
	model->log(line.failed ? tfs_text_of("out of memory\n") : tfs_text_in(&line));
	tfs_buf_free(&line);
}

static bool is_growing(const struct tfs_model *model, const char *name)
{
	for (size_t i = 0; i < model->files.count; i++) {
		const struct tfs_model_file *file = &model->files.items[i];

		if (file->source && strcmp(file->name, name) == 0)
			return tfs_source_is(file->source, TFS_GROWING);
	}
	return false;
}

void tfs_model_fault(struct tfs_model *model, const struct tfs_error *error)
{
	struct tfs_ctx named = {.error = *error};

	if (model->files.count)
		tfs_error_set_file(&named, model->files.items[0].name);
	if (error->code == TFS_ETRUNCATED && is_growing(model, named.error.file)) {
		named.error.cure = "it is still being written, so wait for that to end";
		model->has_passing_fault = true;
	}
	if (tfs_is_damage(-error->code))
		model->has_damage = true;
	else if (error->code != ENOENT)
		model->has_passing_fault = true;
	add_fault(model, &named.error);
}

int tfs_model_absorb(struct tfs_model *model, int rc, struct tfs_ctx *ctx)
{
	if (tfs_ends_request(rc))
		return rc;
	if (rc)
		tfs_model_fault(model, &ctx->error);
	return 0;
}

/* The files come first, then the checks. */
static int verify_one(void *arg, size_t index, struct tfs_ctx *ctx)
{
	struct tfs_model *model = arg;
	struct tfs_check check =
		index < model->files.count
			? (struct tfs_check){model->files.items[index].source, (uint32_t)index}
			: model->checks.items[index - model->files.count];
	int rc;

	if (!check.source)
		return 0;
	/* A model that is damaged already is not worth an endless decode. */
	ctx->listing = model->opened_with_faults;
	rc = tfs_source_verify(check.source, ctx);
	ctx->listing = false;
	if (rc && check.file < model->files.count)
		tfs_error_set_file(ctx, model->files.items[check.file].name);
	return tfs_model_absorb(model, rc, ctx);
}

int tfs_model_verify(struct tfs_model *model, struct tfs_ctx *ctx)
{
	return tfs_pool_for_each(model->runtime->pool, model->files.count + model->checks.count,
				 verify_one, model, ctx);
}

bool tfs_model_is_only_unsupported(const struct tfs_model *model)
{
	unsigned count = 0;

	for (const struct tfs_fault *fault = model->first_fault; fault; fault = fault->next)
		count += fault->error.code == TFS_EUNSUPPORTED;
	return count == model->fault_count;
}

bool tfs_model_is_unchecked(const struct tfs_model *model)
{
	for (size_t i = 0; i < model->files.count; i++)
		if (tfs_source_is(model->files.items[i].source, TFS_UNCHECKED))
			return true;
	for (size_t i = 0; i < model->checks.count; i++)
		if (tfs_source_is(model->checks.items[i].source, TFS_UNCHECKED))
			return true;
	return false;
}

void tfs_model_copy_faults(struct tfs_model *model, struct tfs_buf *out)
{
	unsigned count = model->fault_count, printed = 0;

	for (const struct tfs_fault *fault = model->first_fault; fault;
	     fault = fault->next, printed++)
		print_fault(out, &fault->error);
	if (printed < count)
		tfs_buf_puts(out, "out of memory\n");
}

void tfs_model_adopt_faults(struct tfs_model *model, struct tfs_model *part)
{
	for (const struct tfs_fault *fault = part->first_fault; fault; fault = fault->next)
		add_fault(model, &fault->error);
	if (part->fault_count && !part->first_fault)
		add_fault(model, &(struct tfs_error){.code = ENOMEM, .cause = "out of memory"});
	if (part->has_damage)
		model->has_damage = true;
	if (part->has_passing_fault)
		model->has_passing_fault = true;
}
