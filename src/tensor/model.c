/* A model's life, its files, and what is wrong with it. */
#include "config.h"

#include "tensor/model.h"

#include <stdlib.h>

#define MAX_WARNINGS 1000
#define MAX_FAULTS 1000

struct tfs_model *tfs_model_new(struct tfs_runtime *runtime)
{
	struct tfs_model *model = calloc(1, sizeof(*model));

	if (!model)
		return NULL;
	model->runtime = runtime;
	pthread_mutex_init(&model->fault_lock, NULL);
	return model;
}

void tfs_model_free(struct tfs_model *model)
{
	if (!model)
		return;
	tfs_model_clear_tensors(model);
	for (size_t i = 0; i < model->checks.count; i++)
		tfs_source_put(model->checks.items[i].source);
	for (size_t i = 0; i < model->files.count; i++)
		tfs_source_put(model->files.items[i].source);
	tfs_store_put(model->store);
	free(model->files.items);
	free(model->tensors.items);
	free(model->metadata.items);
	free(model->sections.items);
	free(model->warnings.items);
	free(model->checks.items);
	free(model->watches.items);
	tfs_table_free(&model->metadata_keys);
	tfs_arena_free(&model->arena);
	tfs_buf_free(&model->faults);
	pthread_mutex_destroy(&model->fault_lock);
	free(model);
}

static const char *keep(struct tfs_model *model, const char *string)
{
	return tfs_arena_text(&model->arena, string, strlen(string));
}

int tfs_model_add_file(struct tfs_model *model, const struct tfs_model_file *file,
		       struct tfs_ctx *ctx)
{
	const char *name = keep(model, file->name), *shown_name = keep(model, file->shown_name);
	struct tfs_model_file *added = name && shown_name ? TFS_PUSH(&model->files) : NULL;

	if (!added)
		return tfs_no_memory(ctx);
	*added = (struct tfs_model_file){name, shown_name, file->compression,
					 file->source ? tfs_source_get(file->source) : NULL};
	return 0;
}

int tfs_model_add_check(struct tfs_model *model, struct tfs_source *source, struct tfs_ctx *ctx)
{
	struct tfs_check *added = source ? TFS_PUSH(&model->checks) : NULL;

	if (!added) {
		tfs_source_put(source);
		return tfs_no_memory(ctx);
	}
	*added = (struct tfs_check){source, (uint32_t)model->files.count - 1};
	return 0;
}

int tfs_model_watch(struct tfs_model *model, const char *name, uint64_t stamp, struct tfs_ctx *ctx)
{
	const char *copy = keep(model, name);
	struct tfs_watch *added = copy ? TFS_PUSH(&model->watches) : NULL;

	if (!added)
		return tfs_no_memory(ctx);
	*added = (struct tfs_watch){copy, stamp};
	return 0;
}

int tfs_model_warn(struct tfs_model *model, struct tfs_ctx *ctx, const char *format, ...)
{
	struct tfs_buf text = {0};
	const char *copy, **added;
	va_list args;

	if (model->warnings.count > MAX_WARNINGS)
		return 0;
	va_start(args, format);
	if (model->warnings.count == MAX_WARNINGS)
		tfs_buf_puts(&text, "further warnings are left out");
	else
		tfs_buf_vprintf(&text, format, args);
	va_end(args);
	copy = text.failed ? NULL : keep(model, tfs_buf_text(&text));
	tfs_buf_free(&text);
	added = copy ? TFS_PUSH(&model->warnings) : NULL;
	if (!added)
		return tfs_no_memory(ctx);
	*added = copy;
	return 0;
}

/* `line` ends in a newline. */
static void add_fault_line(struct tfs_model *model, struct tfs_text line)
{
	struct tfs_buf *faults = &model->faults;

	if (model->fault_count >= MAX_FAULTS ||
	    (faults->len && memmem(faults->data, faults->len, line.data, line.len)))
		return;
	tfs_buf_add(faults, line.data, line.len);
	model->fault_count++;
	if (model->log)
		model->log(line);
}

void tfs_model_fault(struct tfs_model *model, const struct tfs_error *error)
{
	struct tfs_ctx named = {.error = *error};
	struct tfs_buf line = {0};

	if (model->files.count)
		tfs_error_blame(&named, model->files.items[0].name);
	tfs_buf_error(&line, &named.error);
	tfs_buf_putc(&line, '\n');
	if (line.failed || (!tfs_is_damage(-error->code) && error->code != ENOENT))
		model->has_passing_fault = true;
	pthread_mutex_lock(&model->fault_lock);
	add_fault_line(model, line.failed ? tfs_text_of("out of memory\n") : tfs_text_in(&line));
	pthread_mutex_unlock(&model->fault_lock);
	tfs_buf_free(&line);
}

int tfs_model_absorb(struct tfs_model *model, int rc, struct tfs_ctx *ctx)
{
	if (rc == -EINTR || rc == -ENOMEM)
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
	int rc = check.source ? tfs_source_verify(check.source, ctx) : 0;

	if (rc)
		tfs_error_blame(ctx, model->files.items[check.file].name);
	return tfs_model_absorb(model, rc, ctx);
}

int tfs_model_verify(struct tfs_model *model, struct tfs_ctx *ctx)
{
	return tfs_pool_for_each(model->runtime->pool, model->files.count + model->checks.count,
				 verify_one, model, ctx);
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
	const char *line = tfs_buf_text(&part->faults);

	for (const char *end; (end = strchr(line, '\n')); line = end + 1)
		add_fault_line(model, (struct tfs_text){line, (size_t)(end + 1 - line)});
	if (part->faults.failed)
		add_fault_line(model, tfs_text_of("out of memory\n"));
	if (part->has_passing_fault || part->faults.failed)
		model->has_passing_fault = true;
}
