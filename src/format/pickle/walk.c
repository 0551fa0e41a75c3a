/*
 * The values form a graph. A tensor is named after every path to it that has no cycle, so a shared
 * value is walked again, unless it turned out to hold no tensor. Work is bounded by the size of the
 * pickle. A path is kept as keys, and only becomes text at a tensor. A second walk then takes
 * each largest value that holds no tensor as metadata.
 */
#include "config.h"

#include "format/pickle/walk.h"

#include <stdlib.h>

#include "base/limits.h"
#include "format/pickle/describe.h"
#include "format/pickle/print.h"

#define FREE_VISITS 250000
#define VISITS_PER_OPCODE 4
#define MAX_TEXT_BYTES TFS_MAX_HEADER_BYTES /* all names and keys together */
/* Metadata besides the top level's numbers and strings: one value, and all together. */
#define MAX_VALUE_BYTES (4 * TFS_MIB)
#define MAX_VALUES_BYTES (16 * TFS_MIB)
/* One part of a name can take five nested values, as from a module to one in its _modules. */
#define MAX_DEPTH (5 * TFS_MAX_NESTING)

enum mark {
	UNSEEN,
	ON_PATH,
	NO_TENSORS
};

/* One part of a name: the key, or where that has no text, the position. */
struct step {
	struct tfs_py *key;
	size_t position;
};

/* What the walk knows of each tensor that it added. */
struct tfs_walk_origin {
	const struct tfs_py *object; /* to compare within one pickle; never read */
	size_t same_names;	     /* later tensors that wanted its name */
};

struct walk {
	struct tfs_walker *walker;
	struct tfs_model *model;
	struct tfs_pickle *pickle;
	struct tfs_ndarray_reader arrays;
	struct tfs_ctx *ctx;
	struct tfs_text prefix; /* unless its `data` is NULL, it stands for path[0] */
	struct step path[TFS_MAX_NESTING];
	size_t path_len;
	size_t depth;
	bool too_deep;
	size_t first_tensor; /* the model's earlier ones are not from this pickle */
	uint64_t found;	     /* tensors, shown or not */
	bool takes_values;   /* the second walk */
	size_t lost_values;
	struct tfs_buf name, json;
};

/* In an object's state, the keys are attributes. */
enum role {
	PLAIN,
	STATE
};

static int visit(struct walk *walk, struct tfs_py *value, enum role role);

static int count_text(struct walk *walk, uint64_t len)
{
	walk->walker->text_bytes += len;
	if (walk->walker->text_bytes > MAX_TEXT_BYTES)
		return tfs_fail(walk->ctx, TFS_ELIMIT,
				"names and metadata are over the limit of %s",
				tfs_size_text(MAX_TEXT_BYTES).text);
	return 0;
}

/* Loads a long string, or long bytes. Any other value is complete already. */
static int fetch(struct walk *walk, struct tfs_py *value)
{
	int rc;

	if ((!tfs_py_is(value, TFS_PY_STRING) && !tfs_py_is(value, TFS_PY_BYTES)) ||
	    value->text.len == tfs_py_span(value)->len)
		return 0;
	rc = count_text(walk, tfs_py_span(value)->len);
	return rc ? rc : tfs_pickle_fetch(walk->pickle, walk->arrays.file.source, value, walk->ctx);
}

static int print_path(struct walk *walk)
{
	int rc = 0;

	tfs_buf_truncate(&walk->name, 0);
	tfs_buf_puts(&walk->name, walk->path_len ? "" : walk->walker->format->root_name);
	for (size_t i = 0; !rc && i < walk->path_len; i++) {
		const struct step *step = &walk->path[i];
		size_t before = walk->name.len;

		rc = fetch(walk, step->key);
		if (rc)
			return rc;
		if (i)
			tfs_buf_putc(&walk->name, '.');
		if (!i && walk->prefix.data)
			tfs_buf_add(&walk->name, walk->prefix.data, walk->prefix.len);
		else if (!step->key || !tfs_py_print_key(step->key, &walk->name))
			tfs_buf_decimal(&walk->name, step->position);
		rc = count_text(walk, walk->name.len - before);
	}
	return rc ? rc : tfs_buf_check(&walk->name, walk->ctx);
}

/* The tensor that has the present name, or NULL. */
static struct tfs_walk_origin *find_origin(struct walk *walk)
{
	const struct tfs_tensor *tensor = tfs_model_find(walk->model, tfs_text_in(&walk->name));

