/* The table of compressions. */
#include "config.h"

#include <stdio.h>

#include "stream/stream.h"
#include "stream/tfz/tfz.h"

const struct tfs_compression *const tfs_compressions[] = {&tfs_zstd, &tfs_xz, &tfs_gzip, &tfs_tfz,
							  NULL};

const struct tfs_compression *tfs_compression_of(const uint8_t *head, size_t len)
{
	for (size_t i = 0; tfs_compressions[i]; i++)
		if (tfs_compressions[i]->recognise(head, len))
			return tfs_compressions[i];
	return NULL;
}

bool tfs_spell_compressed(const char *name, size_t attempt, char spelled[PATH_MAX])
{
	return (!attempt || tfs_compressions[attempt - 1]) &&
	       snprintf(spelled, PATH_MAX, "%s%s", name,
			attempt ? tfs_compressions[attempt - 1]->suffix : "") < PATH_MAX;
}

size_t tfs_compression_suffix(struct tfs_text name)
{
	for (size_t i = 0; tfs_compressions[i]; i++)
		if (tfs_has_extension(name, tfs_compressions[i]->suffix) &&
		    name.len > strlen(tfs_compressions[i]->suffix))
			return strlen(tfs_compressions[i]->suffix);
	return 0;
}
