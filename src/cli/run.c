/*
 * The command run. This process waits for two children: the daemon and the program. The daemon has
 * a session of its own, out of reach of the terminal and of signals to the job, and serves until
 * the socket that joins it to this process closes, which even SIGKILL brings about.
 */
#include "config.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/mount.h"

#define PLACEHOLDER "{}"

/* As in a shell. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNALLED 128

struct session {
	char folder[PATH_MAX];
	int socket_fd; /* this process's end */
	int signal_fd;
	sigset_t first_mask;
	struct sigaction first_child_action;
};

/* Removes the folder, after detaching whatever is still mounted on it. */
static void remove_folder(char *folder)
{
	char program[] = "fusermount3", flags[] = "-uzq";
	pid_t child;

	if (rmdir(folder) == 0 || errno != EBUSY)
		return;
	if (!posix_spawnp(&child, program, NULL, NULL, (char *[]){program, flags, folder, NULL},
			  environ))
		waitpid(child, NULL, 0);
	rmdir(folder);
}

static void announce_mount(void *arg)
{
	send(((struct session *)arg)->socket_fd, "", 1, MSG_NOSIGNAL);
}

/* Before the mount exists the signal is deadly, so the folder goes first. */
static void *watch_parent(void *arg)
{
	struct session *session = arg;
	char byte;

	while (recv(session->socket_fd, &byte, 1, 0) > 0)
		;
	rmdir(session->folder);
	kill(getpid(), SIGTERM);
	/* libfuse can miss a signal as its loop starts. */
	tfs_sleep_ns(TFS_NS_PER_SECOND);
	remove_folder(session->folder);
	return NULL;
}

static _Noreturn void serve(struct session *session, struct options *options, struct tfs_ctx *ctx)
{
	struct tfs_mount_config config = {.mount_point = session->folder,
					  .foreground = true,
					  .mounted = announce_mount,
					  .arg = session};
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	enum exit_status status;
	pthread_t watcher;
	sigset_t none;

	setsid();
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDOUT_FILENO);
	signal(SIGTERM, SIG_DFL);
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	/* If both processes are killed at once, fusermount3 is left to unmount. */
	tfs_buf_puts(&options->fuse_options, options->fuse_options.len ? "," : "");
	tfs_buf_puts(&options->fuse_options, "auto_unmount");
	if (options->fuse_options.failed || !tfs_thread_start(&watcher, watch_parent, session))
		_exit((int)report(tfs_no_memory(ctx), ctx));
	status = mount_source(options, config, ctx);
	remove_folder(session->folder);
	_exit((int)status);
}

/* Returns the daemon's process id, or -1. */
static pid_t start_daemon(struct session *session, struct options *options, struct tfs_ctx *ctx)
{
	int ends[2];
	pid_t daemon;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return -1;
	daemon = fork();
	session->socket_fd = ends[daemon == 0];
	close(ends[daemon != 0]);
	if (daemon == 0)
		serve(session, options, ctx);
	return daemon;
}

static char *fill_in(const char *argument, const char *folder)
{
	struct tfs_buf filled = {0};

	for (const char *found; (found = strstr(argument, PLACEHOLDER));
	     argument = found + strlen(PLACEHOLDER)) {
		tfs_buf_add(&filled, argument, (size_t)(found - argument));
		tfs_buf_puts(&filled, folder);
	}
	tfs_buf_add(&filled, argument, strlen(argument) + 1);
	return filled.failed ? NULL : filled.data;
}

/* The program gets the signals as we got them, and does not outlive its mount. */
static _Noreturn void execute(const struct session *session, char **arguments, pid_t parent,
			      struct tfs_ctx *ctx)
{
	int rc;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(EXIT_CANNOT_RUN);
	for (char **argument = arguments; *argument; argument++) {
		*argument = fill_in(*argument, session->folder);
		if (!*argument)
			_exit((int)report(tfs_no_memory(ctx), ctx));
	}
	signal(SIGXFSZ, SIG_DFL);
	sigaction(SIGCHLD, &session->first_child_action, NULL);
	sigprocmask(SIG_SETMASK, &session->first_mask, NULL);
	execvp(arguments[0], arguments);
	rc = tfs_cure(ctx, tfs_fail_errno(ctx, "run"), NULL);
	tfs_error_set_file(ctx, arguments[0]);
	report(rc, ctx);
	_exit(rc == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* All signals come through the descriptor, but for those that stop and continue the job. */
static bool take_signals(struct session *session)
{
	static const int left_alone[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
	sigset_t taken;

	sigfillset(&taken);
	for (size_t i = 0; i < TFS_COUNT(left_alone); i++)
		sigdelset(&taken, left_alone[i]);
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL},
		  &session->first_child_action);
	sigprocmask(SIG_BLOCK, &taken, &session->first_mask);
	session->signal_fd = signalfd(-1, &taken, SFD_CLOEXEC);
	return session->signal_fd >= 0;
}

static struct signalfd_siginfo next_signal(const struct session *session)
{
	struct signalfd_siginfo info = {0};

