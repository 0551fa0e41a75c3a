/*
 * The names of a zip archive as a tree. They are sorted with "/" before every other byte, so the
 * names under a directory are adjacent and in byte order, and binary search finds or skips them.
 */
#include "config.h"

#include <stdlib.h>
#include <time.h>

#include "base/search.h"
#include "zip/internal.h"

#define STAMP 1 /* an archive does not change while it is open */

enum {
	RANK_END,
	RANK_SLASH,
	RANK_OTHER
};

static int rank(char byte)
{
	if (byte == '/')
		return RANK_SLASH;
	return byte ? RANK_OTHER + (unsigned char)byte : RANK_END;
}

/* Compares `name` with `start` followed by a byte of rank `next`. */
static int compare_start(const char *name, struct tfs_text start, int next)
{
	for (size_t i = 0; i < start.len; i++)
		if (name[i] != start.data[i])
			return rank(name[i]) - rank(start.data[i]);
	return rank(name[start.len]) - next;
}

static int in_name_order(const void *left, const void *right)
{
	const struct tfs_zip_entry *const *a = left, *const *b = right;
	int order = compare_start((*a)->name, tfs_text_of((*b)->name), RANK_END);

	return order ? order : tfs_compare((*a)->position, (*b)->position);
}

static int index_names(struct tfs_zip *zip, struct tfs_ctx *ctx)
{
	size_t count = zip->entries.count;
	struct tfs_zip_entry **sorted = calloc(count + 1, sizeof(*sorted));

	if (!sorted)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++)
		sorted[i] = &zip->entries.items[i];
	qsort(sorted, count, sizeof(*sorted), in_name_order);
	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && strcmp(sorted[i]->name, sorted[i + 1]->name) == 0)
			sorted[i]->superseded = true;
		else
			sorted[zip->by_name.count++] = sorted[i];
	}
	zip->by_name.items = sorted;
	return 0;
}

struct sought {
	const struct tfs_zip *zip;
	struct tfs_text start;
	int next;
};

static bool is_before(const void *arg, size_t index)
{
	const struct sought *sought = arg;

	return compare_start(sought->zip->by_name.items[index]->name, sought->start, sought->next) <
	       0;
}

/* The position of the first name that is not before `start` and a byte of rank `next`. */
static size_t seek(const struct tfs_zip *zip, struct tfs_text start, int next)
{
	return tfs_lower_bound(zip->by_name.count, is_before, &(struct sought){zip, start, next});
}

static int absent(const char *name, struct tfs_ctx *ctx)
{
	return tfs_fail(ctx, ENOENT, "the zip archive has no member %.120s", name);
}

static const struct tfs_zip_entry *find(const struct tfs_zip *zip, const char *name)
{
	size_t at = seek(zip, tfs_text_of(name), RANK_END);

	return at < zip->by_name.count && strcmp(zip->by_name.items[at]->name, name) == 0
		       ? zip->by_name.items[at]
		       : NULL;
}

uint64_t tfs_zip_end(struct tfs_store *store)
{
	return ((struct tfs_zip *)store)->end;
}

size_t tfs_zip_superseded_count(struct tfs_store *store)
{
	const struct tfs_zip *zip = (struct tfs_zip *)store;

	return zip->entries.count - zip->by_name.count;
}

size_t tfs_zip_count(struct tfs_store *store)
{
	return ((struct tfs_zip *)store)->by_name.count;
}

bool tfs_zip_has(struct tfs_store *store, const char *name)
{
	return find((struct tfs_zip *)store, name) != NULL;
}

int tfs_zip_open_member(struct tfs_store *store, const char *name, struct tfs_zip_member *member,
			struct tfs_ctx *ctx)
{
	struct tfs_zip *zip = (struct tfs_zip *)store;
	const struct tfs_zip_entry *entry = find(zip, name);

	*member = (struct tfs_zip_member){0};
	return entry ? tfs_zip_open_entry(zip, entry, member, ctx) : absent(name, ctx);
}

int tfs_zip_defer_member(struct tfs_store *store, const char *name, struct tfs_zip_member *member,
			 struct tfs_ctx *ctx)
{
	struct tfs_zip *zip = (struct tfs_zip *)store;
	const struct tfs_zip_entry *entry = find(zip, name);

	*member = (struct tfs_zip_member){0};
	return entry ? tfs_zip_defer_entry(zip, entry, member, ctx) : absent(name, ctx);
}

static int zip_stamp(struct tfs_store *store, const char *name, uint64_t *stamp,
		     struct tfs_ctx *ctx)
{
	const struct tfs_zip *zip = (struct tfs_zip *)store;
	struct tfs_text start = tfs_text_of(name);

	(void)ctx;
	*stamp = !start.len || seek(zip, start, RANK_END) < seek(zip, start, RANK_OTHER)
			 ? STAMP
			 : TFS_ABSENT;
	return 0;
}

static int zip_open(struct tfs_store *store, const char *name, struct tfs_source **source,
		    uint64_t *stamp, struct tfs_ctx *ctx)
{
	struct tfs_zip_member member;
	int rc = tfs_zip_open_member(store, name, &member, ctx);

	*source = member.source;
	*stamp = rc == -ENOENT ? TFS_ABSENT : STAMP;
	return rc;
}

