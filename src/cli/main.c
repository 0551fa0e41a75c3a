/* Chooses the command and parses its arguments. */
#include "config.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/limits.h"
#include "cli/cli.h"

#define THREAD_STACK_BYTES TFS_MIB

static const struct command *const commands[] = {
	&mount_command,	  &ls_command,	  &show_command, &cat_command,
	&extract_command, &check_command, &diff_command, &index_command,
};

static void prepare_process(void)
{
	pthread_attr_t threads;
	struct rlimit files;

	tfs_heap_prepare();
	/* Small stacks let a hundred threads run under a tight ulimit -v. */
	pthread_attr_init(&threads);
	pthread_attr_setstacksize(&threads, THREAD_STACK_BYTES);
	pthread_setattr_default_np(&threads);
	pthread_attr_destroy(&threads);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	/* A spill that meets a limit on file size is just a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	/* The daemon replaces descriptors 0 to 2, so none of ours may have those numbers. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDONLY);
}

static void print_usage(FILE *stream, const struct command *command)
{
	fprintf(stream, "usage: tensorfs %s\n", command->synopsis);
	for (size_t i = 1; command == &mount_command && i < TFS_COUNT(commands); i++)
		fprintf(stream, "       tensorfs %s\n", commands[i]->synopsis);
}

static void print_help(const struct command *command)
{
	print_usage(stdout, command);
	printf("\n%s", command->help);
	if (command == &mount_command)
		puts("  -h, --help           show this help\n  -V, --version        show the version");
	printf("\nExample: tensorfs %s\n\n", command->example);
	if (command == &mount_command)
		print_settings_help();
	else
		puts("Every command takes -o SETTINGS, which tensorfs --help lists.");
}

static enum exit_status run(const struct command *command, struct options *options,
			    struct tfs_ctx *ctx)
{
	char paths[2][PATH_MAX];
	int rc = 0;

	for (size_t i = 0; !rc && i < tfs_max(command->model_operands, 1); i++) {
		if (command->model_operands)
			resolve_mounted_model(&options->operands[i], paths[i]);
		rc = resolve_name(&options->operands[i], paths[i], ctx);
	}
	return rc ? report(rc, ctx) : command->run(options, ctx);
}

static const struct command *find_command(const char *word)
{
	for (size_t i = 1; word && i < TFS_COUNT(commands); i++)
		if (strcmp(word, commands[i]->name) == 0)
			return commands[i];
	return &mount_command;
}

/* Whether the arguments mount a path that is there, if their first is not taken for a command. */
static bool can_mount(int argc, char **argv)
{
	int operands = 0;

	for (int i = 1; i < argc; i++) {
		operands += argv[i][0] != '-';
		i += strcmp(argv[i], "-o") == 0 || strcmp(argv[i], "-fo") == 0;
	}
	return operands == 2 && access(argv[1], F_OK) == 0;
}

/* Answers the words that people try, and that are no commands. False for any other. */
static bool answer_word(const char *word, const char *next, enum exit_status *status)
{
	struct tfs_buf note = {0};

	if (strcmp(word, "help") == 0) {
		print_help(find_command(next));
		return true;
	}
	if (strcmp(word, "umount") != 0 && strcmp(word, "unmount") != 0)
		return false;
	tfs_buf_printf(&note, "to unmount, run: fusermount3 -u %s", next ? next : "MOUNTPOINT");
	print_note("", tfs_buf_text(&note));
	tfs_buf_free(&note);
	*status = EXIT_TROUBLE;
	return true;
}

int main(int argc, char **argv)
{
	const struct command *command = find_command(argc > 1 ? argv[1] : NULL);
	enum exit_status status = EXIT_FINE;
	struct options options;
	struct tfs_ctx ctx = {0};
	int skipped;

	prepare_process();
	/* A directory named show, help or umount can be mounted by its bare name. */
	if (command == &show_command && can_mount(argc, argv))
		command = &mount_command;
	if (argc > 1 && !can_mount(argc, argv) && answer_word(argv[1], argv[2], &status))
		return (int)status;
	skipped = command != &mount_command;
	set_defaults(&options);
	if (parse_arguments(command, argc - skipped, argv + skipped, &options, &ctx)) {
		status = report(tfs_cure(&ctx, -EINVAL, NULL), &ctx);
		print_usage(stderr, command);
	} else if (options.flags & FLAG_HELP) {
		print_help(command);
	} else if (options.flags & FLAG_VERSION) {
		puts(PACKAGE_STRING);
	} else {
		watch_progress(&ctx);
		status = run(command, &options, &ctx);
	}
	tfs_buf_free(&options.fuse_options);
	die_if_signalled();
	return (int)status;
}
