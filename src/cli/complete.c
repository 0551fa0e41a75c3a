/*
 * Completion, for the scripts of bash and zsh. They pass the words up to the cursor, and get the
 * whole of each word that the last may become. Where they get none, they offer file names.
 */
#include "config.h"

#include "base/clock.h"
#include "cli/arguments.h"
#include "http/url.h"
#include "hub/names.h"
#include "view/overview.h"

#define PATIENCE_NS (2000 * TFS_NS_PER_MS) /* for opening a model */

struct completion {
	const char *typed;
	size_t kept; /* the bytes of `typed` that come before what is being completed */
	struct tfs_buf out;
};

static bool has_controls(struct tfs_text text)
{
	struct tfs_buf shown = {0};
	bool differs;

	tfs_buf_printable(&shown, text);
	differs = shown.len != text.len;
	tfs_buf_free(&shown);
	return differs;
}

/* A shell lists its choices as they are, so one with a control character is not offered. */
static void offer(struct completion *completion, const char *before, struct tfs_text word,
		  const char *after)
{
	struct tfs_buf *out = &completion->out;
	size_t start = out->len;

	tfs_buf_add(out, completion->typed, completion->kept);
	tfs_buf_printf(out, "%s%.*s%s", before, (int)word.len, word.data, after);
	if (out->failed || has_controls(word) ||
	    !tfs_text_starts(tfs_text_of(out->data + start), completion->typed))
		tfs_buf_truncate(out, start);
	else
		tfs_buf_putc(out, '\0');
}

static void offer_choices(struct completion *completion, const char *choices)
{
	for (struct tfs_text choice; take_choice(&choices, &choice);)
		offer(completion, "", choice, "");
}

/* Keeps what has been typed up to the last such separator. */
static void keep_through(struct completion *completion, char separator)
{
	const char *last = strrchr(completion->typed + completion->kept, separator);

	if (last)
		completion->kept = (size_t)(last + 1 - completion->typed);
}

static void offer_settings(struct completion *completion, const struct command *command)
{
	struct tfs_text name;

	keep_through(completion, ',');
	name.data = completion->typed + completion->kept;
	name.len = strcspn(name.data, "=");
	keep_through(completion, '=');
	for (const struct setting *setting = settings; setting->name; setting++) {
		if (!name.data[name.len])
			offer(completion, "", tfs_text_of(setting->name), "=");
		else if (tfs_text_is(name, setting->name))
			offer_choices(completion, setting->choices);
	}
	if (!name.data[name.len] && command->mounts)
		offer_choices(completion, "allow_other");
	if (!name.data[name.len] || !tfs_text_is(name, "views"))
		return;
	keep_through(completion, ':');
	for (size_t i = 0; tfs_views[i]; i++)
		if (tfs_views[i]->optional)
			offer_choices(completion, tfs_views[i]->name);
}

/* The command's option with a value that the word names, up to any "="; or NULL. */
static const struct long_option *option_with_value(const struct command *command, const char *word)
{
	if (!tfs_text_starts(tfs_text_of(word), "--"))
		return NULL;
	for (const struct long_option *option = long_options; option->name; option++)
		if (option->take && has_option(command, option) &&
		    tfs_text_is((struct tfs_text){word + 2, strcspn(word + 2, "=")}, option->name))
			return option;
	return NULL;
}

static bool awaits_settings(const char *word)
{
	return strcmp(word, "-o") == 0 || strcmp(word, "-fo") == 0;
}

static bool awaits_value(const struct command *command, const char *word)
{
	return awaits_settings(word) || (option_with_value(command, word) && !strchr(word, '='));
}

static void offer_options(struct completion *completion, const struct command *command)
{
	const struct long_option *named = option_with_value(command, completion->typed);

	if (named && strchr(completion->typed, '=')) {
		keep_through(completion, '=');
		offer_choices(completion, named->choices);
		return;
	}
	offer_choices(completion, command->flags & FLAG_FOREGROUND ? "-f|-o" : "-o");
	for (const struct long_option *option = long_options; option->name; option++)
		if (has_option(command, option))
			offer(completion, "--", tfs_text_of(option->name), "");
}

