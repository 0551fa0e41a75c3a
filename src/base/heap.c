#include "config.h"

#include "base/heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/math.h"

#define OWN_MAPPING_BYTES (4 * TFS_MIB)
#define HUGE_PAGE_BYTES (2 * TFS_MIB)
#define GROWTH_BYTES (32 * TFS_MIB)
#define WORTH_TRIMMING_BYTES (8 * TFS_MIB)
#define POPULATED_AHEAD 2		 /* in huge pages; other threads are at work in the next */
#define UNPOPULATED_BYTES (16 * TFS_MIB) /* a heap this small may never grow */
#define STATM_LINE_BYTES 64

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux before 5.14 refuses it, which does no harm */
#endif

static char *heap_start;
static char *_Atomic advised_end;

/*
 * Chunks are freed by other threads than made them. With one arena their memory is reused at once,
 * so the process stays near the size of its cache.
 */
void tfs_heap_prepare(void)
{
	char *start = sbrk(0);

	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_BYTES);
	mallopt(M_TOP_PAD, GROWTH_BYTES);
	mallopt(M_TRIM_THRESHOLD, GROWTH_BYTES);
	heap_start = start + -(uintptr_t)start % (uintptr_t)getpagesize();
}

/*
 * Filling a cache one small page at a time takes a fifth as long as decoding zstd into it. And
 * malloc() would be the first to touch each huge page, under its lock, so that is done here.
 */
void tfs_heap_note_filled(uintptr_t filled_end)
{
	static _Atomic uintptr_t populated;
	char *end = sbrk(0);
	uintptr_t page = (filled_end / HUGE_PAGE_BYTES + POPULATED_AHEAD) * HUGE_PAGE_BYTES;
	uintptr_t last = populated;

	if (!heap_start || end <= heap_start)
		return;
	if (atomic_exchange(&advised_end, end) != end)
		madvise(heap_start, (size_t)(end - heap_start), MADV_HUGEPAGE);
	if (page > tfs_max(last, (uintptr_t)heap_start + UNPOPULATED_BYTES) &&
	    page + HUGE_PAGE_BYTES <= (uintptr_t)end &&
	    atomic_compare_exchange_strong(&populated, &last, page))
		madvise(heap_start + (page - (uintptr_t)heap_start), HUGE_PAGE_BYTES,
			MADV_POPULATE_WRITE);
}

/* With small pages, faults take half of the time that filling it does. */
void *tfs_heap_alloc_large(size_t len)
{
	char *bytes = malloc(len);
	size_t skip = -(uintptr_t)bytes % HUGE_PAGE_BYTES;

	if (bytes && len >= skip + HUGE_PAGE_BYTES)
		madvise(bytes + skip, (len - skip) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
			MADV_HUGEPAGE);
	return bytes;
}

/* The file's second number counts resident pages. 0 if it cannot be read. */
static uint64_t resident_now(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char line[STATM_LINE_BYTES];
	const char *second = file && fgets(line, sizeof(line), file) ? strchr(line, ' ') : NULL;

	if (file)
		fclose(file);
	return second ? (uint64_t)strtoull(second, NULL, 10) * (uint64_t)getpagesize() : 0;
}

void tfs_heap_trim(void)
{
	malloc_trim(0);
}

void tfs_heap_trim_past(uint64_t resident_bytes)
{
	static _Atomic uint64_t in_use_bytes; /* the least since the last trim */
	uint64_t now = resident_now();

	if (now > tfs_max(resident_bytes, in_use_bytes + WORTH_TRIMMING_BYTES)) {
		tfs_heap_trim();
		in_use_bytes = resident_now();
	} else if (now < in_use_bytes) {
		in_use_bytes = now;
	}
}

void *tfs_heap_shrink(void *bytes, size_t len)
{
	void *exact = malloc(len ? len : 1);

	if (!exact)
		return bytes;
	memcpy(exact, bytes, len);
	free(bytes);
	return exact;
}
