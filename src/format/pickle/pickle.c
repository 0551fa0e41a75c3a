/*
 * A pickle is a program for a stack machine: opcodes of one byte, some with an operand, up to a
 * STOP. Marks on the stack delimit the items of containers, and a memo lets values be used again.
 * Protocols 1 to 5 are read, and what Python 3 writes in protocol 0.
 */
#include "config.h"

#include "format/pickle/pickle.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/limits.h"
#include "format/pickle/heap.h"
#include "format/pickle/memo.h"
#include "format/pickle/opcodes.h"
#include "format/pickle/print.h"
#include "source/input.h"

/* A tensor takes about 32 opcodes and 700 bytes of values. */
#define FREE_OPCODES 32000000
#define FREE_VALUE_BYTES (512 * TFS_MIB)
#define OPCODES_PER_MEMBER 48
#define VALUE_BYTES_PER_MEMBER TFS_KIB
#define MAX_LINE_BYTES 4096
#define MAX_PROTOCOL 5
#define MEMO_SLACK 256

struct machine {
	struct tfs_pickle *pickle;
	struct tfs_ctx *ctx;
	struct tfs_input input;
	uint64_t start, skipped_bytes;
	uint64_t max_opcodes;
	struct tfs_py_heap heap;
	TFS_ARRAY(struct tfs_py *) stack;
	TFS_ARRAY(uint32_t) marks; /* heights of the stack */
	struct tfs_py_memo memo;
	struct tfs_buf line;
	bool stopped;
};

static int damaged(struct machine *machine, const char *how)
{
	return tfs_corrupt(machine->ctx, "the pickle is damaged: %s", how);
}

