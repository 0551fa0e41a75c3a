/* The texts about a whole model: model.json, its long arrays, tensors.tsv and errors.txt. */
#include "config.h"

#include "view/name.h"
#include "view/view.h"

struct tfs_totals tfs_model_totals(const struct tfs_model *model)
{
	struct tfs_totals totals = {0};

	for (size_t i = 0; i < model->tensors.count; i++) {
		if (!tfs_add(totals.parameters, tfs_tensor_elements(&model->tensors.items[i]),
			     &totals.parameters))
			totals.parameters = UINT64_MAX;
		if (!tfs_add(totals.bytes, model->tensors.items[i].nbytes, &totals.bytes))
			totals.bytes = UINT64_MAX;
	}
	return totals;
}

void tfs_write_totals(struct tfs_json_writer *out, const struct tfs_model *model)
{
	struct tfs_totals totals = tfs_model_totals(model);

	tfs_json_put_string(tfs_json_key(out, "format"), model->format);
	tfs_json_begin_array(tfs_json_key(out, "files"));
	for (size_t i = 0; i < model->files.count; i++)
		tfs_json_put_string(out, model->files.items[i].name);
	tfs_json_end_array(out);
	tfs_json_put_u64(tfs_json_key(out, "tensor_count"), model->tensors.count);
	tfs_json_put_u64(tfs_json_key(out, "skipped_count"), model->skipped_count);
	tfs_json_put_u64(tfs_json_key(out, "parameter_count"), totals.parameters);
	tfs_json_put_u64(tfs_json_key(out, "nbytes"), totals.bytes);
}

void tfs_write_warnings(struct tfs_json_writer *out, const struct tfs_model *model)
{
	tfs_json_begin_array(tfs_json_key(out, "warnings"));
	for (size_t i = 0; i < model->warnings.count; i++)
		tfs_json_put_string(out, model->warnings.items[i]);
	tfs_json_end_array(out);
}

static void write_array_reference(struct tfs_json_writer *out, const struct tfs_metadata *array)
{
	struct tfs_buf path = {0};

	tfs_buf_puts(&path, "arrays/");
	tfs_buf_escaped(&path, array->key, "");
	tfs_buf_puts(&path, ".json");
	tfs_json_begin_object(out);
	tfs_json_put_u64(tfs_json_key(out, "count"), array->long_count);
	tfs_json_put_text(tfs_json_key(out, "file"), tfs_text_in(&path));
	tfs_json_end_object(out);
	out->out->failed |= path.failed;
	tfs_buf_free(&path);
}

static int open_summary(struct tfs_model *model, size_t item, struct tfs_source **source,
			struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text};
	int rc = 0;

	(void)item;
	tfs_json_begin_object(&out);
	tfs_write_totals(&out, model);
	tfs_json_begin_object(tfs_json_key(&out, "metadata"));
	for (size_t i = 0; !rc && i < model->metadata.count; i++) {
		const struct tfs_metadata *entry = &model->metadata.items[i];

		if (entry->long_count)
			write_array_reference(tfs_json_key_text(&out, entry->key), entry);
		else if (entry->write)
			rc = entry->write(entry->arg, &out, ctx);
		else
			tfs_json_put_value(tfs_json_key_text(&out, entry->key), entry->value);
	}
	if (rc) {
		tfs_buf_free(&text);
		return rc;
	}
	tfs_json_end_object(&out);
	for (size_t i = 0; i < model->summary_fields.count; i++)
		tfs_json_put_value(tfs_json_key(&out, model->summary_fields.items[i].key),
				   model->summary_fields.items[i].value);
	tfs_write_warnings(&out, model);
	tfs_json_end_object(&out);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}

static int open_array(struct tfs_model *model, size_t item, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	const struct tfs_metadata *array = &model->metadata.items[item];
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text};
	int rc = 0;

	if (array->write)
		rc = array->write(array->arg, &out, ctx);
	else
		tfs_json_put_value(&out, array->value);
	if (!rc)
		rc = tfs_view_give(tfs_memory_new(&text), source, ctx);
	tfs_buf_free(&text);
	return rc;
}

void tfs_buf_shape(struct tfs_buf *buf, const struct tfs_tensor *tensor)
{
	if (!tensor->rank)
		tfs_buf_puts(buf, "scalar");
	for (size_t i = 0; i < tensor->rank; i++) {
		if (i)
			tfs_buf_putc(buf, 'x');
		tfs_buf_decimal(buf, tensor->shape[i]);
	}
}

static int open_table(struct tfs_model *model, size_t item, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	(void)item;
	tfs_buf_puts(&text, "name\tdtype\tshape\tbytes\tfile\n");
	for (size_t i = 0; i < model->tensors.count; i++) {
		const struct tfs_tensor *tensor = &model->tensors.items[i];

		tfs_buf_escaped(&text, tensor->name, "");
		tfs_buf_putc(&text, '\t');
		tfs_buf_escaped(&text, tfs_text_of(tensor->dtype->name), "");
		tfs_buf_putc(&text, '\t');
		tfs_buf_shape(&text, tensor);
		tfs_buf_putc(&text, '\t');
		tfs_buf_decimal(&text, tensor->nbytes);
		tfs_buf_putc(&text, '\t');
		tfs_buf_escaped(&text, tfs_text_of(model->files.items[tensor->file].name), "");
		tfs_buf_putc(&text, '\n');
	}
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}

static int open_errors(struct tfs_model *model, size_t item, struct tfs_source **source,
		       struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	(void)item;
	tfs_model_copy_faults(model, &text);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}

static bool is_long_array(const struct tfs_model *model, size_t item)
{
	return model->metadata.items[item].long_count > 0;
}

static bool has_long_arrays(const struct tfs_model *model)
{
	return model->long_array_count > 0;
}

static bool has_faults(const struct tfs_model *model)
{
	return model->fault_count > 0;
}

const struct tfs_view tfs_summary_view = {
	.name = "model.json", .slow_size = true, .open = open_summary};
const struct tfs_view tfs_table_view = {
	.name = "tensors.tsv", .slow_size = true, .open = open_table};
const struct tfs_view tfs_errors_view = {
	.name = "errors.txt", .live = true, .exists = has_faults, .open = open_errors};
const struct tfs_view tfs_arrays_view = {
	.name = "arrays",
	.items = TFS_ITEMS_METADATA,
	.suffix = ".json",
	.slow_size = true,
	.exists = has_long_arrays,
	.shows = is_long_array,
	.open = open_array,
};
