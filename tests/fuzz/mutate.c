/* TARGET ROUNDS SEED_FILE...: runs a target on each file, and on seeded mutations of it. */
#include "config.h"

#include <stdio.h>

#include "target.h"

#define LONGEST_SEED_BYTES 65536

static size_t pick(unsigned *seed, size_t below)
{
	return (size_t)rand_r(seed) % below;
}

static size_t mutate(uint8_t *bytes, size_t len, unsigned *seed)
{
	static const uint8_t edges[] = {0, 1, 0x7f, 0x80, 0xff, '"', '[', '9', '/'};

	for (size_t edits = 1 + pick(seed, 3); edits && len; edits--) {
		/* Headers lie at either end. */
		size_t near = pick(seed, tfs_min(len, 256)),
		       places[] = {near, len - 1 - near, pick(seed, len)};
		size_t at = places[pick(seed, TFS_COUNT(places))],
		       run = 1 + pick(seed, tfs_min(len - at, 8));

		switch (pick(seed, 8)) {
		case 0:
			len = at;
			break;
		case 1:
			memmove(bytes + at, bytes + pick(seed, len - run + 1), run);
			break;
		case 2:
		case 3:
			memset(bytes + at, edges[pick(seed, sizeof(edges))], run);
			break;
		default:
			bytes[at] ^= (uint8_t)(1U << pick(seed, 8));
		}
	}
	return len;
}

int main(int argc, char **argv)
{
	static uint8_t original[LONGEST_SEED_BYTES], mutant[LONGEST_SEED_BYTES];
	unsigned long rounds = argc > 2 ? strtoul(argv[1], NULL, 10) : 0, runs = 0;

	for (int i = 2; i < argc; i++) {
		FILE *file = fopen(argv[i], "rb");
		unsigned seed = (unsigned)i;
		size_t len;

		if (!file)
			return EXIT_FAILURE;
		len = fread(original, 1, sizeof(original), file);
		fclose(file);
		for (unsigned long round = 0; round <= rounds; round++, runs++) {
			memcpy(mutant, original, len);
			LLVMFuzzerTestOneInput(mutant, round ? mutate(mutant, len, &seed) : len);
		}
	}
	printf("%lu\n", runs);
	return EXIT_SUCCESS;
}