	return tensor ? &walk->walker->origins.items[tensor - walk->model->tensors.items] : NULL;
}

static int number_name(struct walk *walk, struct tfs_walk_origin *first)
{
	size_t len = walk->name.len;
	int rc;

	do {
		tfs_buf_truncate(&walk->name, len);
		tfs_buf_printf(&walk->name, "#%zu", ++first->same_names + 1);
		rc = tfs_buf_check(&walk->name, walk->ctx);
	} while (!rc && find_origin(walk));
	return rc ? rc
		  : tfs_model_warn(walk->model, walk->ctx,
				   "tensor %.*s is numbered, as its name is taken",
				   TFS_QUOTE(tfs_text_in(&walk->name)));
}

static int note_origins(struct walk *walk, const struct tfs_py *object)
{
	while (walk->walker->origins.count < walk->model->tensors.count) {
		struct tfs_walk_origin *origin = TFS_PUSH(&walk->walker->origins);

		if (!origin)
			return tfs_no_memory(walk->ctx);
		origin->object = object;
	}
	return 0;
}

/* A tensor that is unsupported or damaged does not keep the others from being read. */
static int handle_failure(struct walk *walk, int rc)
{
	struct tfs_text name = tfs_text_in(&walk->name);
	struct tfs_ctx *ctx = walk->ctx;

	if (rc == -TFS_EUNSUPPORTED)
		return tfs_model_skip(walk->model, ctx, "tensor %.*s is left out: %s",
				      TFS_QUOTE(name), ctx->error.cause);
	if (tfs_is_damage(rc))
		tfs_error_prefix(ctx, "tensor %.*s", TFS_QUOTE(name));
	if (rc != -TFS_ECORRUPT && rc != -TFS_ETRUNCATED)
		return rc;
	tfs_model_fault(walk->model, &ctx->error);
	return 0;
}

static int add_named(struct walk *walk, const struct tfs_py *value)
{
	struct tfs_text name = tfs_text_in(&walk->name);
	struct tfs_ndarray array = tfs_ndarray_of(value);

	if (array.kind == TFS_NDARRAY_BYTES)
		return tfs_ndarray_add(&walk->arrays, &array, walk->model, name, walk->ctx);
	if (array.kind == TFS_NDARRAY_OBJECTS)
		return tfs_model_skip(walk->model, walk->ctx,
				      "%.*s holds pickled objects and is left out",
				      TFS_QUOTE(name));
	if (array.kind == TFS_NDARRAY_UNSUPPORTED)
		return tfs_fail(walk->ctx, TFS_EUNSUPPORTED,
				"it is an unsupported kind of NumPy array");
	return walk->walker->format->add(walk->walker->arg, walk->model, name, value, walk->ctx);
}

static int add_tensor(struct walk *walk, const struct tfs_py *value)
{
	struct tfs_walk_origin *first;
	int rc;

	if (walk->takes_values)
		return 0;
	rc = print_path(walk);
	first = rc ? NULL : find_origin(walk);
	walk->found++;
	/* Some classes keep each value both as an entry and as an attribute. */
	if (first && first->object == value &&
	    first >= walk->walker->origins.items + walk->first_tensor)
		return 0;
	if (first)
		rc = number_name(walk, first);
	if (!rc)
		rc = handle_failure(walk, add_named(walk, value));
	return rc ? rc : note_origins(walk, value);
}

static bool is_blank(struct tfs_text json)
{
	return tfs_text_is(json, "null") || tfs_text_is(json, "{}") || tfs_text_is(json, "[]");
}

