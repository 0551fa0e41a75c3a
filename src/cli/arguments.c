/* The options and operands that follow a command's name. */
#include "config.h"

#include <ctype.h>
#include <getopt.h>
#include <stddef.h>

#include "base/limits.h"
#include "cli/cli.h"

#define FIRST_LONG_OPTION 256

static bool take_word(void *field, const char *value)
{
	*(const char **)field = value;
	return true;
}

static bool take_size(void *field, const char *value)
{
	return parse_size(value, field);
}

static bool take_count(void *field, const char *value)
{
	return tfs_text_to_u64(tfs_text_of(value), field) && *(uint64_t *)field;
}

static bool take_rename(void *field, const char *value)
{
	const char **renames = field;
	size_t count = 0;

	while (renames[count])
		count++;
	return count < MAX_RENAMES && take_word(renames + count, value);
}

#define FIELD(name) offsetof(struct options, name)

static const struct flag_row {
	enum flag flag;
	const char *name;
	/* For those with a value: */
	bool (*take)(void *field, const char *value);
	size_t field;
	const char *choices;  /* joined by |; the only values allowed, unless `expected` is set */
	const char *expected; /* what the value must be, where `take` or the command judges it */
} flags[] = {
	{FLAG_JSON, .name = "json"},
	{FLAG_DEQUANTIZE, .name = "dequantize"},
	{FLAG_VALUES, .name = "values"},
	{FLAG_BAD, .name = "bad"},
	{FLAG_FORCE, .name = "force"},
	{FLAG_MATCH, .name = "match"},
	{FLAG_TRANSPOSE, .name = "transpose"},
	{FLAG_KEEP, .name = "keep"},
	{FLAG_DRY_RUN, .name = "dry-run"},
	{FLAG_SORT, "sort", take_word, FIELD(sort), "name|size", NULL},
	{FLAG_BY, "by", take_word, FIELD(by), "layer|kind|dtype", NULL},
	{FLAG_FORMAT, "format", take_word, FIELD(format), "raw|npy|csv|hex", NULL},
	{FLAG_DTYPE, "dtype", take_word, FIELD(dtype), "f16|bf16|f32|f64", "a type of floats"},
	{FLAG_VIEW, "view", take_word, FIELD(view), "raw|meta|f32|f16|bf16|npy|png|stats|export",
	 "a view"},
	{FLAG_OFFSET, "offset", take_size, FIELD(offset), NULL, "a number of bytes"},
	{FLAG_LENGTH, "length", take_size, FIELD(length), NULL, "a number of bytes"},
	{FLAG_TOP, "top", take_count, FIELD(top), NULL, "a number from 1 up"},
	{FLAG_RENAME, "rename", take_rename, FIELD(renames), NULL, "REGEX=TEXT, at most 64 times"},
};

static bool is_choice(const char *choices, const char *value)
{
	do {
		struct tfs_text choice = {choices, strcspn(choices, "|")};

		if (tfs_text_is(choice, value))
			return true;
		choices += choice.len;
	} while (*choices++);
	return false;
}

static int apply_flag(const struct command *command, const struct flag_row *row,
		      struct options *options, struct tfs_ctx *ctx)
{
	if (!(command->flags & row->flag))
		return tfs_fail(ctx, EINVAL, "this command has no option --%s", row->name);
	options->flags |= row->flag;
	if (!row->take || (row->take((char *)options + row->field, optarg) &&
			   (row->expected || is_choice(row->choices, optarg))))
		return 0;
	return tfs_fail(ctx, EINVAL, "--%s takes %s, not \"%.120s\"", row->name,
			row->expected ? row->expected : row->choices, optarg);
}

static int apply_option(const struct command *command, int option, const char *word,
			struct options *options, struct tfs_ctx *ctx)
{
	if (option >= FIRST_LONG_OPTION)
		return apply_flag(command, &flags[option - FIRST_LONG_OPTION], options, ctx);
	if (option == 'o')
		return apply_settings(options, optarg, command->mounts, ctx);
	if (option == ':')
		return tfs_fail(ctx, EINVAL, "%s needs a value", word);
	if (option == 'h' || option == 'V')
		options->flags |= option == 'h' ? FLAG_HELP : FLAG_VERSION;
	else if (option == 'f' && command->flags & FLAG_FOREGROUND)
		options->flags |= FLAG_FOREGROUND;
	else
		return tfs_fail(ctx, EINVAL, "unknown option %.120s", word);
	return 0;
}

static int add_operand(const struct command *command, const char *word, struct options *options,
		       struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < command->most_operands; i++) {
		if (!options->operands[i]) {
			options->operands[i] = word;
			return 0;
		}
	}
	return tfs_fail(ctx, EINVAL, "too many arguments");
}

static void list_long_options(struct option *list)
{
	*list++ = (struct option){"help", no_argument, NULL, 'h'};
	*list++ = (struct option){"version", no_argument, NULL, 'V'};
	for (size_t i = 0; i < TFS_COUNT(flags); i++)
		*list++ = (struct option){flags[i].name,
					  flags[i].take ? required_argument : no_argument, NULL,
					  FIRST_LONG_OPTION + (int)i};
	*list = (struct option){0};
}

int parse_arguments(const struct command *command, int argc, char **argv, struct options *options,
		    struct tfs_ctx *ctx)
{
	struct option long_options[TFS_COUNT(flags) + 3];
	int rc = 0;

	list_long_options(long_options);
	/* With "+", getopt stops at each operand, so a slice such as -3: can be taken for one. */
	while (!rc && optind < argc && strcmp(argv[optind], "--") != 0) {
		const char *word = argv[optind];

		if (word[0] != '-' || !word[1] || isdigit((unsigned char)word[1]))
			rc = add_operand(command, argv[optind++], options, ctx);
		else
			rc = apply_option(command,
					  getopt_long(argc, argv, "+:fo:hV", long_options, NULL),
					  word, options, ctx);
		if (options->flags & (FLAG_HELP | FLAG_VERSION))
			return 0;
	}
	if (command->takes_program && optind + 1 < argc)
		options->program = argv + optind + 1;
	for (int i = optind + 1; !rc && !options->program && i < argc; i++)
		rc = add_operand(command, argv[i], options, ctx);
	if (!rc && (!options->operands[command->required_operands - 1] ||
		    (command->takes_program && !options->program)))
		rc = tfs_fail(ctx, EINVAL, "too few arguments");
	return rc;
}
