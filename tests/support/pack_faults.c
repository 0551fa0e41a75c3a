/*
 * pack_faults FOLDER: packs and unpacks the folder's one file, m.safetensors, while each allocation
 * and each call on a file in turn fails, and then while the process dies at each such call. After
 * every run there is no other file, and a sound run gives the model back. Last, a writer changes
 * the model at each step, which must keep it from being replaced.
 */
#include "config.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "pack/pack.h"

#define NAME "m.safetensors"
#define MOST_BYTES (2 * TFS_MIB)
#define DIED 99

static atomic_bool armed;
static atomic_long calls_left;
static bool deadly;
static bool all_done;
static const char *meddled_step = "none";

static bool fails_now(int code)
{
	if (!armed || (deadly && code == ENOMEM) || calls_left-- != 0)
		return false;
	if (deadly)
		_exit(DIED);
	errno = code;
	return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, parameters, arguments, code, failure) \
	type __real_##name parameters; \
	type __wrap_##name parameters; \
	type __wrap_##name parameters \
	{ \
		return fails_now(code) ? (failure) : __real_##name arguments; \
	}

WRAP(void *, malloc, (size_t size), (size), ENOMEM, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), ENOMEM, NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), ENOMEM, NULL)
WRAP(char *, strdup, (const char *text), (text), ENOMEM, NULL)
WRAP(ssize_t, pread, (int fd, void *buf, size_t len, off_t at), (fd, buf, len, at), EIO, -1)
WRAP(ssize_t, write, (int fd, const void *buf, size_t len), (fd, buf, len), ENOSPC, -1)
WRAP(int, futimens, (int fd, const struct timespec *times), (fd, times), EIO, -1)
WRAP(int, unlinkat, (int at, const char *name, int flags), (at, name, flags), EIO, -1)
WRAP(int, linkat, (int at, const char *old, int to, const char *new, int flags),
     (at, old, to, new, flags), ENOSPC, -1)

int __wrap_fsync(int fd);

/* Hundreds of real ones would take too long. */
int __wrap_fsync(int fd)
{
	(void)fd;
	return fails_now(EIO) ? -1 : 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "%s\n", what);
	exit(EXIT_FAILURE);
}

static void on_step(const char *verb, const char *name, const struct tfs_runtime *runtime,
		    uint64_t bytes)
{
	FILE *file;

	(void)name, (void)runtime, (void)bytes;
	if (strcmp(verb, meddled_step) != 0)
		return;
	file = fopen(NAME, "r+be");
	require(file && !fseek(file, -1, SEEK_END) && fputc(verb[0], file) != EOF && !fclose(file),
		"it cannot be changed");
}

static void on_faults(struct tfs_pack_job *job, const char *path, struct tfs_model *model)
{
	(void)job, (void)path, (void)model;
}

static void on_unreadable(struct tfs_pack_job *job, struct tfs_ctx *ctx)
{
	(void)job, (void)ctx;
	all_done = false;
}

static int on_finished(struct tfs_pack_job *job, const struct tfs_pack_file *file,
		       struct tfs_ctx *ctx)
{
	(void)job, (void)ctx;
	all_done &= file->outcome == TFS_PACK_DONE;
	return 0;
}

static bool run(bool unpack)
{
	struct tfs_pack_job job = {.tree = {.source = ".", .runtime.cache_bytes = TFS_MIB},
				   .unpack = unpack,
				   .step = on_step,
				   .faults = on_faults,
				   .unreadable = on_unreadable,
				   .finished = on_finished};

	all_done = true;
	return !tfs_pack_run(&job, &(struct tfs_ctx){0}) && all_done;
}

static size_t read_model(char *bytes)
{
	FILE *file = fopen(NAME, "rbe");
	size_t len;

	require(file, "the model is gone");
	len = fread(bytes, 1, MOST_BYTES, file);
	fclose(file);
	return len;
}

static void require_no_litter(void)
{
	DIR *folder = opendir(".");

	require(folder, "the folder is gone");
	for (const struct dirent *entry; (entry = readdir(folder));)
		require(tfs_text_starts(tfs_text_of(entry->d_name), NAME) ||
				strspn(entry->d_name, ".") == strlen(entry->d_name),
			entry->d_name);
	closedir(folder);
}

/* False once the run has ended before that call. */
static bool run_to_fault(bool unpack, long call)
{
	pid_t child = deadly ? fork() : 0;
	int status;
	bool done;

	if (child) {
		require(waitpid(child, &status, 0) == child && WIFEXITED(status), "a crash");
		return WEXITSTATUS(status) == DIED;
	}
	calls_left = call;
	armed = true;
	done = run(unpack);
	armed = false;
	if (deadly)
		_exit(EXIT_SUCCESS);
	require(done || calls_left < 0, "a failure with nothing injected");
	require(!done || access(unpack ? NAME TFS_TFZ_SUFFIX : NAME, F_OK) != 0, "a false success");
	return calls_left < 0;
}

static long fail_each(bool unpack)
{
	static char before[MOST_BYTES], after[MOST_BYTES];
	size_t len = read_model(before);
	long call = 0;

	for (bool more = true; more; call++) {
		require(!unpack || run(false), "it cannot be packed");
		more = run_to_fault(unpack, call);
		require_no_litter();
		require(run(true), "it cannot be unpacked");
		require(read_model(after) == len && !memcmp(before, after, len), "wrong bytes");
	}
	return call;
}

int main(int argc, char **argv)
{
	static const char *const steps[] = {"verifying", "reading", "packing", "comparing"};

	require(argc == 2 && chdir(argv[1]) == 0, "usage: pack_faults FOLDER");
	for (int round = 0; round < 4; round++) {
		deadly = round >= 2;
		printf("%ld\n", fail_each(round % 2));
		fflush(stdout);
	}
	for (size_t i = 0; i < TFS_COUNT(steps); i++) {
		meddled_step = steps[i];
		require(!run(false) && access(NAME, F_OK) == 0 &&
				access(NAME TFS_TFZ_SUFFIX, F_OK) != 0,
			"a change was missed");
	}
	return EXIT_SUCCESS;
}
