/*
 * A family is a set of names in one folder that may belong to the same entry, going by the names
 * alone. Only a shard index can join two families, so an entry is found by scanning few files.
 */
#ifndef TFS_CATALOG_FAMILY_H
#define TFS_CATALOG_FAMILY_H

#include <stdint.h>

/* The same for an entry's name as for each of its files. Never 0. */
uint64_t tfs_family_of(const char *name);

#endif
