#include "config.h"

#include "format/dcp/names.h"

#include <inttypes.h>
#include <stdio.h>

/* Each '#' of the pattern takes a number. */
static bool matches(struct tfs_text name, const char *pattern, uint64_t *numbers)
{
	size_t at = 0;

	for (; *pattern; pattern++) {
		size_t start = at;

		if (*pattern != '#') {
			if (at == name.len || name.data[at++] != *pattern)
				return false;
			continue;
		}
		while (at < name.len && name.data[at] >= '0' && name.data[at] <= '9')
			at++;
		if (!tfs_text_to_u64((struct tfs_text){name.data + start, at - start}, numbers++))
			return false;
	}
	return at == name.len;
}

bool tfs_dcp_is_rank_metadata(struct tfs_text name)
{
	return matches(name, "__#" TFS_DCP_METADATA, (uint64_t[1]){0});
}

bool tfs_dcp_parse_data_name(struct tfs_text name, uint64_t *rank)
{
	uint64_t numbers[2] = {0};
	bool matched = matches(name, "__#_#" TFS_DCP_DATA_EXTENSION, numbers);

	*rank = numbers[0];
	return matched;
}

bool tfs_dcp_parse_slice_name(struct tfs_text name, struct tfs_slice_name *parsed)
{
	uint64_t numbers[3] = {0};
	bool matched = matches(name, "shard-#-model-#-of-#.safetensors", numbers);

	*parsed = (struct tfs_slice_name){numbers[0], numbers[1], numbers[2]};
	return matched && parsed->rank && parsed->part && parsed->part <= parsed->parts;
}

void tfs_dcp_print_slice_name(struct tfs_slice_name parsed, char *name, size_t size)
{
	snprintf(name, size, "shard-%05" PRIu64 "-model-%05" PRIu64 "-of-%05" PRIu64 ".safetensors",
		 parsed.rank, parsed.part, parsed.parts);
}
