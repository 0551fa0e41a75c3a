/* Disk for bytes that are costly to make again: one unlinked file, within a budget. Thread-safe. */
#ifndef TFS_CACHE_SPILL_H
#define TFS_CACHE_SPILL_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct tfs_spill;
struct tfs_spilled;

/* The file is made in `directory`, which is borrowed and may be NULL, at the first write. */
struct tfs_spill *tfs_spill_new(const char *directory, uint64_t limit_bytes);
void tfs_spill_free(struct tfs_spill *spill);

/* The most that it can hold; 0 if it is off or the disk refuses it. */
uint64_t tfs_spill_limit(struct tfs_spill *spill);
uint64_t tfs_spill_used(struct tfs_spill *spill);

/* NULL if the bytes do not fit or cannot be written. */
struct tfs_spilled *tfs_spill_write(struct tfs_spill *spill, const void *bytes, size_t len);
int tfs_spill_read(const struct tfs_spilled *spilled, void *buf, size_t len, uint64_t offset,
		   struct tfs_ctx *ctx);
void tfs_spill_release(struct tfs_spilled *spilled);

#endif
