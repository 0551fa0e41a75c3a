/* The options and operands that follow a command's name. */
#include "config.h"

#include <ctype.h>
#include <getopt.h>
#include <stddef.h>

#include "cli/arguments.h"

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

const struct long_option long_options[] = {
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
	{FLAG_HELP, .name = "help"},
	{FLAG_VERSION, .name = "version"},
	{0},
};

bool take_choice(const char **choices, struct tfs_text *choice)
{
	if (!*choices || !**choices)
		return false;
	*choice = (struct tfs_text){*choices, strcspn(*choices, "|")};
	*choices += choice->len + ((*choices)[choice->len] == '|');
	return true;
}

static bool is_choice(const char *choices, const char *value)
{
	for (struct tfs_text choice; take_choice(&choices, &choice);)
		if (tfs_text_is(choice, value))
			return true;
	return false;
}

static int apply_long_option(const struct long_option *option, struct options *options,
			     struct tfs_ctx *ctx)
{
	options->flags |= option->flag;
	if (!option->take || (option->take((char *)options + option->field, optarg) &&
			      (option->expected || is_choice(option->choices, optarg))))
		return 0;
	return tfs_fail(ctx, EINVAL, "--%s takes %s, not \"%.120s\"", option->name,
			option->expected ? option->expected : option->choices, optarg);
}

static int fail_unknown_option(const struct command *command, const char *word, struct tfs_ctx *ctx)
{
	struct tfs_text typed = {word, strcspn(word, "=")};
	size_t dashes = strspn(word, "-");
	struct nearest nearest = {.wanted = {word + dashes, typed.len - dashes}};

	for (const struct long_option *option = long_options; option->name; option++)
		if (has_option(command, option) && nearest.wanted.len > 1)
			offer_word(&nearest, option->name);
	if (nearest.word && !nearest.distance && dashes == 2)
		return tfs_fail(ctx, EINVAL, "--%s takes no value", nearest.word);
	if (nearest.word)
		return tfs_fail(ctx, EINVAL, "unknown option %.*s; the nearest is --%s",
				TFS_QUOTE(typed), nearest.word);
	return tfs_fail(ctx, EINVAL, "unknown option %.*s for %s; see tensorfs help %s",
			TFS_QUOTE(typed), command->name, command->name);
}

/* `option` is what getopt made of `word`. */
static int apply_option(const struct command *command, int option, const char *word,
			struct options *options, struct tfs_ctx *ctx)
{
	if (option >= FIRST_LONG_OPTION)
		return apply_long_option(&long_options[option - FIRST_LONG_OPTION], options, ctx);
	if (option == 'o')
		return apply_settings(options, optarg, command->mounts, ctx);
	if (option == ':')
		return tfs_fail(ctx, EINVAL, "%s needs a value", word);
	if (option == 'h' || option == 'V')
		options->flags |= option == 'h' ? FLAG_HELP : FLAG_VERSION;
	else if (option == 'f' && command->flags & FLAG_FOREGROUND)
		options->flags |= FLAG_FOREGROUND;
	else
		return fail_unknown_option(command, word, ctx);
	return 0;
}

const char *operands_of(const struct command *command)
{
	const char *at = command->synopsis + strlen(command->name);

	for (int depth = 0; *at && (depth || isspace((unsigned char)*at) || *at == '['); at++)
		depth += (*at == '[') - (*at == ']');
	return at;
}

static int fail_count(const struct command *command, const char *amount, struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, EINVAL, "too %s arguments: %s takes %s", amount, command->name,
			operands_of(command));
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
	return fail_count(command, "many", ctx);
}

static void list_for_getopt(const struct command *command, struct option *list)
{
	for (int i = 0; long_options[i].name; i++)
		if (has_option(command, &long_options[i]))
			*list++ = (struct option){long_options[i].name,
						  long_options[i].take ? required_argument
								       : no_argument,
						  NULL, FIRST_LONG_OPTION + i};
	*list = (struct option){0};
}

int parse_arguments(const struct command *command, int argc, char **argv, struct options *options,
		    struct tfs_ctx *ctx)
{
	struct option list[TFS_COUNT(long_options)];
	int rc = 0;

	list_for_getopt(command, list);
	/* getopt sees only options, so that a slice such as -3: can be an operand. */
	while (!rc && optind < argc && strcmp(argv[optind], "--") != 0) {
		const char *word = argv[optind];

		if (word[0] != '-' || !word[1] || isdigit((unsigned char)word[1]))
			rc = add_operand(command, argv[optind++], options, ctx);
		else
			rc = apply_option(command, getopt_long(argc, argv, "+:fo:hV", list, NULL),
					  word, options, ctx);
		if (options->flags & (FLAG_HELP | FLAG_VERSION))
			return 0;
	}
	if (command->takes_program && optind + 1 < argc)
		options->program = argv + optind + 1;
	for (int i = optind + 1; !rc && !command->takes_program && i < argc; i++)
		rc = add_operand(command, argv[i], options, ctx);
	if (!rc && (!options->operands[command->required_operands - 1] ||
		    (command->takes_program && !options->program)))
		rc = fail_count(command, "few", ctx);
	return rc ? tfs_cure(ctx, rc, NULL) : 0;
}
