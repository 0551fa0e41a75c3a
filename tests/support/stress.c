/*
 * stress SECONDS FILE EXPECTED [FILE EXPECTED]...: threads read the files at random, with pread
 * and through mappings, and compare every byte. Prints the number of reads.
 */
#include "config.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/math.h"

#define THREADS 16
#define LONGEST_READ_BYTES 300000
#define LONGEST_RUN 12

static char **paths;
static size_t pair_count;
static uint64_t deadline_ns;
static atomic_ulong reads;

static void require(bool holds, const char *what, const char *path)
{
	if (!holds) {
		fprintf(stderr, "%s: %s (%s)\n", path, what, strerror(errno));
		_exit(EXIT_FAILURE);
	}
}

static size_t pick(unsigned *seed, size_t below)
{
	return (size_t)rand_r(seed) % below;
}

static void visit(const char *path, const char *expected_path, unsigned *seed, char *got,
		  char *expected)
{
	int fd = open(path, O_RDONLY), expected_fd = open(expected_path, O_RDONLY);
	size_t size = (size_t)lseek(expected_fd, 0, SEEK_END), offset = pick(seed, size);
	char *mapped = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);

	require(mapped != MAP_FAILED && lseek(fd, 0, SEEK_END) == (off_t)size,
		"cannot open it, or its size is wrong", path);
	/* Otherwise the kernel would soon answer everything itself. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	for (size_t run = pick(seed, 4) ? 1 : LONGEST_RUN; run && offset < size; run--) {
		size_t len = tfs_min(1 + pick(seed, LONGEST_READ_BYTES), size - offset);

		require(pread(expected_fd, expected, len, (off_t)offset) == (ssize_t)len,
			"cannot read", expected_path);
		if (pick(seed, 2))
			memcpy(got, mapped + offset, len);
		else
			require(pread(fd, got, len, (off_t)offset) == (ssize_t)len, "a short read",
				path);
		require(memcmp(got, expected, len) == 0, "WRONG BYTES", path);
		offset += len;
		reads++;
	}
	munmap(mapped, size);
	close(expected_fd);
	close(fd);
}

static void *work(void *seed)
{
	char *buffers = malloc(2 * LONGEST_READ_BYTES);

	require(buffers != NULL, "out of memory", "");
	while (tfs_now_ns() < deadline_ns) {
		char **pair = paths + 2 * pick(seed, pair_count);

		visit(pair[0], pair[1], seed, buffers, buffers + LONGEST_READ_BYTES);
	}
	free(buffers);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	unsigned seeds[THREADS];

	if (argc < 4 || argc % 2)
		return 2;
	deadline_ns = tfs_now_ns() + strtoull(argv[1], NULL, 10) * 1000 * TFS_NS_PER_MS;
	paths = argv + 2;
	pair_count = (size_t)(argc - 2) / 2;
	for (unsigned i = 0; i < THREADS; i++) {
		seeds[i] = i;
		require(pthread_create(&threads[i], NULL, work, &seeds[i]) == 0,
			"cannot start a thread", "");
	}
	for (unsigned i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	printf("%lu\n", reads);
	return EXIT_SUCCESS;
}
