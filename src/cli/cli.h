/* The command line: what every command is given, and what they share. */
#ifndef TFS_CLI_CLI_H
#define TFS_CLI_CLI_H

#include <fnmatch.h>

#include "tree/tree.h"

#define MAX_OPERANDS 3
#define MAX_RENAMES 64

enum exit_status {
	EXIT_FINE,
	EXIT_DAMAGED, /* for diff: the tensors differ */
	EXIT_TROUBLE, /* wrong usage, or the command could not do its work */
};

/* The options. The table in arguments.c gives their names and values. */
enum flag {
	FLAG_FOREGROUND = 1 << 0,
	FLAG_JSON = 1 << 1,
	FLAG_VALUES = 1 << 2,
	FLAG_FORCE = 1 << 3,
	FLAG_VIEW = 1 << 4,
	FLAG_OFFSET = 1 << 5,
	FLAG_LENGTH = 1 << 6,
	FLAG_DEQUANTIZE = 1 << 7,
	FLAG_DTYPE = 1 << 8,
	FLAG_MATCH = 1 << 9,
	FLAG_RENAME = 1 << 10,
	FLAG_TOP = 1 << 11,
	FLAG_BAD = 1 << 12,
	FLAG_SORT = 1 << 13,
	FLAG_BY = 1 << 14,
	FLAG_TRANSPOSE = 1 << 15,
	FLAG_FORMAT = 1 << 16,
	FLAG_KEEP = 1 << 17,
	FLAG_DRY_RUN = 1 << 18,
	FLAG_HELP = 1 << 19,
	FLAG_VERSION = 1 << 20,
};

struct options {
	struct tfs_tree_config tree; /* but for its source */
	char cache_dir[PATH_MAX];
	bool links_chosen;
	bool plain_layout; /* for commands that take paths in the mount; the others work on models
			    */
	struct tfs_buf fuse_options;
	unsigned flags;
	const char *view, *dtype, *format, *sort, *by; /* NULL unless given */
	uint64_t offset, length, top;
	const char *renames[MAX_RENAMES + 1]; /* NULL ends them */
	const char *operands[MAX_OPERANDS];   /* NULL where an optional one is left out */
	/* Where an operand is a URL, it is cut down to what may be shown, and this is all of it. */
	const char *urls[MAX_OPERANDS];
	struct tfs_arena arena; /* for operands that were resolved */
	char **program;		/* what follows --, with a NULL at its end */
};

struct command {
	const char *name;
	const char *synopsis;
	const char *help;
	const char *example;
	unsigned flags;
	unsigned model_operands; /* the first ones, each of which stands for one model */
	unsigned required_operands, most_operands;
	bool takes_program; /* -- COMMAND... must follow the operands */
	bool mounts;	    /* settings that are not ours go to FUSE */
	/* `ctx` is cancelled by SIGINT and SIGTERM if the command calls catch_signals(). */
	enum exit_status (*run)(struct options *options, struct tfs_ctx *ctx);
};

extern const struct command mount_command, umount_command, ls_command, cat_command, extract_command,
	check_command, diff_command, index_command, show_command, pack_command, unpack_command,
	run_command;

/* options.c: a whole number, with K, M, G or T for powers of 1024. */
bool parse_size(const char *text, uint64_t *size);

/* report.c */

/* Prints the error in `ctx`, and returns the status that it calls for. */
enum exit_status report(int rc, struct tfs_ctx *ctx);

/* Prints the model's faults, under its path if that is not empty. True if it has any. */
bool report_faults(const char *path, struct tfs_model *model);

/* Prints the model's warnings if it leaves out any tensor. True if it does. */
bool report_left_out(const char *path, const struct tfs_model *model);

/* Prints the layers that a dequantised model leaves out. True if there are any. */
bool report_refusals(const char *path, const struct tfs_model *model);

/* Says on standard error if the tensor, or any that matches, has a scale that is not applied. */
int note_if_codes(const char *path, const struct tfs_model *model, const struct tfs_tensor *tensor,
		  struct tfs_ctx *ctx);