static int zip_list(struct tfs_store *store, const char *directory, tfs_name_fn *each, void *arg,
		    struct tfs_ctx *ctx)
{
	const struct tfs_zip *zip = (struct tfs_zip *)store;
	struct tfs_text start = tfs_text_of(directory);
	size_t skip = start.len ? start.len + 1 : 0;
	size_t at = skip ? seek(zip, start, RANK_SLASH) : 0;
	size_t end = skip ? seek(zip, start, RANK_OTHER) : zip->by_name.count;
	struct tfs_buf child = {0};
	int rc = skip && at == end ? absent(directory, ctx) : 0;

	while (!rc && at < end) {
		const char *name = zip->by_name.items[at]->name;
		size_t len = strcspn(name + skip, "/");
		bool is_directory = name[skip + len] == '/';

		tfs_buf_truncate(&child, 0);
		tfs_buf_add(&child, name + skip, len);
		rc = tfs_buf_check(&child, ctx);
		if (!rc && len)
			rc = each(arg, child.data, is_directory, ctx);
		at = is_directory ? seek(zip, (struct tfs_text){name, skip + len}, RANK_OTHER)
				  : at + 1;
	}
	tfs_buf_free(&child);
	return rc;
}

static void zip_destroy(struct tfs_store *store)
{
	struct tfs_zip *zip = (struct tfs_zip *)store;

	tfs_source_put(zip->archive);
	tfs_arena_free(&zip->names);
	free(zip->entries.items);
	free(zip->by_name.items);
	pthread_cond_destroy(&zip->verdict_changed);
	pthread_mutex_destroy(&zip->lock);
	free(zip);
}

static int open_zip(struct tfs_runtime *runtime, struct tfs_source *archive,
		    int (*read_entries)(struct tfs_zip *zip, struct tfs_ctx *ctx),
		    struct tfs_store **store, struct tfs_ctx *ctx)
{
	static const struct tfs_store_ops ops = {
		.stamp = zip_stamp, .open = zip_open, .list = zip_list, .destroy = zip_destroy};
	struct tfs_zip *zip = calloc(1, sizeof(*zip));
	int rc;

	*store = NULL;
	if (!zip)
		return tfs_no_memory(ctx);
	zip->store.ops = &ops;
	atomic_init(&zip->store.refs, 1);
	zip->runtime = runtime;
	pthread_mutex_init(&zip->lock, NULL);
	pthread_cond_init(&zip->verdict_changed, NULL);
	zip->archive = tfs_source_get(archive);
	rc = read_entries(zip, ctx);
	if (!rc)
		rc = index_names(zip, ctx);
	if (rc)
		tfs_store_put(&zip->store);
	else
		*store = &zip->store;
	return rc;
}

int tfs_zip_open(struct tfs_runtime *runtime, struct tfs_source *archive, struct tfs_store **store,
		 struct tfs_ctx *ctx)
{
	return open_zip(runtime, archive, tfs_zip_read_directory, store, ctx);
}

int tfs_zip_salvage(struct tfs_runtime *runtime, struct tfs_source *archive,
		    struct tfs_store **store, struct tfs_ctx *ctx)
{
	return open_zip(runtime, archive, tfs_zip_read_local_headers, store, ctx);
}

/* In local time, to two seconds. */
static time_t time_of(uint32_t dos_time)
{
	return mktime(&(struct tm){
		.tm_year = (int)(dos_time >> 25) + 80,
		.tm_mon = (int)(dos_time >> 21 & 15) - 1,
		.tm_mday = (int)(dos_time >> 16 & 31),
		.tm_hour = (int)(dos_time >> 11 & 31),
		.tm_min = (int)(dos_time >> 5 & 63),
		.tm_sec = (int)(dos_time & 31) * 2,
		.tm_isdst = -1,
	});
}

bool tfs_zip_describe(struct tfs_store *store, size_t index, struct tfs_zip_info *info)
{
	const struct tfs_zip *zip = (struct tfs_zip *)store;
	const struct tfs_zip_entry *entry;

	if (index >= zip->by_name.count)
		return false;
	entry = zip->by_name.items[index];
	*info = (struct tfs_zip_info){entry->name, entry->size, entry->mode,
				      time_of(entry->dos_time), entry->start};
	return true;
}

int tfs_zip_open_at(struct tfs_store *store, size_t index, struct tfs_zip_member *member,
		    struct tfs_ctx *ctx)
{
	struct tfs_zip *zip = (struct tfs_zip *)store;

	return tfs_zip_open_entry(zip, zip->by_name.items[index], member, ctx);
}

int tfs_zip_for_each(struct tfs_store *store, tfs_name_fn *each, void *arg, struct tfs_ctx *ctx)
{
	const struct tfs_zip *zip = (struct tfs_zip *)store;
	int rc = 0;

	for (size_t i = 0; !rc && i < zip->entries.count; i++) {
		rc = tfs_check_cancel(ctx);
		if (!rc && tfs_zip_is_file(&zip->entries.items[i]))
			rc = each(arg, zip->entries.items[i].name, false, ctx);
	}
	return rc;
}