static inline int take(struct machine *machine, uint64_t len, const uint8_t **bytes)
{
	uint64_t taken = machine->input.offset - machine->start - machine->skipped_bytes;
	int rc = 0;

	if (!tfs_fits(taken, len, TFS_MAX_HEADER_BYTES))
		return tfs_fail(machine->ctx, TFS_ELIMIT, "the pickle is over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	if (len > tfs_input_left(&machine->input) && taken + len > TFS_SMALL_PICKLE_BYTES)
		rc = tfs_source_check_inflation(machine->input.source, taken + len, machine->ctx);
	return rc ? rc : tfs_input_take(&machine->input, len, bytes, machine->ctx);
}

/* Appends a line, without its end, to `line`. */
static int take_line(struct machine *machine, size_t max_bytes)
{
	const uint8_t *byte;
	int rc;

	while (!(rc = take(machine, 1, &byte)) && *byte != '\n') {
		tfs_buf_putc(&machine->line, (char)*byte);
		if (machine->line.len > max_bytes)
			return damaged(machine, "a line has no end");
	}
	return rc ? rc : tfs_buf_check(&machine->line, machine->ctx);
}

static int failure(const struct machine *machine)
{
	return -machine->ctx->error.code;
}

/* A NULL value is a failure that the context explains. */
static int push(struct machine *machine, struct tfs_py *value)
{
	struct tfs_py **slot = value ? TFS_PUSH(&machine->stack) : NULL;

	if (!slot)
		return value ? tfs_no_memory(machine->ctx) : failure(machine);
	*slot = value;
	return 0;
}

static int push_new(struct machine *machine, struct tfs_py content)
{
	return push(machine, tfs_py_new(&machine->heap, content, machine->ctx));
}

static int push_span(struct machine *machine, enum tfs_py_kind kind, uint64_t offset, uint64_t len,
		     struct tfs_text text)
{
	return push(machine,
		    tfs_py_new_text(&machine->heap, kind, offset, len, text, machine->ctx));
}

static int push_text(struct machine *machine, enum tfs_py_kind kind, struct tfs_text text)
{
	return push_span(machine, kind, TFS_UNKNOWN, text.len, text);
}

static int push_container(struct machine *machine, enum tfs_py_kind kind,
			  struct tfs_py *const *items, size_t count)
{
	struct tfs_py *container =
		tfs_py_new(&machine->heap, (struct tfs_py){.kind = kind}, machine->ctx);
	int rc = container ? tfs_py_extend(&machine->heap, container, items, count, machine->ctx)
			   : failure(machine);

	return rc ? rc : push(machine, container);
}

/* The number of values above the last mark. */
static size_t height(const struct machine *machine)
{
	size_t marks = machine->marks.count;

	return machine->stack.count - (marks ? machine->marks.items[marks - 1] : 0);
}

static struct tfs_py *top(const struct machine *machine)
{
	return machine->stack.items[machine->stack.count - 1];
}

/* The values stay where they are until the next push. */
static struct tfs_py **pop(struct machine *machine, size_t count)
{
	machine->stack.count -= count;
	return &machine->stack.items[machine->stack.count];
}

static int push_mark(struct machine *machine)
{
	uint32_t *mark = TFS_PUSH(&machine->marks);

	if (!mark)
		return tfs_no_memory(machine->ctx);
	*mark = (uint32_t)machine->stack.count;
	return 0;
}

/* With nothing above it, the mark itself is dropped. */
static int discard(struct machine *machine)
{
	if (height(machine))
		machine->stack.count--;
	else if (machine->marks.count)
		machine->marks.count--;
	else
		return damaged(machine, "its stack runs empty");
	return 0;
}

static int push_integer(struct machine *machine, enum tfs_py_kind kind, int64_t integer)
{
	return push_new(machine, (struct tfs_py){kind, .integer = integer});
}

static int push_float(struct machine *machine, uint64_t little_endian_bits)
{
	double real = tfs_double_of_bits(__builtin_bswap64(little_endian_bits));

	return push_new(machine, (struct tfs_py){TFS_PY_FLOAT, .real = real});
}

/* If the source ends within the value, reading the next opcode fails. */
static int skip_long(struct machine *machine, uint64_t len)
{
	if (!tfs_fits(machine->input.offset, len, TFS_MAX_FILE_BYTES / 2))
		return damaged(machine, "a value is longer than any file");
	machine->input.offset += len;
	machine->skipped_bytes += len;
	return 0;
}

static int push_counted(struct machine *machine, enum tfs_py_kind kind, uint64_t len)
{
	uint64_t offset = machine->input.offset, bits;
	const uint8_t *bytes;
	int rc;

	if (kind != TFS_PY_BIG_INT && len > TFS_PY_SHORT_BYTES) {
		rc = skip_long(machine, len);
		return rc ? rc : push_span(machine, kind, offset, len, tfs_text_of(""));
	}
	rc = take(machine, len, &bytes);
	if (rc)
		return rc;
	if (kind != TFS_PY_BIG_INT || len > sizeof(bits))
		return push_span(machine, kind, offset, len,
				 (struct tfs_text){(const char *)bytes, len});
	bits = tfs_load_uint(bytes, len, false);
	if (len && len < sizeof(bits) && bytes[len - 1] >> 7)
		bits |= UINT64_MAX << 8 * len;
	return push_integer(machine, TFS_PY_INT, (int64_t)bits);
}

/* Before protocol 2, "00" and "01" are the booleans. An integer over 64 bits stays as its digits.
 */
static int push_decimal(struct machine *machine)
{
	struct tfs_text line;
	int64_t integer;
	int rc = take_line(machine, MAX_LINE_BYTES);

	if (rc)
		return rc;
	line = tfs_text_in(&machine->line);
	errno = 0;
	integer = strtoll(line.data, NULL, 10);
	if (errno)
		return push_text(machine, TFS_PY_BYTES,
				 (struct tfs_text){line.data, strcspn(line.data, "L")});
	return push_integer(machine,
			    line.len == 2 && line.data[0] == '0' && line.data[1] != 'L'
				    ? TFS_PY_BOOL
				    : TFS_PY_INT,
			    integer);
}

static int push_decimal_float(struct machine *machine)
{
	int rc = take_line(machine, MAX_LINE_BYTES);
	double real = strtod(tfs_buf_text(&machine->line), NULL);

	return rc ? rc : push_new(machine, (struct tfs_py){TFS_PY_FLOAT, .real = real});
}

static int push_escaped(struct machine *machine)
{
	struct tfs_buf utf8 = {0};
	int rc = take_line(machine, TFS_MAX_HEADER_BYTES);

	if (!rc && !tfs_py_print_unescaped(tfs_text_in(&machine->line), &utf8))
		rc = damaged(machine, "an escape is malformed");
	if (!rc)
		rc = tfs_buf_check(&utf8, machine->ctx);
	if (!rc)
		rc = push_text(machine, TFS_PY_STRING, tfs_text_in(&utf8));
	tfs_buf_free(&utf8);
	return rc;
}

static int push_global(struct machine *machine)
{
	int rc = take_line(machine, MAX_LINE_BYTES);

	tfs_buf_putc(&machine->line, '.');
	if (!rc)
		rc = take_line(machine, MAX_LINE_BYTES);
	return rc ? rc : push_text(machine, TFS_PY_GLOBAL, tfs_text_in(&machine->line));
}

static int join_global(struct machine *machine, struct tfs_py *const *names)
{
	struct tfs_text module = tfs_py_text(names[0], TFS_PY_STRING);
	struct tfs_text name = tfs_py_text(names[1], TFS_PY_STRING);
	int rc;

	tfs_buf_add(&machine->line, module.data, tfs_min(module.len, MAX_LINE_BYTES));
	tfs_buf_putc(&machine->line, '.');
	tfs_buf_add(&machine->line, name.data, tfs_min(name.len, MAX_LINE_BYTES));
	rc = tfs_buf_check(&machine->line, machine->ctx);
	return rc ? rc : push_text(machine, TFS_PY_GLOBAL, tfs_text_in(&machine->line));
}

static int fold_or_extend(struct machine *machine, struct tfs_py *container, struct tfs_py **items,
			  size_t count)
{
	const struct tfs_pickle *pickle = machine->pickle;
	size_t width = container->kind == TFS_PY_DICT ? 2 : 1, kept = 0;

	for (struct tfs_py **item = items; item < items + count; item += width) {
		int rc = item[0]->shared || item[width - 1]->shared
				 ? 0
				 : pickle->fold(pickle->fold_arg, container, item, machine->ctx);

		if (rc < 0)
			return rc;
		for (size_t i = 0; i < width; i++)
			if (rc == TFS_PY_FOLDED)
				tfs_py_release(&machine->heap, item[i]);
			else
				items[kept++] = item[i];
	}
	return tfs_py_extend(&machine->heap, container, items, kept, machine->ctx);
}

/* Adds to the list or dict on the stack, or to an object that acts as one. */
static int fill(struct machine *machine, enum tfs_py_kind kind, struct tfs_py **items, size_t count)
{
	struct tfs_py *target = top(machine);

	if (target->kind == TFS_PY_OBJECT) {
		struct tfs_py **part =
			&target->items[kind == TFS_PY_DICT ? TFS_PY_ENTRIES : TFS_PY_ELEMENTS];

		if (!*part)
			*part = tfs_py_new(&machine->heap, (struct tfs_py){.kind = kind},
					   machine->ctx);
		target = *part;
	}
	if (!target)
		return failure(machine);
	if (target->kind != kind)
		return damaged(machine, "it adds items to what cannot hold them");
	return machine->pickle->fold
		       ? fold_or_extend(machine, target, items, count)
		       : tfs_py_extend(&machine->heap, target, items, count, machine->ctx);
}

/* `given` is the callable, the arguments and perhaps the keyword arguments. */
static int push_object(struct machine *machine, struct tfs_py *const *given, size_t count)
{
	struct tfs_py *parts[TFS_PY_PARTS] = {0};

	memcpy(parts, given, count * sizeof(*given));
	return push_container(machine, TFS_PY_OBJECT, parts, TFS_PY_PARTS);
}

/* From a class and its arguments one by one, as Python 2 writes its old kind of class. */
static int push_instance(struct machine *machine, struct tfs_py *const *items, size_t count)
{
	struct tfs_py *parts[2];
	int rc;

	if (!count)
		return damaged(machine, "its stack runs empty");
	parts[TFS_PY_CALLABLE] = items[0];
	rc = push_container(machine, TFS_PY_TUPLE, items + 1, count - 1);
	if (rc)
		return rc;
	parts[TFS_PY_ARGUMENTS] = *pop(machine, 1);
	return push_object(machine, parts, TFS_COUNT(parts));
}

static int set_state(struct machine *machine, struct tfs_py *state)
{
	if (top(machine)->kind != TFS_PY_OBJECT)
		return damaged(machine, "it gives a state to what is no object");
	top(machine)->items[TFS_PY_STATE] = state;
	return 0;
}

static int push_persistent(struct machine *machine, struct tfs_py *id)
{
	int rc = push_container(machine, TFS_PY_PERSISTENT, &id, 1);
	struct tfs_py **slot = rc ? NULL : TFS_PUSH(&machine->pickle->persistent);

	if (!slot)
		return rc ? rc : tfs_no_memory(machine->ctx);
	*slot = top(machine);
	(*slot)->shared = true;
	return 0;
}

static bool is_memo_index(const struct machine *machine, uint64_t index)
{
	return index <= machine->pickle->opcodes + MEMO_SLACK;
}

static int memo_put(struct machine *machine, uint64_t index)
{
	if (!is_memo_index(machine, index))
		return damaged(machine, "a memo index is out of range");
	return tfs_py_memo_put(&machine->memo, index, top(machine), machine->ctx);
}

static int memo_get(struct machine *machine, uint64_t index)
{
	struct tfs_py *value = tfs_py_memo_get(&machine->memo, index);

	return value ? push(machine, value)
		     : damaged(machine, "it uses a value that it never made");
}

static int make_value(struct machine *machine, const struct tfs_opcode *opcode, uint64_t operand)
{
	tfs_buf_truncate(&machine->line, 0);
	switch (opcode->action) {
	case TFS_OP_TRUE:
		return push_integer(machine, TFS_PY_BOOL, 1);
	case TFS_OP_SIGNED:
		return push_integer(machine, TFS_PY_INT, (int32_t)operand);
	case TFS_OP_FLOAT:
		return push_float(machine, operand);
	case TFS_OP_COUNTED:
		return push_counted(machine, opcode->kind, operand);
	case TFS_OP_DECIMAL:
		return push_decimal(machine);
	case TFS_OP_DECIMAL_FLOAT:
		return push_decimal_float(machine);
	case TFS_OP_ESCAPED:
		return push_escaped(machine);
	case TFS_OP_GLOBAL:
		return push_global(machine);
	case TFS_OP_EXTENSION:
		return push_text(machine, TFS_PY_GLOBAL, tfs_text_of(""));
	default:
		return push_integer(machine, opcode->kind, (int64_t)operand);
	}
}

static int act(struct machine *machine, const struct tfs_opcode *opcode, uint64_t operand,
	       struct tfs_py **taken, size_t count)
{
	switch (opcode->action) {
	case TFS_OP_NOTHING:
		return 0;
	case TFS_OP_PROTOCOL:
		if (operand <= MAX_PROTOCOL)
			return 0;
		return tfs_fail(machine->ctx, TFS_EUNSUPPORTED,
				"unsupported pickle protocol %" PRIu64, operand);
	case TFS_OP_STOP:
		machine->pickle->root = top(machine);
		return 0;
	case TFS_OP_MARK:
		return push_mark(machine);
	case TFS_OP_POP:
		return discard(machine);
	case TFS_OP_DUPLICATE:
		top(machine)->shared = true;
		return push(machine, top(machine));
	case TFS_OP_PUT:
		return memo_put(machine, opcode->operand_bytes || opcode->decimal_operand
						 ? operand
						 : machine->memo.used);
	case TFS_OP_GET:
		return memo_get(machine, operand);
	case TFS_OP_CONTAINER:
		return push_container(machine, opcode->kind, taken, count);
	case TFS_OP_FILL:
		return fill(machine, opcode->kind, taken, count);
	case TFS_OP_STACK_GLOBAL:
		return join_global(machine, taken);
	case TFS_OP_CALL:
		return push_object(machine, taken, count);
	case TFS_OP_INSTANCE:
		return push_instance(machine, taken, count);
	case TFS_OP_BUILD:
		return set_state(machine, taken[0]);
	case TFS_OP_PERSISTENT:
		return push_persistent(machine, taken[0]);
	default:
		return make_value(machine, opcode, operand);
	}
}

static int execute(struct machine *machine, const struct tfs_opcode *opcode, uint64_t operand)
{
	size_t count = opcode->takes;

	if (opcode->to_mark) {
		if (!machine->marks.count)
			return damaged(machine, "a mark is missing");
		count = height(machine);
		machine->marks.count--;
	}
	if (height(machine) < count + opcode->uses_top)
		return damaged(machine, "its stack runs empty");
	if (opcode->kind == TFS_PY_DICT && count % 2)
		return damaged(machine, "a key has no value");
	return act(machine, opcode, operand, pop(machine, count), count);
}

/* In place of execute(): only notes which values of the memo are ever used. */
static int note_memo_use(struct machine *machine, const struct tfs_opcode *opcode, uint64_t operand)
{
	const uint8_t *bytes;
	int rc;

	switch (opcode->action) {
	case TFS_OP_GET:
		return is_memo_index(machine, operand)
			       ? tfs_py_memo_want(&machine->memo, operand, machine->ctx)
			       : 0;
	case TFS_OP_COUNTED:
		return operand > TFS_PY_SHORT_BYTES ? skip_long(machine, operand)
						    : take(machine, operand, &bytes);
	case TFS_OP_GLOBAL:
	case TFS_OP_DECIMAL:
	case TFS_OP_DECIMAL_FLOAT:
	case TFS_OP_ESCAPED:
		tfs_buf_truncate(&machine->line, 0);
		rc = take_line(machine, TFS_MAX_HEADER_BYTES);
		return rc || opcode->action != TFS_OP_GLOBAL
			       ? rc
			       : take_line(machine, TFS_MAX_HEADER_BYTES);
	default:
		return 0;
	}
}

static int take_operand(struct machine *machine, const struct tfs_opcode *opcode, uint64_t *operand)
{
	const uint8_t *bytes;
	int rc;

	if (opcode->decimal_operand) {
		tfs_buf_truncate(&machine->line, 0);
		rc = take_line(machine, MAX_LINE_BYTES);
		if (!rc && !tfs_text_to_u64(tfs_text_in(&machine->line), operand))
			return damaged(machine, "a memo index is no number");
		return rc;
	}
	if (!opcode->operand_bytes)
		return 0;
	rc = take(machine, opcode->operand_bytes, &bytes);
	if (!rc)
		*operand = tfs_load_uint(bytes, opcode->operand_bytes, false);
	return rc;
}

static int step(struct machine *machine, bool noting)
{
	uint64_t operand = 0;
	const struct tfs_opcode *opcode;
	const uint8_t *bytes;
	int rc = take(machine, 1, &bytes);

	if (rc)
		return rc;
	opcode = &tfs_opcodes[*bytes];
	if (opcode->action == TFS_OP_UNKNOWN)
		return tfs_corrupt(machine->ctx,
				   "the pickle is damaged: 0x%02x is no binary opcode", *bytes);
	if (opcode->action == TFS_OP_UNSUPPORTED)
		return tfs_fail(machine->ctx, TFS_EUNSUPPORTED, "unsupported pickle opcode 0x%02x",
				*bytes);
	if (++machine->pickle->opcodes > machine->max_opcodes)
		return tfs_fail(machine->ctx, TFS_ELIMIT,
				"the pickle has more opcodes than the limit of %" PRIu64,
				machine->max_opcodes);
	rc = take_operand(machine, opcode, &operand);
	if (rc)
		return rc;
	machine->stopped = opcode->action == TFS_OP_STOP;
	return noting ? note_memo_use(machine, opcode, operand) : execute(machine, opcode, operand);
}

static int run(struct machine *machine, bool noting)
{
	int rc = 0;

	machine->input.offset = machine->start;
	machine->skipped_bytes = machine->pickle->opcodes = 0;
	for (machine->stopped = false; !rc && !machine->stopped;)
		rc = step(machine, noting);
	return rc;
}

int tfs_pickle_load(struct tfs_pickle *pickle, struct tfs_source *source, uint64_t *offset,
		    struct tfs_ctx *ctx)
{
	struct machine machine = {
		.pickle = pickle,
		.ctx = ctx,
		.input = {.source = source},
		.start = *offset,
		.heap = {.arena = &pickle->arena,
			 .max_bytes = FREE_VALUE_BYTES + VALUE_BYTES_PER_MEMBER * pickle->members},
		.max_opcodes = FREE_OPCODES + OPCODES_PER_MEMBER * pickle->members,
	};
	int rc = TFS_PUSH(&machine.stack) ? 0 : tfs_no_memory(ctx);

	machine.stack.count = 0; /* the push only made `items` not NULL, for pop() */
	/* Python puts nearly every value in the memo, which would make them all shared. */
	if (!rc && pickle->fold) {
		rc = run(&machine, true);
		tfs_py_memo_select(&machine.memo);
		tfs_input_free(&machine.input);
		machine.input = (struct tfs_input){.source = source};
	}
	if (!rc)
		rc = run(&machine, false);
	*offset = machine.input.offset;
	tfs_input_free(&machine.input);
	tfs_buf_free(&machine.line);
	free(machine.stack.items);
	free(machine.marks.items);
	tfs_py_memo_free(&machine.memo);
	return rc;
}

int tfs_pickle_fetch(struct tfs_pickle *pickle, struct tfs_source *source, struct tfs_py *value,
		     struct tfs_ctx *ctx)
{
	const struct tfs_py_span *stored = tfs_py_span(value);
	struct tfs_py_span *span = NULL;
	struct tfs_buf text = {0};
	int rc = tfs_source_load_header(source, stored->offset, stored->len, &text, ctx);

	if (!rc && !(span = tfs_arena_alloc(&pickle->arena, sizeof(*span) + text.len + 1)))
		rc = tfs_no_memory(ctx);
	if (!rc) {
		*span = *stored;
		memcpy(span->text, tfs_buf_text(&text), text.len + 1);
	}
	tfs_buf_free(&text);
	if (!rc)
		value->text = (struct tfs_text){span->text, span->len};
	return rc;
}

void tfs_pickle_free(struct tfs_pickle *pickle)
{
	free(pickle->persistent.items);
	tfs_arena_free(&pickle->arena);
	*pickle = (struct tfs_pickle){0};
}
