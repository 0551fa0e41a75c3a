/*
 * The values form a graph. A tensor is named after every path to it that has no cycle, so a shared
 * value is walked again, unless it turned out to hold no tensor. Work is bounded by the size of the
 * pickle. A path is kept as keys, and only becomes text at a tensor.
 */
#include "config.h"

#include "format/pytorch/walk.h"

#include <stdlib.h>

#include "base/limits.h"
#include "format/pytorch/rebuild.h"
#include "format/pytorch/scalar.h"

#define FREE_VISITS 250000
#define VISITS_PER_OPCODE 4
#define MAX_TEXT_BYTES TFS_MAX_HEADER_BYTES /* all names and metadata together */
/* A key can stand for several levels: a module, its state, its table and the entries of that. */
#define MAX_DEPTH (5 * TFS_MAX_NESTING)

enum mark {
	UNSEEN,
	ON_PATH,
	BARREN
};

/* One part of a name: the key, or where that has no text, the position. */
struct step {
	const struct tfs_py *key;
	size_t position;
};

/* What the walk knows of each tensor that it added. */
struct origin {
	const struct tfs_py *object;
	size_t namesakes;
};

struct walk {
	struct tfs_model *model;
	const struct tfs_torch_storages *storages;
	struct tfs_ctx *ctx;
	struct step path[TFS_MAX_NESTING];
	size_t path_len;
	size_t depth;
	bool too_deep;
	uint64_t found, visits, max_visits, text_bytes;
	struct tfs_buf name, json;
	TFS_ARRAY(struct origin) origins; /* one for each of the model's tensors */
};

/* In an object's state, the keys are attributes. */
enum role {
	PLAIN,
	STATE
};

static int visit(struct walk *walk, struct tfs_py *value, enum role role);

static int count_text(struct walk *walk, size_t len)
{
	walk->text_bytes += len;
	if (walk->text_bytes > MAX_TEXT_BYTES)
		return tfs_fail(walk->ctx, TFS_ELIMIT,
				"names and metadata are over the limit of %s",
				tfs_size_text(MAX_TEXT_BYTES).text);
	return 0;
}

static int print_path(struct walk *walk)
{
	int rc = 0;

	tfs_buf_truncate(&walk->name, 0);
	tfs_buf_puts(&walk->name, walk->path_len ? "" : "tensor");
	for (size_t i = 0; !rc && i < walk->path_len; i++) {
		const struct step *step = &walk->path[i];
		size_t before = walk->name.len;

		if (i)
			tfs_buf_putc(&walk->name, '.');
		if (!step->key || !tfs_py_print_key(step->key, &walk->name))
			tfs_buf_decimal(&walk->name, step->position);
		rc = count_text(walk, walk->name.len - before);
	}
	return rc ? rc : tfs_buf_check(&walk->name, walk->ctx);
}

/* The tensor that has the present name, or NULL. */
static struct origin *holder(struct walk *walk)
{
	const struct tfs_tensor *tensor = tfs_model_find(walk->model, tfs_text_in(&walk->name));

	return tensor ? &walk->origins.items[tensor - walk->model->tensors.items] : NULL;
}

static int number_name(struct walk *walk, struct origin *first)
{
	size_t len = walk->name.len;
	int rc;

	do {
		tfs_buf_truncate(&walk->name, len);
		tfs_buf_printf(&walk->name, "#%zu", ++first->namesakes + 1);
		rc = tfs_buf_check(&walk->name, walk->ctx);
	} while (!rc && holder(walk));
	return rc ? rc
		  : tfs_model_warn(walk->model, walk->ctx,
				   "tensor %.*s is numbered, as its name is taken",
				   TFS_QUOTE(tfs_text_in(&walk->name)));
}

static int note_origins(struct walk *walk, const struct tfs_py *object)
{
	while (walk->origins.count < walk->model->tensors.count) {
		struct origin *origin = TFS_PUSH(&walk->origins);

		if (!origin)
			return tfs_no_memory(walk->ctx);
		origin->object = object;
	}
	return 0;
}

