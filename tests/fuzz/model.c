/* One file of the format that FUZZ_FORMAT names: probes it, parses it, and reads its views. */
#include "config.h"

#include <stdio.h>

#include "base/limits.h"
#include "format/identify.h"
#include "target.h"
#include "view/view.h"

#define MOST_MEASURED 4096
#define PICTURE_EVERY 61
#define MOST_ITEMS 24
#define END_BYTES 4096

static void read_ends(struct tfs_source *source)
{
	static char bytes[END_BYTES];
	struct tfs_ctx ctx = {0};
	size_t len = source ? tfs_min(source->size, END_BYTES) : 0;

	if (source && !tfs_source_read(source, bytes, len, 0, &ctx))
		tfs_source_read(source, bytes, len, source->size - len, &ctx);
	tfs_source_put(source);
}

static void read_json(struct tfs_source *source)
{
	struct tfs_buf text = {0};

	if (source && !tfs_source_load_all(source, &text, &(struct tfs_ctx){0}))
		require_json(tfs_text_in(&text));
	tfs_buf_free(&text);
	tfs_source_put(source);
}

/* These read a whole tensor, and a picture takes longer than most parses. */
static bool is_too_slow(const struct tfs_view *view, const struct tfs_model *model, size_t item)
{
	static unsigned pictures;

	return (view == &tfs_png_view || view == &tfs_stats_view) &&
	       (tfs_tensor_elements(&model->tensors.items[item]) > MOST_MEASURED ||
		(view == &tfs_png_view && pictures++ % PICTURE_EVERY));
}

static void read_view(const struct tfs_view *view, struct tfs_model *model, struct tfs_ctx *ctx)
{
	bool is_json = tfs_text_ends(tfs_text_of(view->items ? view->suffix : view->name), ".json");
	struct tfs_source *source;

	for (size_t i = 0; i < tfs_min(tfs_item_count(model, view->items), MOST_ITEMS); i++)
		if (tfs_view_shows(view, model, i) && !is_too_slow(view, model, i) &&
		    !view->open(model, i, &source, ctx))
			(is_json ? read_json : read_ends)(source);
}

static int find_no_neighbour(struct tfs_model *model, const char *name, struct tfs_ctx *ctx)
{
	(void)model;
	(void)name;
	return tfs_fail(ctx, ENOENT, "missing");
}

static const struct tfs_format *chosen_format(void)
{
	const char *name = getenv("FUZZ_FORMAT");

	for (const struct tfs_format *const *format = tfs_formats; name && *format; format++)
		if (strcmp((*format)->name, name) == 0)
			return *format;
	abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct tfs_runtime *runtime;
	const struct tfs_format *format = chosen_format();
	struct tfs_model_file file = {"model", "model", NULL, source_of(data, size), NULL};
	struct tfs_identity identity;
	struct tfs_ctx ctx = {.listing = true};
	struct tfs_model *model;
	char name[32];

	if (!runtime)
		runtime = tfs_runtime_new(
			&(struct tfs_runtime_config){.cache_bytes = TFS_MIB, .threads = 0});
	model = tfs_model_new(runtime);
	model->format = format->name;
	model->add_neighbour = find_no_neighbour;
	snprintf(name, sizeof(name), "model.%s", format->name);
	if (!tfs_identify(runtime, file.source, name, &identity, &ctx) &&
	    identity.format == format && !identity.compression) {
		tfs_model_add_file(model, &file, &ctx);
		tfs_model_absorb(model, format->read(model, file.source, &ctx), &ctx);
		tfs_model_sort(model, &ctx);
		for (const struct tfs_view *const *view = tfs_views; *view; view++)
			read_view(*view, model, &ctx);
		tfs_model_verify(model, &ctx);
	}
	tfs_model_free(model);
	tfs_source_put(file.source);
	return 0;
}
