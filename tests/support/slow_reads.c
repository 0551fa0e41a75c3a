/*
 * Preloaded into tensorfs, this makes storage slow: each pread takes SLOW_READ_MS longer. At exit
 * it writes the number of reads, and the most that were ever in flight, to SLOW_READ_REPORT.
 */
#include "config.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int reads, in_flight, most_in_flight;

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
	const char *delay = getenv("SLOW_READ_MS");
	int now = ++in_flight, most = most_in_flight;

	while (now > most && !atomic_compare_exchange_weak(&most_in_flight, &most, now))
		continue;
	reads++;
	usleep(delay ? 1000 * (unsigned)strtoul(delay, NULL, 10) : 0);
	in_flight--;
	return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

__attribute__((destructor)) static void report(void)
{
	const char *path = getenv("SLOW_READ_REPORT");
	FILE *file = path && reads ? fopen(path, "w") : NULL;

	if (file) {
		fprintf(file, "%d %d\n", reads, most_in_flight);
		fclose(file);
	}
}
