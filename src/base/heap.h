/* How the process uses glibc's heap, where the cache's chunks live. */
#ifndef TFS_BASE_HEAP_H
#define TFS_BASE_HEAP_H

/* Call first in a program. */
void tfs_heap_prepare(void);

/* Call after a large allocation. Thread-safe, and nearly free unless the heap has grown. */
void tfs_heap_use_huge_pages(void);

#endif