/* The value at the present path becomes metadata. Too much of that never spoils the tensors. */
static int add_value(struct walk *walk, struct tfs_py *value)
{
	struct tfs_walker *walker = walk->walker;
	bool is_top_scalar = walk->path_len == 1 && walk->path[0].key &&
			     value->kind < TFS_PY_TUPLE && value->kind != TFS_PY_BYTES;
	uint64_t *used = is_top_scalar ? &walker->scalar_bytes : &walker->value_bytes;
	uint64_t limit = is_top_scalar ? MAX_TEXT_BYTES : MAX_VALUES_BYTES;
	uint64_t room =
		tfs_min(limit - tfs_min(*used, limit), is_top_scalar ? limit : MAX_VALUE_BYTES);
	int rc;

	tfs_buf_truncate(&walk->json, 0);
	rc = tfs_py_describe(walk->pickle, &walk->arrays, value, room, &walk->json, walk->ctx);
	*used += walk->json.len;
	if (rc == -TFS_ELIMIT) {
		walk->lost_values++;
		return 0;
	}
	if (rc || is_blank(tfs_text_in(&walk->json)))
		return rc;
	rc = print_path(walk);
	*used += walk->name.len + sizeof(struct tfs_metadata);
	return rc ? rc
		  : tfs_model_add_metadata(walk->model, tfs_text_in(&walk->name),
					   tfs_json_in(&walk->json), walk->ctx);
}

static int count_visit(struct walk *walk)
{
	struct tfs_walker *walker = walk->walker;

	if (++walker->visits[walk->takes_values] >
	    FREE_VISITS + VISITS_PER_OPCODE * walker->opcodes)
		return tfs_fail(
			walk->ctx, TFS_ELIMIT,
			"shared references make more paths than the limit of %d and %d for each opcode",
			FREE_VISITS, VISITS_PER_OPCODE);
	return walker->visits[walk->takes_values] % 4096 ? 0 : tfs_check_cancel(walk->ctx);
}

/* For a value that has just added a part to the path. */
static int visit_named(struct walk *walk, struct tfs_py *value)
{
	int rc;

	if (!walk->takes_values || !value ||
	    (value->kind >= TFS_PY_TUPLE && value->mark != NO_TENSORS))
		return visit(walk, value, PLAIN);
	rc = count_visit(walk);
	return rc ? rc : add_value(walk, value);
}

static int visit_under(struct walk *walk, struct step step, struct tfs_py *value)
{
	int rc;

	if (walk->path_len == TFS_MAX_NESTING) {
		walk->too_deep = true;
		return visit(walk, NULL, PLAIN);
	}
	walk->path[walk->path_len++] = step;
	rc = visit_named(walk, value);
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
		struct tfs_py *key = dict->items[i], *value = dict->items[i + 1];

		/* Every state dict has this attribute, with the versions of its modules. */
		if (walk->takes_values && role == STATE &&
		    tfs_text_is(tfs_py_text(key, TFS_PY_STRING), "_metadata"))
			rc = count_visit(walk);
		else if (role == STATE && is_module_table(key))
			rc = visit(walk, value, PLAIN);
		else
			rc = visit_under(walk, (struct step){key, i / 2}, value);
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
	struct tfs_text callable = tfs_py_callable(object);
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
	struct tfs_py_match match = walk->walker->format->match(object);
	int rc;

	if (match.is_tensor)
		rc = add_tensor(walk, object);
	else if (match.wrapped)
		rc = visit(walk, match.wrapped, PLAIN);
	else
		rc = visit_arguments(walk, object);
	if (!rc)
		rc = visit_state(walk, match.attributes);
	for (size_t part = TFS_PY_ENTRIES; !rc && part <= TFS_PY_ELEMENTS; part++)
		if (object->items[part])
			rc = visit(walk, object->items[part], PLAIN);
	return rc ? rc : visit_state(walk, object->items[TFS_PY_STATE]);
}

/* Names each item of an object array after its index along each axis. */
static int visit_cells(struct walk *walk, const struct tfs_ndarray *array)
{
	size_t rank = tfs_py_length(array->shape), outer = walk->path_len;
	uint64_t shape[TFS_MAX_RANK], elements;
	int rc = 0;

	if (rank > TFS_MAX_RANK || outer + rank > TFS_MAX_NESTING ||
	    !tfs_py_u64s(array->shape, shape, rank) ||
	    !tfs_shape_elements(shape, rank, &elements) || elements != array->data->count)
		return 0;
	if (!rank)
		return visit(walk, array->data->items[0], PLAIN);
	walk->path_len += rank;
	for (size_t i = 0; !rc && i < elements; i++) {
		for (size_t axis = rank, rest = i; axis--; rest /= shape[axis])
			walk->path[outer + axis] = (struct step){NULL, rest % shape[axis]};
		rc = visit_named(walk, array->data->items[i]);
	}
	walk->path_len = outer;
	return rc;
}

