/* Prepares the process, chooses the command, and runs it. */
#include "config.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/limits.h"
#include "cli/arguments.h"

#define THREAD_STACK_BYTES TFS_MIB

/* Other tools' words for our commands. They only serve to answer a mistake. */
static const struct {
	const char *word, *command;
} synonyms[] = {
	{"list", "ls"},	     {"info", "show"},	    {"inspect", "show"},    {"verify", "check"},
	{"compare", "diff"}, {"export", "extract"}, {"convert", "extract"}, {"compress", "pack"},
};

static void prepare_process(void)
{
	pthread_attr_t threads;

	tfs_heap_prepare();
	/* Small stacks let a hundred threads run under a tight ulimit -v. */
	pthread_attr_init(&threads);
	pthread_attr_setstacksize(&threads, THREAD_STACK_BYTES);
	pthread_setattr_default_np(&threads);
	pthread_attr_destroy(&threads);
	/* A spill that meets a limit on file size is just a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	/* The daemon replaces descriptors 0 to 2, so none of ours may have those numbers. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDONLY);
}

static void print_usage(FILE *stream)
{
	for (size_t i = 0; commands[i]; i++)
		fprintf(stream, "%s tensorfs %-7s %s\n", i ? "      " : "usage:", commands[i]->name,
			operands_of(commands[i]));
}

/* NULL stands for the whole program. */
static void print_help(const struct command *command)
{
	if (command) {
		printf("usage: tensorfs %s\n\n%s\nExample: tensorfs %s\n\n", command->synopsis,
		       command->help, command->example);
	} else {
		print_usage(stdout);
		puts("\nShows each tensor of a model as a file. The word mount may be left out. SOURCE\n"
		     "is a model, a folder, a tar or zip file, a URL, or hf:ORG/NAME or ollama:NAME\n"
		     "from a local cache.\n"
		     "\n"
		     "  -h, --help           show a command's options, as tensorfs help COMMAND does\n"
		     "  -V, --version        show the version\n");
	}
	if (!command || command->mounts)
		print_settings_help();
	else
		puts("Every command takes -o SETTINGS, which tensorfs --help lists.");
}

static int fail_unknown_command(const char *word, const char *or_file, struct tfs_ctx *ctx)
{
	struct nearest nearest = {.wanted = tfs_text_of(word)};

	for (size_t i = 0; i < TFS_COUNT(synonyms); i++)
		if (strcmp(word, synonyms[i].word) == 0)
			nearest.wanted = tfs_text_of(synonyms[i].command);
	for (size_t i = 0; commands[i]; i++)
		offer_word(&nearest, commands[i]->name);
	offer_word(&nearest, "help");
	if (!nearest.word)
		return tfs_fail_usage(ctx, "no command%s is named %.120s; see tensorfs --help",
				      or_file, word);
	return tfs_fail_usage(ctx, "no command%s is named %.120s; the nearest command is %s",
			      or_file, word, nearest.word);
}

/* Whether a first argument can only have been meant as a command. */
static bool is_bare_word(const char *word)
{
	return word[0] != '-' && !strpbrk(word, "/.:") &&
	       faccessat(AT_FDCWD, word, F_OK, AT_SYMLINK_NOFOLLOW) != 0;
}

static enum exit_status help(const char *word, struct tfs_ctx *ctx)
{
	const struct command *command = word ? find_command(word) : NULL;

	if (word && !command && word[0] != '-' && !strchr(word, '/') && strcmp(word, "help") != 0)
		return report(fail_unknown_command(word, "", ctx), ctx);
	print_help(command);
	return EXIT_FINE;
}

/* With no verb, the arguments are those of mount. */
static enum exit_status run(int argc, char **argv, struct options *options, struct tfs_ctx *ctx)
{
	const struct command *verb = find_command(argv[1]), *command = verb ? verb : &mount_command;
	int rc =
		verb || !is_bare_word(argv[1]) ? 0 : fail_unknown_command(argv[1], " or file", ctx);

	if (!rc)
		rc = verb ? parse_arguments(command, argc - 1, argv + 1, options, ctx)
			  : parse_arguments(command, argc, argv, options, ctx);
	if (rc)
		return report(rc, ctx);
	if (options->flags & FLAG_HELP)
		print_help(verb);
	else if (options->flags & FLAG_VERSION)
		puts(PACKAGE_STRING);
	if (options->flags & (FLAG_HELP | FLAG_VERSION))
		return EXIT_FINE;
	watch_progress(ctx);
	rc = resolve_operands(options, (unsigned)tfs_max(command->model_operands, 1), ctx);
	if (!rc && !verb)
		rc = refuse_to_hide_models(options, ctx);
	return rc ? report(rc, ctx) : command->run(options, ctx);
}

int main(int argc, char **argv)
{
	enum exit_status status = EXIT_TROUBLE;
	struct options options;
	struct tfs_ctx ctx = {0};

	prepare_process();
	set_defaults(&options);
	if (argc < 2)
		print_usage(stderr);
	else if (strcmp(argv[1], "help") == 0)
		status = help(argv[2], &ctx);
	else if (strcmp(argv[1], "--complete") == 0)
		status = report(complete(argc - 2, argv + 2, &options, &ctx), &ctx);
	else
		status = run(argc, argv, &options, &ctx);
	tfs_buf_free(&options.fuse_options);
	tfs_arena_free(&options.arena);
	raise_caught_signal();
	return (int)status;
}