static void offer_cached_names(struct completion *completion)
{
	struct tfs_buf names = {0};

	tfs_hub_list_names(completion->typed, &names);
	for (size_t at = 0; !names.failed && at < names.len; at += strlen(names.data + at) + 1)
		offer(completion, "", tfs_text_of(names.data + at), "");
	tfs_buf_free(&names);
}

static bool is_late(void *deadline)
{
	return tfs_now_ns() > *(uint64_t *)deadline;
}

static void offer_keys(struct completion *completion, struct tfs_model *model, struct tfs_ctx *ctx)
{
	struct tfs_overview overview = {0};

	if (tfs_overview_begin(&overview, model, ctx) == 0)
		for (size_t i = 0; i < overview.described->metadata.count; i++)
			offer(completion, "", overview.described->metadata.items[i].key, "");
	tfs_overview_free(&overview);
}

/* It offers nothing if it fails, and never uses the network. */
static void offer_names(struct completion *completion, struct options *options, bool with_keys)
{
	uint64_t deadline = tfs_now_ns() + PATIENCE_NS;
	struct tfs_ctx ctx = {.cancelled = is_late, .cancel_arg = &deadline};
	struct operand operand = {0};
	bool opened = !tfs_is_url(options->operands[0]) && !resolve_operands(options, 1, &ctx) &&
		      !open_operand(options, options->operands[0], &operand, &ctx);

	for (size_t i = 0; opened && i < model_of(&operand)->tensors.count; i++)
		offer(completion, "", model_of(&operand)->tensors.items[i].name, "");
	if (opened && with_keys)
		offer_keys(completion, operand.model, &ctx);
	close_operand(&operand);
}

/* Whether the operand at this position is a tensor's name, or a pattern for such names. */
static bool names_tensor(const struct command *command, size_t position)
{
	if (command == &show_command || command == &cat_command)
		return position == 1;
	return position + 1 == command->most_operands && strstr(command->synopsis, "[GLOB]");
}

/* `words` are those between the command's name and the one that is being completed. */
static void offer_operand(struct completion *completion, const struct command *command, int count,
			  char **words, struct options *options)
{
	size_t position = 0;

	for (int i = 0; i < count; i++) {
		if (strcmp(words[i], "--dequantize") == 0)
			options->flags |= FLAG_DEQUANTIZE;
		if (awaits_value(command, words[i]))
			i++;
		else if (words[i][0] != '-' && !position++)
			options->operands[0] = words[i];
	}
	if (names_tensor(command, position))
		offer_names(completion, options, command == &show_command);
	else if (position < tfs_max(command->model_operands, 1) && strchr(completion->typed, ':'))
		offer_cached_names(completion);
}

int complete(int count, char **words, struct options *options, struct tfs_ctx *ctx)
{
	struct completion completion = {.typed = count ? words[count - 1] : ""};
	const struct command *verb = count > 1 ? find_command(words[0]) : NULL;
	const struct command *command = verb ? verb : &mount_command;
	const char *previous = count > 1 ? words[count - 2] : "";
	int rc, skipped = verb != NULL;

	if (awaits_settings(previous)) {
		offer_settings(&completion, command);
	} else if (awaits_value(command, previous)) {
		offer_choices(&completion, option_with_value(command, previous)->choices);
	} else if (completion.typed[0] == '-') {
		offer_options(&completion, command);
	} else {
		for (size_t i = 0; commands[i]; i++)
			if (count < 2 || (count == 2 && strcmp(previous, "help") == 0))
				offer_choices(&completion, commands[i]->name);
		if (count < 2)
			offer_choices(&completion, "help");
		offer_operand(&completion, command, count - 1 - skipped, words + skipped, options);
	}
	rc = flush_output(&completion.out, true, ctx);
	tfs_buf_free(&completion.out);
	return rc;
}
