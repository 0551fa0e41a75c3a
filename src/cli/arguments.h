/* The words of a command line: which there are, parsing them, and completing them. */
#ifndef TFS_CLI_ARGUMENTS_H
#define TFS_CLI_ARGUMENTS_H

#include "cli/cli.h"

/* commands.c */

extern const struct command *const commands[]; /* NULL ends it */
const struct command *find_command(const char *word);

/* arguments.c */

struct long_option {
	enum flag flag;
	const char *name;
	/* For those with a value: */
	bool (*take)(void *field, const char *value);
	size_t field;	      /* its offset in struct options */
	const char *choices;  /* joined by |; the only values allowed, unless `expected` is set */
	const char *expected; /* what the value must be, where `take` or the command judges it */
};

extern const struct long_option long_options[]; /* all zeros ends it */

static inline bool has_option(const struct command *command, const struct long_option *option)
{
	return option->flag & (command->flags | FLAG_HELP | FLAG_VERSION);
}

/* Skips argv[0], and stops at --help or --version. */
int parse_arguments(const struct command *command, int argc, char **argv, struct options *options,
		    struct tfs_ctx *ctx);

/* The end of the synopsis: what follows the name and the options in brackets. */
const char *operands_of(const struct command *command);

/* Takes the next of some choices that are joined by |. False if none is left. */
bool take_choice(const char **choices, struct tfs_text *choice);

/* options.c */

struct setting {
	const char *name;
	bool (*parse)(struct options *options, const char *value);
	const char *expected;
	const char *choices; /* to offer, joined by |; or NULL */
};

extern const struct setting settings[]; /* all zeros ends it */

void print_settings_help(void);
void set_defaults(struct options *options);

/* Applies what follows -o. Unknown words are kept for FUSE if `mounting`, and refused otherwise. */
int apply_settings(struct options *options, const char *list, bool mounting, struct tfs_ctx *ctx);

/* complete.c: prints what the last of the words may become, with a NUL after each. */
int complete(int count, char **words, struct options *options, struct tfs_ctx *ctx);

#endif
