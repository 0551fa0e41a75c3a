/* What is wrong with a model: the lines of errors.txt, and the checks that find more. */
#include "config.h"

#include "model/model.h"

#define MAX_FAULTS 1000

/* `line` ends in a newline. The log may be slow, so it is written outside the lock. */
static void add_fault_line(struct tfs_model *model, struct tfs_text line)
{
	struct tfs_buf *faults = &model->faults;
	bool is_new;

	pthread_mutex_lock(&model->fault_lock);
	is_new = model->fault_count < MAX_FAULTS &&
		 !(faults->len && memmem(faults->data, faults->len, line.data, line.len));
	if (is_new) {
		tfs_buf_add(faults, line.data, line.len);
		model->fault_count++;
	}
	pthread_mutex_unlock(&model->fault_lock);
	if (is_new && model->log) {
		model->runtime->faults++;
		model->log(line);
	}
}

static bool is_growing(const struct tfs_model *model, const char *name)
{
	for (size_t i = 0; i < model->files.count; i++) {
		const struct tfs_model_file *file = &model->files.items[i];

		if (file->source && strcmp(file->name, name) == 0)
			return tfs_source_is_growing(file->source);
	}
	return false;
}

void tfs_model_fault(struct tfs_model *model, const struct tfs_error *error)
{
	struct tfs_ctx named = {.error = *error};
	struct tfs_buf line = {0};

	if (model->files.count)
		tfs_error_set_file(&named, model->files.items[0].name);
	if (error->code == TFS_ETRUNCATED && is_growing(model, named.error.file)) {
		named.error.cure = "it is still being written, so wait for that to end";
		model->has_passing_fault = true;
	}
	if (tfs_is_damage(-error->code))
		model->has_damage = true;
	tfs_buf_error(&line, &named.error);
	tfs_buf_putc(&line, '\n');
	if (line.failed || (!tfs_is_damage(-error->code) && error->code != ENOENT))
		model->has_passing_fault = true;
	add_fault_line(model, line.failed ? tfs_text_of("out of memory\n") : tfs_text_in(&line));
	tfs_buf_free(&line);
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
	if (rc)
		tfs_error_set_file(ctx, model->files.items[check.file].name);
	return tfs_model_absorb(model, rc, ctx);
}

int tfs_model_verify(struct tfs_model *model, struct tfs_ctx *ctx)
{
	return tfs_pool_for_each(model->runtime->pool, model->files.count + model->checks.count,
				 verify_one, model, ctx);
}

bool tfs_model_is_unchecked(const struct tfs_model *model)
{
	for (size_t i = 0; i < model->files.count; i++)
		if (tfs_source_is_unchecked(model->files.items[i].source))
			return true;
	for (size_t i = 0; i < model->checks.count; i++)
		if (tfs_source_is_unchecked(model->checks.items[i].source))
			return true;
	return false;
}

void tfs_model_copy_faults(struct tfs_model *model, struct tfs_buf *out)
{
	pthread_mutex_lock(&model->fault_lock);
	tfs_buf_add(out, model->faults.data, model->faults.len);
	if (model->faults.failed)
		tfs_buf_puts(out, "out of memory\n");
	pthread_mutex_unlock(&model->fault_lock);
}

void tfs_model_adopt_faults(struct tfs_model *model, struct tfs_model *part)
{
	struct tfs_buf faults = {0};

	tfs_model_copy_faults(part, &faults);
	for (struct tfs_text rest = tfs_text_in(&faults), line; tfs_take_line(&rest, &line);)
		add_fault_line(model, (struct tfs_text){line.data, line.len + 1});
	if (faults.failed)
		add_fault_line(model, tfs_text_of("out of memory\n"));
	if (part->has_damage)
		model->has_damage = true;
	if (part->has_passing_fault || faults.failed)
		model->has_passing_fault = true;
	tfs_buf_free(&faults);
}
