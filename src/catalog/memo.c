#include "config.h"

#include "catalog/memo.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/search.h"
#include "catalog/naming.h"
#include "hub/shelter.h"

/* Some storage never moves a folder's times, so one that is cheap to list is listed anyway. */
#define LARGE_FOLDER_NAMES 2000
#define COARSEST_TICK_NS (2 * TFS_NS_PER_SECOND)
#define MOST_INDEXES_CHECKED 16

struct known {
	char *name;
	uint64_t family; /* 0 until it is needed */
	bool is_index;
	struct tfs_probe_result *results[2];
	TFS_ARRAY(uint64_t) links; /* the other families that an index names */
};

struct tfs_memo {
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t listed;
	bool listing;
	uint64_t stamp; /* of the folder, if any change since would move it; else 0 */
	uint64_t fresh_until_ns;
	uint64_t version;
	struct known *names; /* in byte order */
	size_t count;
	bool grouped; /* the next two are up to date */
	struct known **by_family;
	TFS_ARRAY(struct known *) indexes;
};

void tfs_probe_result_free(struct tfs_probe_result *result)
{
	tfs_buf_free(&result->names);
	free(result->fault);
	*result = (struct tfs_probe_result){0};
}

static void forget_result(struct known *known, bool joined)
{
	if (known->results[joined])
		tfs_probe_result_free(known->results[joined]);
	free(known->results[joined]);
	known->results[joined] = NULL;
}

static void free_names(struct known *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		forget_result(&names[i], false);
		forget_result(&names[i], true);
		free(names[i].links.items);
		free(names[i].name);
	}
	free(names);
}

struct tfs_memo *tfs_memo_new(void)
{
	struct tfs_memo *memo = calloc(1, sizeof(*memo));

	if (!memo)
		return NULL;
	pthread_mutex_init(&memo->lock, NULL);
	pthread_cond_init(&memo->listed, NULL);
	return memo;
}

void tfs_memo_free(struct tfs_memo *memo)
{
	if (!memo)
		return;
	free_names(memo->names, memo->count);
	free(memo->by_family);
	free(memo->indexes.items);
	pthread_cond_destroy(&memo->listed);
	pthread_mutex_destroy(&memo->lock);
	free(memo);
}

void tfs_memo_expire(struct tfs_memo *memo)
{
	pthread_mutex_lock(&memo->lock);
	memo->fresh_until_ns = 0;
	pthread_mutex_unlock(&memo->lock);
}

static bool has_same_names(const struct tfs_memo *memo, const struct tfs_names *names)
{
	bool same = memo->count == names->list.count;

	for (size_t i = 0; same && i < memo->count; i++)
		same = strcmp(memo->names[i].name, names->list.items[i]) == 0;
	return same;
}

/* Takes the strings. What is known of a name that stays is kept. */
static int replace_names(struct tfs_memo *memo, struct tfs_names *names, struct tfs_ctx *ctx)
{
	size_t count = names->list.count, old = 0;
	struct known *merged;

	if (has_same_names(memo, names))
		return 0;
	merged = calloc(count + 1, sizeof(*merged));
	if (!merged)
		return tfs_no_memory(ctx);
	for (size_t i = 0; i < count; i++) {
		char **name = &names->list.items[i];
		int order = 1;

		while (old < memo->count && (order = strcmp(memo->names[old].name, *name)) < 0)
			old++;
		if (order == 0) {
			merged[i] = memo->names[old];
			memo->names[old++] = (struct known){0};
		} else {
			merged[i].name = *name;
			*name = NULL;
		}
	}
	free_names(memo->names, memo->count);
	memo->names = merged;
	memo->count = count;
	memo->grouped = false;
	memo->version++;
	return 0;
}