	while (read(session->signal_fd, &info, sizeof(info)) < 0 && errno == EINTR)
		;
	return info;
}

static bool is_deadly(int number)
{
	struct sigaction action;

	return number != SIGCHLD && number != SIGWINCH && number != SIGURG &&
	       sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN;
}

/* False if the daemon has ended, or if a signal came first, which is then in *number. */
static bool await_mount(const struct session *session, int *number)
{
	struct pollfd waits[] = {{.fd = session->signal_fd, .events = POLLIN},
				 {.fd = session->socket_fd, .events = POLLIN}};
	char byte;

	for (;;) {
		if (poll(waits, TFS_COUNT(waits), -1) < 0)
			continue;
		if (!waits[0].revents)
			return recv(session->socket_fd, &byte, 1, 0) == 1;
		*number = (int)next_signal(session).ssi_signo;
		if (is_deadly(*number))
			return false;
		*number = 0;
	}
}

/* Returns the program's wait status. */
static int await_program(const struct session *session, pid_t program)
{
	int status;

	while (waitpid(program, &status, WNOHANG) != program) {
		struct signalfd_siginfo info = next_signal(session);

		/* A terminal signals the whole job, so the program has heard already. */
		if (info.ssi_signo != SIGCHLD &&
		    (info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP))
			kill(program, (int)info.ssi_signo);
	}
	return status;
}

/* Ends this process as that one ended, but with no second core dump. */
static _Noreturn void end_like(int status)
{
	sigset_t deadly;

	if (WIFEXITED(status))
		exit(WEXITSTATUS(status));
	setrlimit(RLIMIT_CORE, &(struct rlimit){0});
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&deadly);
	sigaddset(&deadly, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &deadly, NULL);
	raise(WTERMSIG(status));
	exit(EXIT_SIGNALLED + WTERMSIG(status));
}

static int make_folder(char folder[PATH_MAX], struct tfs_ctx *ctx)
{
	const char *parent = getenv("TMPDIR");
	int rc;

	if (!parent || parent[0] != '/')
		parent = P_tmpdir;
	snprintf(folder, PATH_MAX, "%s/tensorfs-XXXXXX", parent);
	if (mkdtemp(folder))
		return 0;
	rc = tfs_fail_errno(ctx, "make a mount point");
	tfs_error_set_file(ctx, parent);
	return tfs_cure(ctx, rc, "set TMPDIR to another folder");
}

static int run_program(const struct session *session, char **arguments, struct tfs_ctx *ctx)
{
	pid_t parent = getpid(), program = fork();

	if (program == 0)
		execute(session, arguments, parent, ctx);
	if (program < 0)
		return W_EXITCODE((int)report(tfs_fail_errno(ctx, "start the command"), ctx), 0);
	return await_program(session, program);
}

static enum exit_status run(struct options *options, struct tfs_ctx *ctx)
{
	static struct session session; /* the daemon's watcher outlives every call */
	int rc = take_signals(&session) ? make_folder(session.folder, ctx)
					: tfs_fail_errno(ctx, "handle signals");
	int number = 0, status = 0, daemon_status = 0;
	bool mounted;
	pid_t daemon;

	if (rc)
		return report(rc, ctx);
	daemon = start_daemon(&session, options, ctx);
	if (daemon < 0) {
		rc = tfs_fail_errno(ctx, "start the daemon");
		rmdir(session.folder);
		return report(rc, ctx);
	}
	mounted = await_mount(&session, &number);
	if (mounted)
		status = run_program(&session, options->program, ctx);
	close(session.socket_fd);
	waitpid(daemon, &daemon_status, 0);
	remove_folder(session.folder);
	tfs_buf_free(&options->fuse_options);
	end_like(mounted ? status : number ? W_EXITCODE(0, number) : daemon_status);
}

const struct command run_command = {
	.name = "run",
	.synopsis = "run [-o SETTINGS] SOURCE -- COMMAND...",
	.help = "Mounts SOURCE on a private temporary folder, runs the command with each {} in its\n"
		"arguments standing for that folder, and unmounts. There is no shell. Signals and\n"
		"the exit status pass through.\n",
	.example = "run -o layout=plain models/smol -- python chat.py {}",
	.required_operands = 1,
	.most_operands = 1,
	.takes_program = true,
	.mounts = true,
	.run = run,
};