/* For an array that is no tensor itself. With no tensor in it, it counts as left out. */
static int visit_inside_array(struct walk *walk, const struct tfs_py *object,
			      const struct tfs_ndarray *array)
{
	uint64_t found = walk->found;
	int rc;

	if (array->kind == TFS_NDARRAY_OBJECTS)
		rc = visit_cells(walk, array);
	else
		rc = walk->takes_values ? 0 : visit_state(walk, object->items[TFS_PY_STATE]);
	if (rc || (walk->found != found && array->kind == TFS_NDARRAY_OBJECTS))
		return rc;
	return add_tensor(walk, object);
}

static int visit_call(struct walk *walk, const struct tfs_py *object)
{
	struct tfs_ndarray array = tfs_ndarray_of(object);

	switch (array.kind) {
	case TFS_NDARRAY_NONE:
		return visit_object(walk, object);
	case TFS_NDARRAY_SCALAR:
		return 0;
	case TFS_NDARRAY_BYTES:
		return add_tensor(walk, object);
	default:
		return visit_inside_array(walk, object, &array);
	}
}

static int visit_content(struct walk *walk, struct tfs_py *value, enum role role)
{
	switch (value->kind) {
	case TFS_PY_DICT:
		return visit_entries(walk, value, role);
	case TFS_PY_OBJECT:
		return visit_call(walk, value);
	case TFS_PY_PERSISTENT:
		return walk->walker->format->match(value).is_tensor ? add_tensor(walk, value) : 0;
	default:
		return visit_items(walk, value);
	}
}

static int visit(struct walk *walk, struct tfs_py *value, enum role role)
{
	uint64_t found = walk->found;
	int rc = count_visit(walk);
	enum mark before;

	if (rc || !value || value->kind < TFS_PY_TUPLE || value->mark == ON_PATH ||
	    (value->mark == NO_TENSORS && !walk->takes_values))
		return rc;
	if (walk->depth == MAX_DEPTH) {
		walk->too_deep = true;
		return 0;
	}
	before = value->mark;
	value->mark = ON_PATH;
	walk->depth++;
	rc = visit_content(walk, value, role);
	walk->depth--;
	value->mark = walk->found == found && !walk->takes_values ? NO_TENSORS : before;
	return rc;
}

/* Values that are lost count as left out only where they are all that there is to compare. */
static int take_values(struct walk *walk)
{
	struct tfs_py *root = walk->pickle->root;
	bool too_deep = walk->too_deep;
	int rc;

	walk->takes_values = true;
	rc = root && (root->kind < TFS_PY_TUPLE || tfs_ndarray_of(root).kind == TFS_NDARRAY_SCALAR)
		     ? add_value(walk, root)
		     : visit(walk, root, PLAIN);
	walk->too_deep = too_deep;
	if (rc != -TFS_ELIMIT && (rc || !walk->lost_values))
		return rc;
	walk->model->skipped_count += !walk->found;
	return tfs_model_warn(
		walk->model, walk->ctx,
		"values that are no tensors, and are over the limits on size or nesting, are left out of the metadata");
}

static int walk_from_root(struct walk *walk)
{
	int rc = note_origins(walk, NULL);

	if (!rc)
		rc = visit(walk, walk->pickle->root, PLAIN);
	if (!rc)
		rc = take_values(walk);
	if (rc || !walk->too_deep)
		return rc;
	tfs_error_set(walk->ctx, TFS_ELIMIT, "values are nested deeper than the limit of %d",
		      TFS_MAX_NESTING);
	tfs_model_fault(walk->model, &walk->ctx->error);
	return 0;
}

int tfs_walk_pickle(struct tfs_walker *walker, struct tfs_pickle *pickle, struct tfs_storage file,
		    struct tfs_text prefix, struct tfs_ctx *ctx)
{
	struct walk walk = {.walker = walker,
			    .model = walker->model,
			    .pickle = pickle,
			    .arrays = {.file = file},
			    .ctx = ctx,
			    .prefix = prefix,
			    .path_len = prefix.data != NULL,
			    .first_tensor = walker->model->tensors.count};
	int rc;

	walker->opcodes += pickle->opcodes;
	rc = walk_from_root(&walk);
	tfs_ndarray_reader_free(&walk.arrays);
	tfs_buf_free(&walk.name);
	tfs_buf_free(&walk.json);
	return rc;
}

void tfs_walker_free(struct tfs_walker *walker)
{
	free(walker->origins.items);
}