static int by_bytes(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool has_name(const struct tfs_names *names, size_t count, const char *name)
{
	return count && bsearch(&name, names->list.items, count, sizeof(char *), by_bytes);
}

/* An Ollama blob that is packed keeps its name, which tfs_locate() finds in the shelter. */
static int add_sheltered(const struct tfs_scan_request *request, struct tfs_names *names,
			 struct tfs_ctx *ctx)
{
	const char *folder =
		request->directory[0] ? request->directory : tfs_disk_root(request->disk);
	size_t count = names->list.count;
	struct tfs_names packed = {0};
	int rc;

	if (strcmp(basename(folder), TFS_BLOBS) != 0 || !has_name(names, count, TFS_SHELTER))
		return 0;
	rc = tfs_disk_list(request->disk, request->directory, TFS_SHELTER, &packed, ctx);
	for (size_t i = 0; !rc && i < packed.list.count; i++) {
		char *name = packed.list.items[i];

		if (!tfs_needs_shelter(name) || !tfs_text_ends(tfs_text_of(name), TFS_TFZ_SUFFIX))
			continue;
		name[strlen(name) - strlen(TFS_TFZ_SUFFIX)] = '\0';
		if (!has_name(names, count, name) && !tfs_names_add(names, name))
			rc = tfs_no_memory(ctx);
	}
	tfs_names_free(&packed);
	if (!rc)
		qsort(names->list.items, names->list.count, sizeof(char *), by_bytes);
	return tfs_ends_request(rc) ? rc : 0;
}

/* With the lock held, which it releases meanwhile. */
static int list_again(const struct tfs_scan_request *request, uint64_t believed_stamp,
		      struct tfs_ctx *ctx)
{
	struct tfs_memo *memo = request->memo;
	struct tfs_names names = {0};
	struct tfs_file_info info;
	bool changed, settled;
	int rc;

	memo->listing = true;
	pthread_mutex_unlock(&memo->lock);
	rc = tfs_disk_stat(request->disk, request->directory, "", &info, ctx);
	changed = !rc && info.stamp != believed_stamp;
	settled = changed && tfs_age_ns(info.ctime) > COARSEST_TICK_NS;
	if (changed)
		rc = tfs_disk_list(request->disk, request->directory, "", &names, ctx);
	if (!rc && changed)
		rc = add_sheltered(request, &names, ctx);
	pthread_mutex_lock(&memo->lock);
	if (!rc && changed)
		rc = replace_names(memo, &names, ctx);
	if (!rc && changed) {
		memo->stamp = settled ? info.stamp : 0;
		memo->fresh_until_ns = tfs_now_ns() + TFS_NAMES_FRESH_NS;
	}
	tfs_names_free(&names);
	memo->listing = false;
	pthread_cond_broadcast(&memo->listed);
	return rc;
}

int tfs_memo_list(const struct tfs_scan_request *request, enum tfs_relisting when,
		  struct tfs_ctx *ctx)
{
	struct tfs_memo *memo = request->memo;
	bool believed;
	int rc = 0;

	pthread_mutex_lock(&memo->lock);
	while (!rc && memo->listing)
		rc = tfs_wait(&memo->listed, &memo->lock, ctx);
	believed = when == TFS_RELIST_IF_CHANGED && memo->count >= LARGE_FOLDER_NAMES;
	if (!rc && (when == TFS_RELIST_ALWAYS || tfs_now_ns() >= memo->fresh_until_ns))
		rc = list_again(request, believed ? memo->stamp : 0, ctx);
	pthread_mutex_unlock(&memo->lock);
	return rc;
}

struct name_search {
	const struct known *names;
	const char *name;
};

static bool is_before(const void *arg, size_t index)
{
	const struct name_search *search = arg;

	return strcmp(search->names[index].name, search->name) < 0;
}

/* The position of the first name that is not before this one. */
static size_t position_of(const struct tfs_memo *memo, const char *name)
{
	return tfs_lower_bound(memo->count, is_before, &(struct name_search){memo->names, name});
}

static struct known *find(const struct tfs_memo *memo, const char *name)
{
	size_t at = position_of(memo, name);

	return at < memo->count && strcmp(memo->names[at].name, name) == 0 ? &memo->names[at]
									   : NULL;
}

bool tfs_memo_has(struct tfs_memo *memo, const char *name)
{
	bool found;

	pthread_mutex_lock(&memo->lock);
	found = find(memo, name) != NULL;
	pthread_mutex_unlock(&memo->lock);
	return found;
}

bool tfs_memo_has_prefix(struct tfs_memo *memo, const char *prefix)
{
	size_t at;
	bool found;

	pthread_mutex_lock(&memo->lock);
	at = position_of(memo, prefix);
	found = at < memo->count && tfs_text_starts(tfs_text_of(memo->names[at].name), prefix);
	pthread_mutex_unlock(&memo->lock);
	return found;
}

uint64_t tfs_memo_version(struct tfs_memo *memo)
{
	uint64_t version;

	pthread_mutex_lock(&memo->lock);
	version = memo->version;
	pthread_mutex_unlock(&memo->lock);
	return version;
}

/* A lack of memory shows as a failure of `names`. */
static void copy_result(struct tfs_probe_result *copy, const struct tfs_probe_result *result)
{
	*copy = *result;
	copy->names = (struct tfs_buf){0};
	copy->fault = result->fault ? malloc(sizeof(*copy->fault)) : NULL;
	if (copy->fault)
		*copy->fault = *result->fault;
	copy->names.failed = result->fault && !copy->fault;
	if (result->names.len)
		tfs_buf_add(&copy->names, result->names.data, result->names.len);
}

bool tfs_memo_recall(struct tfs_memo *memo, const char *name, bool joined, uint64_t key,
		     struct tfs_probe_result *result)
{
	const struct known *known;
	bool found;

	pthread_mutex_lock(&memo->lock);
	known = find(memo, name);
	found = known && known->results[joined] && (!key || known->results[joined]->key == key);
	if (found)
		copy_result(result, known->results[joined]);
	pthread_mutex_unlock(&memo->lock);
	return found;
}

/* False if there is no memory. */
static bool link_families(struct known *index, const struct tfs_buf *shards)
{
	uint64_t own = tfs_family_of(index->name);

	for (size_t at = 0; at < shards->len; at += strlen(shards->data + at) + 1) {
		uint64_t family = tfs_family_of(shards->data + at), *link;

		if (family == own)
			continue;
		link = TFS_PUSH(&index->links);
		if (!link)
			return false;
		*link = family;
	}
	return true;
}

void tfs_memo_keep(struct tfs_memo *memo, const char *name, bool joined,
		   const struct tfs_probe_result *result)
{
	struct tfs_probe_result *copy;
	struct known *known;
	bool links;

	pthread_mutex_lock(&memo->lock);
	known = find(memo, name);
	if (known)
		forget_result(known, joined);
	if (known && !joined)
		known->links.count = 0;
	copy = known && result->key ? malloc(sizeof(*copy)) : NULL;
	links = !joined && result->names.len && !result->is_manifest;
	if (copy) {
		copy_result(copy, result);
		known->results[joined] = copy;
		if (copy->names.failed || (links && !link_families(known, &result->names)))
			forget_result(known, joined);
		memo->version += known->is_index && !joined;
	}
	pthread_mutex_unlock(&memo->lock);
}

static int by_family(const void *a, const void *b)
{
	return tfs_compare((*(struct known *const *)a)->family,
			   (*(struct known *const *)b)->family);
}

static int by_address(const void *a, const void *b)
{
	return tfs_compare(*(const uintptr_t *)a, *(const uintptr_t *)b);
}

/* False if there is no memory. */
static bool group_names(struct tfs_memo *memo)
{
	free(memo->by_family);
	memo->by_family = calloc(memo->count + 1, sizeof(struct known *));
	memo->indexes.count = 0;
	for (size_t i = 0; memo->by_family && i < memo->count; i++) {
		struct known *known = &memo->names[i], **added;
		char whole[NAME_MAX + 1];

		if (!known->family) {
			known->family = tfs_family_of(known->name);
			known->is_index = tfs_parse_index_name(known->name, whole);
		}
		memo->by_family[i] = known;
		if (!known->is_index)
			continue;
		added = TFS_PUSH(&memo->indexes);
		if (!added)
			return false;
		*added = known;
	}
	if (memo->by_family)
		qsort(memo->by_family, memo->count, sizeof(struct known *), by_family);
	return memo->grouped = memo->by_family != NULL;
}

struct choice {
	const struct tfs_memo *memo;
	struct tfs_hash_table families;
	TFS_ARRAY(const struct known *) names;
	bool has_unread_index; /* whose own family is not chosen */
	bool failed;
};

static bool has_family(const struct choice *choice, uint64_t family)
{
	struct tfs_hash_search search = {.hash = family};

	for (size_t at; tfs_hash_next(&choice->families, &search, &at);)
		if (at < choice->names.count && choice->names.items[at]->family == family)
			return true;
	return false;
}

static void choose(struct choice *choice, const struct known *known)
{
	const struct known **added = TFS_PUSH(&choice->names);

	choice->failed |= !added;
	if (added)
		*added = known;
}

static void choose_family(struct choice *choice, uint64_t family)
{
	struct known **all = choice->memo->by_family, *key = &(struct known){.family = family};
	struct known **at =
		bsearch(&key, all, choice->memo->count, sizeof(struct known *), by_family);
	size_t first = choice->names.count;

	if (!at || has_family(choice, family))
		return;
	while (at > all && at[-1]->family == family)
		at--;
	for (; *at && (*at)->family == family; at++)
		choose(choice, *at);
	choice->failed = choice->failed || !tfs_hash_add(&choice->families, family, first);
}

/* Whether an index joins this family to another. An entry may have the name of a missing shard. */
static bool is_linked(const struct tfs_memo *memo, uint64_t family)
{
	for (size_t i = 0; i < memo->indexes.count; i++) {
		const struct known *index = memo->indexes.items[i];

		for (size_t k = 0; k < index->links.count; k++)
			if (family == index->family || family == index->links.items[k])
				return true;
	}
	return false;
}

/* Such families are rare, so all of them are scanned together. */
static void choose_linked(struct choice *choice)
{
	for (size_t i = 0; i < choice->memo->indexes.count; i++) {
		const struct known *index = choice->memo->indexes.items[i];

		if (index->links.count)
			choose_family(choice, index->family);
		for (size_t k = 0; k < index->links.count; k++)
			choose_family(choice, index->links.items[k]);
	}
}

static void choose_related(struct choice *choice, uint64_t wanted)
{
	const struct tfs_memo *memo = choice->memo;

	choose_family(choice, wanted);
	if (is_linked(memo, wanted))
		choose_linked(choice);
	/* An index that has not been read may name any file. */
	for (size_t i = 0; i < memo->indexes.count; i++) {
		if (memo->indexes.items[i]->results[0] ||
		    has_family(choice, memo->indexes.items[i]->family))
			continue;
		choose(choice, memo->indexes.items[i]);
		choice->has_unread_index = true;
	}
	if (choice->names.count)
		qsort(choice->names.items, choice->names.count, sizeof(struct known *), by_address);
}

int tfs_memo_choose(struct tfs_memo *memo, const char *wanted, struct tfs_names *chosen,
		    bool *closed, struct tfs_ctx *ctx)
{
	struct choice choice = {.memo = memo};
	bool all = !wanted;

	pthread_mutex_lock(&memo->lock);
	choice.failed = !memo->grouped && !group_names(memo);
	if (wanted && !choice.failed)
		choose_related(&choice, tfs_family_of(wanted));
	for (size_t i = 0; !choice.failed && i < (all ? memo->count : choice.names.count); i++)
		choice.failed = !tfs_names_add(chosen, all ? memo->names[i].name
							   : choice.names.items[i]->name);
	pthread_mutex_unlock(&memo->lock);
	*closed = !choice.has_unread_index;
	tfs_hash_free(&choice.families);
	free(choice.names.items);
	return choice.failed ? tfs_no_memory(ctx) : 0;
}

bool tfs_memo_has_family(struct tfs_memo *memo, const char *name)
{
	struct known *key = &(struct known){.family = tfs_family_of(name)};
	bool found;

	pthread_mutex_lock(&memo->lock);
	found = !memo->grouped ||
		bsearch(&key, memo->by_family, memo->count, sizeof(struct known *), by_family);
	pthread_mutex_unlock(&memo->lock);
	return found;
}

size_t tfs_memo_count(struct tfs_memo *memo)
{
	size_t count;

	pthread_mutex_lock(&memo->lock);
	count = memo->count;
	pthread_mutex_unlock(&memo->lock);
	return count;
}

/* A link may lead to storage that has stalled, so it is left until its own model is used. */
void tfs_memo_check_indexes(const struct tfs_scan_request *request)
{
	struct tfs_memo *memo = request->memo;
	char name[NAME_MAX + 1], target[PATH_MAX];

	pthread_mutex_lock(&memo->lock);
	for (size_t i = 0; i < MOST_INDEXES_CHECKED && (memo->grouped || group_names(memo)) &&
			   i < memo->indexes.count;
	     i++) {
		struct known *index = memo->indexes.items[i];
		struct tfs_file_info info;
		bool seen;

		snprintf(name, sizeof(name), "%s", index->name);
		pthread_mutex_unlock(&memo->lock);
		seen = !tfs_disk_read_link(request->disk, request->directory, name, target) &&
		       !tfs_disk_stat(request->disk, request->directory, name, &info,
				      &(struct tfs_ctx){0});
		pthread_mutex_lock(&memo->lock);
		index = seen ? find(memo, name) : NULL;
		if (index && index->results[0] && index->results[0]->key != info.stamp)
			forget_result(index, false);
	}
	pthread_mutex_unlock(&memo->lock);
}
