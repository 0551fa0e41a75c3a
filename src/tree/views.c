/* What lies in a model's directory, and which view makes each file. */
#include "config.h"

#include "stream/stream.h"
#include "tree/internal.h"

#define EVERY_VIEW UINT16_MAX

static const char *const section_names[TFS_SECTION_COUNT] = {
	[TFS_SECTION_SUMMARY] = "model.json", [TFS_SECTION_TABLE] = "tensors.tsv",
	[TFS_SECTION_EXPORT] = "export",      [TFS_SECTION_FILES] = "files",
	[TFS_SECTION_ARRAYS] = "arrays",      [TFS_SECTION_ERRORS] = "errors.txt",
};

const struct tfs_view *tfs_section_view(enum tfs_section_id section)
{
	return section >= TFS_SECTION_VIEWS && section < TFS_SECTION_EXPORT
		       ? tfs_views[section - TFS_SECTION_VIEWS]
		       : NULL;
}

const char *tfs_section_name(enum tfs_section_id section)
{
	return tfs_section_view(section) ? tfs_section_view(section)->name : section_names[section];
}

const char *tfs_section_suffix(enum tfs_section_id section)
{
	if (tfs_section_view(section))
		return tfs_section_view(section)->suffix;
	return section == TFS_SECTION_ARRAYS ? ".json" : "";
}

bool tfs_section_is_directory(enum tfs_section_id section)
{
	return section != TFS_SECTION_SUMMARY && section != TFS_SECTION_TABLE &&
	       section != TFS_SECTION_ERRORS;
}

/* The sections that `views=` can switch off lie in the order of their bits. */
static unsigned view_bit(enum tfs_section_id section)
{
	return section >= TFS_SECTION_VIEWS && section <= TFS_SECTION_FILES
		       ? 1U << (section - TFS_SECTION_VIEWS)
		       : EVERY_VIEW;
}

bool tfs_section_exists(const struct tfs_loaded *loaded, enum tfs_section_id section)
{
	if (section == TFS_SECTION_ERRORS)
		return loaded->model->fault_count > 0;
	if (section == TFS_SECTION_ARRAYS)
		return loaded->has_arrays;
	if (section == TFS_SECTION_EXPORT && loaded->model->opened_with_faults)
		return false;
	return section < TFS_SECTION_VIEWS ||
	       (loaded->node->tree->config.views & view_bit(section));
}

bool tfs_section_shows(enum tfs_section_id section, const struct tfs_name_node *node)
{
	return node->views & view_bit(section);
}

static int add_tensors(const struct tfs_model *model, struct tfs_name_tree *names,
		       struct tfs_ctx *ctx)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < model->tensors.count; i++) {
		unsigned views = 0;

		for (unsigned view = 0; view < TFS_VIEW_COUNT; view++)
			views |= (unsigned)tfs_view_shows(tfs_views[view], &model->tensors.items[i])
				 << view;
		rc = tfs_name_tree_add(names, model->tensors.items[i].name, i, views, ctx);
	}
	return rc;
}

static int add_names(const struct tfs_model *model, enum tfs_section_id section,
		     struct tfs_name_tree *names, struct tfs_ctx *ctx)
{
	int rc = 0;

	if (tfs_section_view(section))
		return add_tensors(model, names, ctx);
	names->verbatim = section != TFS_SECTION_ARRAYS;
	if (section == TFS_SECTION_EXPORT)
		return tfs_name_tree_add(names, tfs_text_of(TFS_EXPORT_NAME), 0, EVERY_VIEW, ctx);
	for (size_t i = 0; !rc && section == TFS_SECTION_FILES && i < model->files.count; i++)
		if (model->files.items[i].source)
			rc = tfs_name_tree_add(names, tfs_text_of(model->files.items[i].shown_name),
					       i, EVERY_VIEW, ctx);
	for (size_t i = 0; !rc && section == TFS_SECTION_ARRAYS && i < model->metadata.count; i++)
		if (model->metadata.items[i].long_count)
			rc = tfs_name_tree_add(names, model->metadata.items[i].key, i, EVERY_VIEW,
					       ctx);
	return rc;
}

