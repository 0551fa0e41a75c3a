/* Chooses the command and parses its arguments. */
#include "config.h"

#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/limits.h"
#include "cli/cli.h"

#define THREAD_STACK_BYTES TFS_MIB
#define FIRST_LONG_FLAG 256

static const struct command *const commands[] = {
	&mount_command, &ls_command,   &cat_command,   &extract_command,
	&check_command, &diff_command, &index_command,
};

static const struct option long_options[] = {
	{"help", no_argument, NULL, 'h'},
	{"version", no_argument, NULL, 'V'},
	{"json", no_argument, NULL, FIRST_LONG_FLAG + FLAG_JSON},
	{"values", no_argument, NULL, FIRST_LONG_FLAG + FLAG_VALUES},
	{"force", no_argument, NULL, FIRST_LONG_FLAG + FLAG_FORCE},
	{"view", required_argument, NULL, FIRST_LONG_FLAG + FLAG_VIEW},
	{"offset", required_argument, NULL, FIRST_LONG_FLAG + FLAG_OFFSET},
	{"length", required_argument, NULL, FIRST_LONG_FLAG + FLAG_LENGTH},
	{"dequantize", no_argument, NULL, FIRST_LONG_FLAG + FLAG_DEQUANTIZE},
	{"dtype", required_argument, NULL, FIRST_LONG_FLAG + FLAG_DTYPE},
	{"match", no_argument, NULL, FIRST_LONG_FLAG + FLAG_MATCH},
	{"rename", required_argument, NULL, FIRST_LONG_FLAG + FLAG_RENAME},
	{"top", required_argument, NULL, FIRST_LONG_FLAG + FLAG_TOP},
	{0},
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

static int add_rename(struct options *options, const char *rule, struct tfs_ctx *ctx)
{
	for (size_t i = 0; i < MAX_RENAMES; i++) {
		if (!options->renames[i]) {
			options->renames[i] = rule;
			return 0;
		}
	}
	return tfs_fail_too_many(ctx, "--rename options", MAX_RENAMES);
}

static int apply_flag(const struct command *command, unsigned flag, const char *word,
		      struct options *options, struct tfs_ctx *ctx)
{
	if (!(command->flags & flag))
		return tfs_fail(ctx, EINVAL, "this command has no option %s", word);
	options->flags |= flag;
	if (flag == FLAG_VIEW)
		options->view = optarg;
	if (flag == FLAG_DTYPE)
		options->dtype = optarg;
	if (flag & (FLAG_OFFSET | FLAG_LENGTH) &&
	    !parse_size(optarg, flag == FLAG_OFFSET ? &options->offset : &options->length))
		return tfs_fail(ctx, EINVAL, "\"%s\" is not a number of bytes", optarg);
	if (flag == FLAG_TOP &&
	    (!tfs_text_to_u64(tfs_text_of(optarg), &options->top) || !options->top))
		return tfs_fail(ctx, EINVAL, "--top takes a number from 1 up");
	return flag == FLAG_RENAME ? add_rename(options, optarg, ctx) : 0;
}

/* Sets *answered after --help or --version. */
static int parse_arguments(const struct command *command, int argc, char **argv,
			   struct options *options, bool *answered, struct tfs_ctx *ctx)
{
	int rc = 0, option;
	unsigned count;

	while (!rc && !*answered &&
	       (option = getopt_long(argc, argv, ":fo:hV", long_options, NULL)) != -1) {
		*answered = option == 'h' || option == 'V';
		if (option == 'h') {
			print_usage(stdout, command);
			printf("\n%s\n", command->help);
			print_settings_help();
		} else if (option == 'V') {
			puts(PACKAGE_STRING);
		} else if (option == 'o') {
			rc = apply_settings(options, optarg, command == &mount_command, ctx);
		} else if (option == 'f' || option > FIRST_LONG_FLAG) {
			rc = apply_flag(command,
					option == 'f' ? FLAG_FOREGROUND
						      : (unsigned)option - FIRST_LONG_FLAG,
					argv[optind - 1], options, ctx);
		} else {
			rc = tfs_fail(ctx, EINVAL,
				      option == ':' ? "%s needs a value" : "unknown option %s",
				      argv[optind - 1]);
		}
	}
	count = (unsigned)(argc - optind);
	if (rc || *answered)
		return rc;
	if (count < command->required_operands || count > command->most_operands)
		return tfs_fail(ctx, EINVAL, "too %s arguments",
				count < command->required_operands ? "few" : "many");
	memcpy(options->operands, argv + optind, count * sizeof(*argv));
	return 0;
}

static enum exit_status run(const struct command *command, struct options *options,
			    struct tfs_ctx *ctx)
{
	char paths[2][PATH_MAX];
	bool is_diff = command == &diff_command;
	int rc = 0;

	for (size_t i = 0; !rc && i <= is_diff; i++) {
		if (is_diff)
			resolve_mounted_model(&options->operands[i], paths[i]);
		rc = resolve_name(&options->operands[i], paths[i], ctx);
	}
	return rc ? report(rc, ctx) : command->run(options, ctx);
}

int main(int argc, char **argv)
{
	const struct command *command = &mount_command;
	enum exit_status status = EXIT_FINE;
	struct options options;
	struct tfs_ctx ctx = {0};
	bool answered = false;
	int skipped;

	prepare_process();
	for (size_t i = 1; argc > 1 && i < TFS_COUNT(commands); i++)
		if (strcmp(argv[1], commands[i]->name) == 0)
			command = commands[i];
	skipped = command != &mount_command;
	set_defaults(&options);
	if (parse_arguments(command, argc - skipped, argv + skipped, &options, &answered, &ctx)) {
		status = report(tfs_cure(&ctx, -EINVAL, NULL), &ctx);
		print_usage(stderr, command);
	} else if (!answered) {
		watch_progress(&ctx);
		status = run(command, &options, &ctx);
	}
	tfs_buf_free(&options.fuse_options);
	die_if_signalled();
	return (int)status;
}
