/* Each file here is a target. It links with libFuzzer, or with mutate.c for the test suite. */
#ifndef TFS_FUZZ_TARGET_H
#define TFS_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/json.h"
#include "source/source.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct tfs_source *source_of(const uint8_t *data, size_t size)
{
	struct tfs_buf copy = {0};

	tfs_buf_add(&copy, data, size);
	return tfs_memory_new(&copy);
}

/* All JSON that we write must be valid UTF-8 that we can read back. */
static inline void require_json(struct tfs_text text)
{
	struct tfs_ctx ctx = {0};
	struct tfs_json root;

	if (tfs_json_parse(text, &root, &ctx) == -TFS_ECORRUPT || !tfs_utf8_valid(text))
		abort();
}

#endif
