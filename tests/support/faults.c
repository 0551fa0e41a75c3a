/*
 * faults SOURCE: fails each allocation in turn, then each read of a file, while it reads the whole
 * tree of one model. Each run must report an error or give the right bytes, and leak nothing.
 */
#include "config.h"

#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "walk.h"

#define MOST_FILES 4096
#define MOST_BYTES 65536

enum kind {
	NOTHING,
	ALLOCATION,
	READ
};

static _Atomic enum kind failing;
static atomic_long calls_left;

static struct {
	uint64_t path, content;
} truth[MOST_FILES];
static size_t truth_count, right_files;
static bool computes, saw_error, saw_difference;

static bool fails_now(enum kind kind, int code)
{
	if (failing != kind || calls_left-- != 0)
		return false;
	errno = code;
	return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
#define WRAP(type, name, parameters, arguments, kind, code, failure) \
	type __real_##name parameters; \
	type __wrap_##name parameters; \
	type __wrap_##name parameters \
	{ \
		return fails_now(kind, code) ? (failure) : __real_##name arguments; \
	}

WRAP(void *, malloc, (size_t size), (size), ALLOCATION, ENOMEM, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), ALLOCATION, ENOMEM, NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), ALLOCATION, ENOMEM, NULL)
WRAP(char *, strdup, (const char *text), (text), ALLOCATION, ENOMEM, NULL)
WRAP(ssize_t, pread, (int fd, void *buf, size_t len, off_t at), (fd, buf, len, at), READ, EIO, -1)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void learn(struct walk *walk, const char *path, int rc, struct tfs_text bytes)
{
	(void)walk;
	if (rc || strstr(path, "errors.txt")) {
		fprintf(stderr, "%s fails with nothing injected\n", path);
		exit(EXIT_FAILURE);
	}
	truth[truth_count].path = tfs_hash(path, strlen(path), 0);
	truth[truth_count++].content = tfs_hash(bytes.data, bytes.len, 0);
}

static void compare(struct walk *walk, const char *path, int rc, struct tfs_text bytes)
{
	uint64_t key = tfs_hash(path, strlen(path), 0);
	bool is_errors = tfs_text_ends(tfs_text_of(path), "/errors.txt");
	size_t at = 0;

	(void)walk;
	saw_error |= rc || is_errors;
	while (at < truth_count && truth[at].path != key)
		at++;
	if (rc || is_errors)
		return;
	if (at < truth_count && truth[at].content == tfs_hash(bytes.data, bytes.len, 0)) {
		right_files++;
		return;
	}
	/* With part of a model unread, what describes the whole may differ. Its data may not. */
	saw_difference = true;
	if (!tfs_text_ends(tfs_text_of(path), ".json") &&
	    !tfs_text_ends(tfs_text_of(path), "/tensors.tsv") && at < truth_count) {
		fprintf(stderr, "%s has wrong bytes\n", path);
		exit(EXIT_FAILURE);
	}
}

/* Returns the number of runs that ended in an error. */
static long fail_each(enum kind kind, const char *source, long *runs)
{
	long errors = 0;

	for (*runs = 0;; ++*runs) {
		saw_error = saw_difference = false;
		right_files = 0;
		calls_left = *runs;
		failing = kind;
		walk_source(&(struct walk){NULL, MOST_BYTES, MOST_FILES, compare, computes},
			    source);
		failing = NOTHING;
		if (!saw_error && (saw_difference || right_files != truth_count)) {
			fprintf(stderr,
				"failure %ld of kind %d changed the tree without an error\n", *runs,
				kind);
			exit(EXIT_FAILURE);
		}
		if (calls_left >= 0)
			return errors;
		errors += saw_error;
	}
}

int main(int argc, char **argv)
{
	long allocations, reads, allocation_errors, read_errors;

	if (argc != 2)
		return 2;
	computes = getenv("WITH_COMPUTED_VIEWS") != NULL;
	cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, free});
	walk_source(&(struct walk){NULL, MOST_BYTES, MOST_FILES, learn, computes}, argv[1]);
	allocation_errors = fail_each(ALLOCATION, argv[1], &allocations);
	read_errors = fail_each(READ, argv[1], &reads);
	printf("%ld allocations (%ld errors), %ld reads (%ld errors)\n", allocations,
	       allocation_errors, reads, read_errors);
	return allocation_errors && read_errors ? EXIT_SUCCESS : EXIT_FAILURE;
}
