#include "config.h"

#include "catalog/family.h"

#include <stdio.h>

#include "catalog/naming.h"
#include "format/identify.h"

static bool set_name(char name[NAME_MAX + 1], const char *other)
{
	bool differs = strcmp(name, other) != 0;

	snprintf(name, NAME_MAX + 1, "%s", other);
	return differs;
}

static bool drop_numbering(char name[NAME_MAX + 1], enum tfs_numbering numbering)
{
	struct tfs_numbered parsed;

	return tfs_parse_numbered(name, numbering, &parsed) && set_name(name, parsed.whole);
}

static bool drop_suffix(char *name)
{
	static const char *const added[] = {TFS_BESIDE_SUFFIX, TFS_PROJECTOR_SUFFIX,
					    TFS_ADAPTER_SUFFIX, TFS_DRAFT_SUFFIX};
	struct tfs_text text = tfs_text_of(name);
	size_t len = tfs_compression_suffix(text);

	for (size_t i = 0; !len && i < TFS_COUNT(added); i++)
		len = tfs_text_ends(text, added[i]) ? strlen(added[i]) : 0;
	name[text.len - len] = '\0';
	return len > 0;
}

/* Undoes one of the steps by which the names of an entry and of its files differ. */
static bool simplify(char name[NAME_MAX + 1])
{
	char whole[NAME_MAX + 1];
	const char *set;

	if (tfs_parse_index_name(name, whole))
		return set_name(name, whole);
	if (drop_numbering(name, TFS_SHARD) || drop_numbering(name, TFS_PART) ||
	    drop_numbering(name, TFS_COUNTED_PART) || drop_suffix(name))
		return true;
	set = tfs_name_of_ranks(tfs_text_of(name));
	return (set && set_name(name, set)) || drop_numbering(name, TFS_LETTERED_PART);
}

uint64_t tfs_family_of(const char *name)
{
	char stem[NAME_MAX + 1];

	snprintf(stem, sizeof(stem), "%s", name);
	while (simplify(stem))
		;
	return tfs_hash(stem, strlen(stem), 0) | 1;
}
