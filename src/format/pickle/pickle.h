/* A Python pickle as data. Nothing is imported or called: a call is only written down. */
#ifndef TFS_FORMAT_PICKLE_PICKLE_H
#define TFS_FORMAT_PICKLE_PICKLE_H

#include "base/arena.h"
#include "base/text.h"
#include "source/source.h"

/* Up to here a pickle may inflate freely. One byte of it can make a hundred in memory. */
#define TFS_SMALL_PICKLE_BYTES (4 * TFS_MIB)

/* A longer string or bytes value stays in the source, as it may be an array of any size. */
#define TFS_PY_SHORT_BYTES 4096

enum tfs_py_kind {
	TFS_PY_NONE,
	TFS_PY_BOOL,
	TFS_PY_INT,
	TFS_PY_FLOAT,
	/* These have `text`, which is empty for a long value until tfs_pickle_fetch(). */
	TFS_PY_BIG_INT, /* little-endian two's complement */
	TFS_PY_STRING,
	TFS_PY_BYTES,
	TFS_PY_GLOBAL, /* "module.name" */
	/* These have `items`. */
	TFS_PY_TUPLE,
	TFS_PY_LIST,	   /* or a set */
	TFS_PY_DICT,	   /* keys and values in turn */
	TFS_PY_OBJECT,	   /* see enum tfs_py_part */
	TFS_PY_PERSISTENT, /* refers to something outside the pickle; its item is the id */
};

/* The items of an object. Those after the arguments may be NULL. */
enum tfs_py_part {
	TFS_PY_CALLABLE,
	TFS_PY_ARGUMENTS,
	TFS_PY_ENTRIES,	 /* a dict of what was set in it */
	TFS_PY_ELEMENTS, /* a list of what was appended to it */
	TFS_PY_STATE,
	TFS_PY_PARTS,
};

/* Values can be shared, and can contain themselves. */
struct tfs_py {
	enum tfs_py_kind kind : 8;
	bool shared;   /* more than one place may refer to it */
	unsigned mark; /* 0, and free for whoever folds or walks the values */
	union {
		int64_t integer;
		double real;
		struct tfs_text text;
		struct {
			struct tfs_py **items;
			uint32_t count, capacity;
		};
	};
};

/* Where a value with `text` is stored. */
struct tfs_py_span {
	uint64_t offset; /* in the source; TFS_UNKNOWN if the text is not there byte for byte */
	uint64_t len;
	char text[];
};

#define TFS_PY_FOLDED 1

/*
 * Is offered an item that is about to join a list, or a key and its value for a dict. If it returns
 * TFS_PY_FOLDED it has copied what it needs: the container goes without, and the memory is reused.
 * What is shared, or is there when its container is made, is not offered.
 */
typedef int tfs_py_fold_fn(void *arg, struct tfs_py *container, struct tfs_py *const *items,
			   struct tfs_ctx *ctx);

/* All zeros is an empty one. */
struct tfs_pickle {
	/* Set before loading: */
	uint64_t members;     /* of its archive, as each raises the limits */
	tfs_py_fold_fn *fold; /* optional; the pickle is then read twice */
	void *fold_arg;

	struct tfs_py *root;
	TFS_ARRAY(struct tfs_py *) persistent;
	uint64_t opcodes;
	struct tfs_arena arena;
};

/* Reads the pickle at *offset, and moves that past it. Free the pickle even on failure. */
int tfs_pickle_load(struct tfs_pickle *pickle, struct tfs_source *source, uint64_t *offset,
		    struct tfs_ctx *ctx);
void tfs_pickle_free(struct tfs_pickle *pickle);

/* Gives a long value its `text`, from the source of the pickle. The caller limits the length. */
int tfs_pickle_fetch(struct tfs_pickle *pickle, struct tfs_source *source, struct tfs_py *value,
		     struct tfs_ctx *ctx);

/* For a value with `text`. */
static inline const struct tfs_py_span *tfs_py_span(const struct tfs_py *value)
{
	return (const void *)(value->text.data - offsetof(struct tfs_py_span, text));
}

/* These take NULL for a value that is not there. */
static inline bool tfs_py_is(const struct tfs_py *value, enum tfs_py_kind kind)
{
	return value && value->kind == kind;
}

static inline struct tfs_py *tfs_py_item(const struct tfs_py *value, size_t index)
{
	return value && value->kind >= TFS_PY_TUPLE && index < value->count ? value->items[index]
									    : NULL;
}

static inline bool tfs_py_is_sequence(const struct tfs_py *value)
{
	return tfs_py_is(value, TFS_PY_TUPLE) || tfs_py_is(value, TFS_PY_LIST);
}

/* The number of items of a tuple or a list, and 0 for any other value. */
static inline size_t tfs_py_length(const struct tfs_py *value)
{
	return tfs_py_is_sequence(value) ? value->count : 0;
}

/* The text of a value of this kind, and no text for any other. */
static inline struct tfs_text tfs_py_text(const struct tfs_py *value, enum tfs_py_kind kind)
{
	return tfs_py_is(value, kind) ? value->text : tfs_text_of("");
}

/* The "module.name" that an object calls, and no text for any other value. */
static inline struct tfs_text tfs_py_callable(const struct tfs_py *value)
{
	if (!tfs_py_is(value, TFS_PY_OBJECT))
		return tfs_text_of("");
	return tfs_py_text(value->items[TFS_PY_CALLABLE], TFS_PY_GLOBAL);
}

static inline struct tfs_py *tfs_py_arguments(const struct tfs_py *value)
{
	return tfs_py_is(value, TFS_PY_OBJECT) ? value->items[TFS_PY_ARGUMENTS] : NULL;
}

/* False unless the value is an integer and not negative. */
static inline bool tfs_py_u64(const struct tfs_py *value, uint64_t *number)
{
	if (!tfs_py_is(value, TFS_PY_INT) || value->integer < 0)
		return false;
	*number = (uint64_t)value->integer;
	return true;
}

/* False unless the value is a tuple or a list of `count` such integers. */
static inline bool tfs_py_u64s(const struct tfs_py *value, uint64_t *numbers, size_t count)
{
	bool sound = tfs_py_is_sequence(value) && value->count == count;

	for (size_t i = 0; sound && i < count; i++)
		sound = tfs_py_u64(value->items[i], &numbers[i]);
	return sound;
}

#endif
