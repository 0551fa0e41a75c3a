/* Any listing that we accept is a tree of safe names, in which a walk finds each file once. */
#include "config.h"

#include "http/listing.h"
#include "target.h"

#define PAGE_BREAK '\f'

static size_t count_files(const struct tfs_hub_listing *listing, struct tfs_buf *path)
{
	bool is_file = tfs_hub_listing_file(listing, tfs_buf_text(path));
	struct tfs_names names = {0};
	size_t count = is_file, len = path->len;

	if (is_file == tfs_hub_listing_has_folder(listing, tfs_buf_text(path)) ||
	    tfs_hub_listing_names(listing, tfs_buf_text(path), &names, &(struct tfs_ctx){0}))
		abort();
	for (size_t i = 0; i < names.list.count; i++) {
		const char *name = names.list.items[i];

		if (!name[0] || strchr(name, '/') || strcmp(name, ".") == 0 ||
		    strcmp(name, "..") == 0)
			abort();
		tfs_buf_printf(path, "%s%s", len ? "/" : "", name);
		count += count_files(listing, path);
		tfs_buf_truncate(path, len);
	}
	tfs_names_free(&names);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct tfs_hub_listing listing = {0};
	struct tfs_buf path = {0};
	struct tfs_ctx ctx = {0};
	int rc = 0;

	for (size_t at = 0, len; !rc && at < size; at += len + 1) {
		const uint8_t *end = memchr(data + at, PAGE_BREAK, size - at);

		len = (end ? (size_t)(end - data) : size) - at;
		rc = tfs_hub_listing_add(&listing, (struct tfs_text){(const char *)data + at, len},
					 &ctx);
	}
	if (!rc && !tfs_hub_listing_sort(&listing, &ctx) &&
	    count_files(&listing, &path) != listing.files.count)
		abort();
	tfs_buf_free(&path);
	tfs_hub_listing_free(&listing);
	return 0;
}