static int add_tensor(struct walk *walk, const struct tfs_py *object,
		      const struct tfs_rebuild *call)
{
	int rc = print_path(walk);
	struct origin *first = rc ? NULL : holder(walk);

	walk->found++;
	/* Some classes keep each value both as an entry and as an attribute. */
	if (first && first->object == object)
		return 0;
	if (first)
		rc = number_name(walk, first);
	if (!rc)
		rc = tfs_rebuild_add(walk->model, tfs_text_in(&walk->name), call, walk->storages,
				     walk->ctx);
	return rc ? rc : note_origins(walk, object);
}

static int note_bare_storage(struct walk *walk, const struct tfs_py *value)
{
	struct tfs_torch_reference reference;
	int rc;

	if (!tfs_torch_parse_reference(value, &reference))
		return 0;
	rc = print_path(walk);
	return rc ? rc
		  : tfs_model_warn(walk->model, walk->ctx,
				   "%.*s is a storage without a shape and is left out",
				   TFS_QUOTE(tfs_text_in(&walk->name)));
}

static int add_metadata(struct walk *walk, const struct tfs_py *value)
{
	int rc;

	tfs_buf_truncate(&walk->json, 0);
	if (!tfs_py_print_json(value, &walk->json))
		return 0;
	rc = tfs_buf_check(&walk->json, walk->ctx);
	if (!rc)
		rc = count_text(walk, walk->json.len);
	if (!rc)
		rc = print_path(walk);
	return rc ? rc
		  : tfs_model_add_metadata(walk->model, tfs_text_in(&walk->name),
					   tfs_json_in(&walk->json), walk->ctx);
}

static int visit_under(struct walk *walk, struct step step, struct tfs_py *value)
{
	int rc = 0;

	if (walk->path_len == TFS_MAX_NESTING) {
		walk->too_deep = true;
		return visit(walk, NULL, PLAIN);
	}
	walk->path[walk->path_len++] = step;
	if (walk->path_len == 1 && step.key && value)
		rc = add_metadata(walk, value);
	if (!rc)
		rc = visit(walk, value, PLAIN);
	walk->path_len--;
	return rc;
}

static int visit_items(struct walk *walk, const struct tfs_py *sequence)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < sequence->count; i++)
		rc = visit_under(walk, (struct step){NULL, i}, sequence->items[i]);
	return rc;
}

static bool is_module_table(const struct tfs_py *key)
{
	struct tfs_text name = tfs_py_text(key, TFS_PY_STRING);

	return tfs_text_is(name, "_modules") || tfs_text_is(name, "_parameters") ||
	       tfs_text_is(name, "_buffers");
}

static int visit_entries(struct walk *walk, const struct tfs_py *dict, enum role role)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < dict->count; i += 2) {
		if (role == STATE && is_module_table(dict->items[i]))
			rc = visit(walk, dict->items[i + 1], PLAIN);
		else
			rc = visit_under(walk, (struct step){dict->items[i], i / 2},
					 dict->items[i + 1]);
	}
	return rc;
}

/* Python 2 makes an OrderedDict from a list of [key, value]. */
static int visit_pairs(struct walk *walk, const struct tfs_py *pairs)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < pairs->count; i++)
		rc = visit_under(walk, (struct step){tfs_py_item(pairs->items[i], 0), i},
				 tfs_py_item(pairs->items[i], 1));
	return rc;
}

/* A call that only wraps one container, as set(list) does, adds nothing to a name. */
static int visit_arguments(struct walk *walk, const struct tfs_py *object)
{
	struct tfs_text callable = tfs_py_text(object->items[TFS_PY_CALLABLE], TFS_PY_GLOBAL);
	struct tfs_py *arguments = object->items[TFS_PY_ARGUMENTS];
	struct tfs_py *first = tfs_py_item(arguments, 0);

	if (tfs_text_is(callable, "collections.OrderedDict") && tfs_py_is_sequence(first))
		return visit_pairs(walk, first);
	/* Protocol 1 makes a subclass from (class, base, content). */
	if (tfs_text_is(callable, "copy_reg._reconstructor"))
		return visit(walk, tfs_py_item(arguments, 2), PLAIN);
	if (tfs_text_is(callable, "torch.jit._pickle.restore_type_tag") ||
	    ((tfs_py_is_sequence(first) || tfs_py_is(first, TFS_PY_DICT)) && arguments->count == 1))
		return visit(walk, first, PLAIN);
	return visit(walk, arguments, PLAIN);
}