int note_stored_values(const char *path, const struct tfs_model *model, const char *pattern,
		       struct tfs_ctx *ctx);

/* Prints a line on standard error, after the path if that is not empty. */
void print_note(const char *path, const char *note);

/* The members that ls and check give for a model. */
void write_model_report(struct tfs_json_writer *json, const char *path, struct tfs_model *model);

/* Writes the buffer to standard output and empties it; unless `all`, only once it is large. */
int flush_output(struct tfs_buf *out, bool all, struct tfs_ctx *ctx);

static inline enum exit_status worse(enum exit_status a, enum exit_status b)
{
	return a > b ? a : b;
}

/* Fails with -ENOENT, and gives the names that are most like this one. */
int fail_with_nearest(const struct tfs_model *model, const char *name, struct tfs_ctx *ctx);

/* The best of the words offered for one that was mistyped. Start one as `{.wanted = ...}`. */
struct nearest {
	struct tfs_text wanted;
	const char *word; /* NULL while none is close */
	unsigned distance;
};

void offer_word(struct nearest *nearest, const char *word);

/* operand.c */

/* Turns hf: and ollama: names among the first operands into paths, and sets URLs aside. */
int resolve_operands(struct options *options, unsigned count, struct tfs_ctx *ctx);

/* Fails if the second operand holds a model and not the first, as when a verb was forgotten. */
int refuse_to_hide_models(const struct options *options, struct tfs_ctx *ctx);

/* Appends a visited model's path, or its hf: or ollama: name where that is shorter. */
void add_model_name(struct tfs_buf *name, const struct options *options, const char *path);

int open_tree(struct options *options, const char *source, struct tfs_tree **tree,
	      struct tfs_ctx *ctx);

/* The head of a command's own state, for visit_models(). */
struct visit {
	const struct options *options;
	enum exit_status status;
	bool is_model;	  /* SOURCE is one model */
	bool found_model; /* a `wants` that refuses one sets it */
	struct tfs_visitor
		visitor; /* a command may set `wants` and `download`, which get the visit */
	int (*end)(struct visit *visit, struct tfs_ctx *ctx); /* optional */
	int (*model)(struct visit *visit, const char *path, struct tfs_model *model,
		     struct tfs_ctx *ctx);
};

/* Runs a command over each model under the first operand. Finding none is trouble. */
enum exit_status visit_models(struct options *options, struct visit *visit, struct tfs_ctx *ctx);

struct operand {
	struct tfs_tree *tree;
	struct tfs_model *model, *dequantized;
	struct tfs_model *rearranged; /* derived by the command, or NULL */
	bool unreadable;
};

/* A folder stands for its one model, or for a checkpoint's weights. Close it either way. */
int open_operand(struct options *options, const char *source, struct operand *operand,
		 struct tfs_ctx *ctx);
void close_operand(struct operand *operand);

/* The model that the command works on. */
static inline struct tfs_model *model_of(const struct operand *operand)
{
	return operand->dequantized ? operand->dequantized : operand->model;
}

/* Whether a tensor's true name matches the pattern, or there is no pattern. */
static inline bool matches(const char *pattern, const struct tfs_tensor *tensor)
{
	return !pattern || fnmatch(pattern, tensor->name.data, 0) == 0;
}

/* Gives NULL if the model has no quantised layers. Free the result before the model. */
int dequantize(struct tfs_model *model, struct tfs_model **dequantized, struct tfs_ctx *ctx);

/* progress.c: a line on a terminal that is redrawn whenever `ctx` is checked for cancellation. */
void watch_progress(struct tfs_ctx *ctx);

/* It counts the bytes that the runtime reads from now on. `total_bytes` is 0 if it is unknown. */
void show_progress(const char *verb, const char *name, const struct tfs_runtime *runtime,
		   uint64_t total_bytes);
void erase_progress(void); /* until it is next drawn */
void end_progress(void);

/* signals.c: turns SIGINT, SIGTERM and SIGHUP into a cancellation, and later dies of them. */
void catch_signals(void);
bool was_signalled(void);
void raise_caught_signal(void);

#endif
