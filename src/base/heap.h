/* How the process uses glibc's heap, where the cache's chunks live. */
#ifndef TFS_BASE_HEAP_H
#define TFS_BASE_HEAP_H

#include <stddef.h>
#include <stdint.h>

/* Call first in a program. */
void tfs_heap_prepare(void);

/* Call with the end of a chunk, and no lock held. Nearly free unless the heap has grown. */
void tfs_heap_note_filled(uintptr_t filled_end);

/* malloc() for memory that is about to be filled. If it is large it gets huge pages. */
void *tfs_heap_alloc_large(size_t len);

/* Call after freeing many small allocations, to give their pages back. */
void tfs_heap_trim(void);

/* Trims if the process holds more than this, unless the last trim found it in use. Thread-safe. */
void tfs_heap_trim_past(uint64_t resident_bytes);

/*
 * Returns an allocation of exactly the first `len` bytes, or else the same one. realloc() would
 * leave a hole too small for the next buffer, and huge pages make such holes resident.
 */
void *tfs_heap_shrink(void *bytes, size_t len);

#endif