/* The state of an object with slots is a pair: its other attributes or None, and the slots. */
static int visit_state(struct walk *walk, struct tfs_py *state)
{
	struct tfs_py *first = tfs_py_item(state, 0), *slots = tfs_py_item(state, 1);
	int rc;

	if (!state)
		return 0;
	if (state->kind != TFS_PY_TUPLE || state->count != 2 || !tfs_py_is(slots, TFS_PY_DICT) ||
	    (!tfs_py_is(first, TFS_PY_DICT) && !tfs_py_is(first, TFS_PY_NONE)))
		return visit(walk, state, STATE);
	rc = visit(walk, first, STATE);
	return rc ? rc : visit(walk, slots, STATE);
}

static int visit_object(struct walk *walk, const struct tfs_py *object)
{
	struct tfs_rebuild call = tfs_rebuild_of(object);
	int rc;

	if (call.kind == TFS_REBUILD_NONE)
		rc = visit_arguments(walk, object);
	else if (call.kind == TFS_REBUILD_WRAPPER)
		rc = visit(walk, tfs_py_item(call.arguments, 0), PLAIN);
	else
		rc = add_tensor(walk, object, &call);
	if (!rc)
		rc = visit_state(walk, call.attributes);
	for (size_t part = TFS_PY_ENTRIES; !rc && part <= TFS_PY_ELEMENTS; part++)
		if (object->items[part])
			rc = visit(walk, object->items[part], PLAIN);
	return rc ? rc : visit_state(walk, object->items[TFS_PY_STATE]);
}

static int visit_content(struct walk *walk, struct tfs_py *value, enum role role)
{
	switch (value->kind) {
	case TFS_PY_DICT:
		return visit_entries(walk, value, role);
	case TFS_PY_OBJECT:
		return visit_object(walk, value);
	case TFS_PY_PERSISTENT:
		return note_bare_storage(walk, value);
	default:
		return visit_items(walk, value);
	}
}

static int count_visit(struct walk *walk)
{
	if (++walk->visits > walk->max_visits)
		return tfs_fail(
			walk->ctx, TFS_ELIMIT,
			"shared references make more paths than the limit of %d and %d for each opcode",
			FREE_VISITS, VISITS_PER_OPCODE);
	return walk->visits % 4096 ? 0 : tfs_check_cancel(walk->ctx);
}

static int visit(struct walk *walk, struct tfs_py *value, enum role role)
{
	uint64_t found = walk->found;
	int rc = count_visit(walk);

	if (rc || !value || value->kind < TFS_PY_TUPLE || value->mark != UNSEEN)
		return rc;
	if (walk->depth == MAX_DEPTH) {
		walk->too_deep = true;
		return 0;
	}
	value->mark = ON_PATH;
	walk->depth++;
	rc = visit_content(walk, value, role);
	walk->depth--;
	value->mark = walk->found == found ? BARREN : UNSEEN;
	return rc;
}

int tfs_torch_walk(struct tfs_model *model, const struct tfs_pickle *pickle,
		   const struct tfs_torch_storages *storages, const char *prefix,
		   struct tfs_ctx *ctx)
{
	struct tfs_py top = {TFS_PY_STRING, .text = tfs_text_of(prefix)};
	struct walk walk = {.model = model,
			    .storages = storages,
			    .ctx = ctx,
			    .path = {{.key = &top}},
			    .path_len = top.text.len != 0,
			    .max_visits = FREE_VISITS + VISITS_PER_OPCODE * pickle->opcodes};
	int rc = note_origins(&walk, NULL);

	if (!rc)
		rc = visit(&walk, pickle->root, PLAIN);
	if (rc)
		tfs_model_clear_tensors(model);
	else if (walk.too_deep)
		rc = tfs_fail(ctx, TFS_ELIMIT, "values are nested deeper than the limit of %d",
			      TFS_MAX_NESTING);
	tfs_buf_free(&walk.name);
	tfs_buf_free(&walk.json);
	free(walk.origins.items);
	return rc;
}