static struct tfs_lazy_names *names_of(const struct tfs_inode *place)
{
	struct tfs_loaded *loaded = place->loaded;

	if (tfs_section_view(place->section))
		return &loaded->tensors;
	if (place->section == TFS_SECTION_EXPORT)
		return &loaded->export;
	return place->section == TFS_SECTION_FILES ? &loaded->files : &loaded->arrays;
}

int tfs_section_names(const struct tfs_inode *place, const struct tfs_name_tree **names,
		      struct tfs_ctx *ctx)
{
	struct tfs_lazy_names *lazy = names_of(place);
	int rc = 0;

	*names = &lazy->tree;
	if (lazy->built)
		return 0;
	pthread_mutex_lock(&place->loaded->lock);
	if (!lazy->built) {
		rc = add_names(place->loaded->model, place->section, &lazy->tree, ctx);
		if (!rc)
			rc = tfs_name_tree_finish(&lazy->tree, ctx);
		if (rc)
			tfs_name_tree_free(&lazy->tree);
		lazy->built = !rc;
	}
	pthread_mutex_unlock(&place->loaded->lock);
	return tfs_loaded_fault(place->loaded, rc, ctx);
}

const struct tfs_name_node *tfs_section_node(const struct tfs_inode *place)
{
	return place->index ? &names_of(place)->tree.nodes.items[place->index] : NULL;
}

static int open_file(const struct tfs_model *model, const struct tfs_model_file *file,
		     struct tfs_source **source, struct tfs_ctx *ctx)
{
	uint64_t size;
	int rc =
		model->opened_with_faults ? tfs_stream_afford(file->source, TFS_NEED_SIZE, ctx) : 0;

	if (!rc)
		rc = tfs_source_size(file->source, &size, ctx);
	if (rc) {
		tfs_error_set_file(ctx, file->name);
		return rc;
	}
	*source = tfs_named_slice_new(file->source, 0, size, file->name);
	return *source ? 0 : tfs_no_memory(ctx);
}

int tfs_section_open(const struct tfs_inode *place, struct tfs_source **source, struct tfs_ctx *ctx)
{
	struct tfs_model *model = place->loaded->model;
	size_t item = place->index ? tfs_section_node(place)->item : 0;

	*source = NULL;
	switch (place->section) {
	case TFS_SECTION_SUMMARY:
		return tfs_open_summary(model, source, ctx);
	case TFS_SECTION_TABLE:
		return tfs_open_table(model, source, ctx);
	case TFS_SECTION_EXPORT:
		return tfs_open_export(model, source, ctx);
	case TFS_SECTION_FILES:
		return open_file(model, &model->files.items[item], source, ctx);
	case TFS_SECTION_ARRAYS:
		return tfs_open_array(&model->metadata.items[item], source, ctx);
	case TFS_SECTION_ERRORS:
		return tfs_open_errors(model, source, ctx);
	default:
		*source =
			tfs_section_view(place->section)->open(model, &model->tensors.items[item]);
		return *source ? 0 : tfs_no_memory(ctx);
	}
}

/* Where the size of a file that takes long to generate is remembered; otherwise `spare`. */
static _Atomic uint64_t *known_size(const struct tfs_inode *place, _Atomic uint64_t *spare)
{
	if (place->section == TFS_SECTION_ARRAYS)
		return &place->loaded->array_sizes[tfs_section_node(place)->item];
	if (place->section < TFS_SECTION_VIEWS || place->section == TFS_SECTION_EXPORT)
		return &place->loaded->sizes[place->section];
	return spare;
}

int tfs_section_size(const struct tfs_inode *place, uint64_t *size, struct tfs_ctx *ctx)
{
	_Atomic uint64_t spare = 0, *known = known_size(place, &spare);
	struct tfs_source *source;
	int rc;

	*size = *known;
	if (*size)
		return 0;
	rc = tfs_section_open(place, &source, ctx);
	if (!source) {
		tfs_loaded_fault(place->loaded, rc, ctx);
		/* It stays listed and fails to open. Some tools would not open an empty file. */
		*size = 1;
		return tfs_is_damage(rc) ? 0 : rc;
	}
	*known = *size = source->size;
	tfs_source_put(source);
	return 0;
}
