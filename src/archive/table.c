#include "config.h"

#include "archive/table.h"

#include <stdlib.h>

#include "base/limits.h"
#include "disk/kind.h"

#define MAX_FAULTS 1000

static const struct tfs_content implied_folder = {.mode = S_IFDIR | ACCESSPERMS};

int tfs_table_init(struct tfs_table *table, struct tfs_ctx *ctx)
{
	struct tfs_member *root = TFS_PUSH(&table->members);

	if (!root)
		return tfs_no_memory(ctx);
	*root = (struct tfs_member){.name = "", .content = implied_folder};
	return 0;
}

void tfs_table_free(struct tfs_table *table)
{
	free(table->members.items);
	tfs_buf_free(&table->faults);
	tfs_hash_free(&table->by_name);
	tfs_arena_free(&table->texts);
	*table = (struct tfs_table){.file = table->file};
}

int tfs_table_absorb(struct tfs_table *table, int rc, struct tfs_ctx *ctx)
{
	if (!tfs_is_damage(rc))
		return rc;
	tfs_error_set_file(ctx, table->file);
	if (!table->fault_count)
		table->first_fault = ctx->error;
	if (table->fault_count++ < MAX_FAULTS) {
		tfs_buf_error(&table->faults, &ctx->error);
		tfs_buf_putc(&table->faults, '\n');
	}
	return tfs_buf_check(&table->faults, ctx);
}

/* Takes the next name from a path, passing over empty ones and ".". False at the end. */
static bool take_name(struct tfs_text *path, struct tfs_text *name)
{
	while (path->len) {
		const char *slash = memchr(path->data, '/', path->len);
		size_t len = slash ? (size_t)(slash - path->data) : path->len;

		*name = (struct tfs_text){path->data, len};
		path->data += len + (slash != NULL);
		path->len -= len + (slash != NULL);
		if (len && !tfs_text_is(*name, "."))
			return true;
	}
	return false;
}

static uint64_t hash_name(uint32_t folder, struct tfs_text name)
{
	return tfs_hash(name.data, name.len, folder);
}

uint32_t tfs_table_child(const struct tfs_table *table, uint32_t folder, struct tfs_text name)
{
	struct tfs_hash_search search = {.hash = hash_name(folder, name)};
	size_t at;

	while (tfs_hash_next(&table->by_name, &search, &at))
		if (table->members.items[at].parent == folder &&
		    tfs_text_is(name, table->members.items[at].name))
			return (uint32_t)at;
	return 0;
}

static int copy_text(struct tfs_table *table, struct tfs_text text, const char **copy,
		     struct tfs_ctx *ctx)
{
	table->text_bytes += text.len;
	if (table->text_bytes > TFS_MAX_HEADER_BYTES)
		return tfs_fail(ctx, TFS_ELIMIT, "its names are over the limit of %s",
				tfs_size_text(TFS_MAX_HEADER_BYTES).text);
	*copy = tfs_arena_text(&table->texts, text.data, text.len);
	return *copy ? 0 : tfs_no_memory(ctx);
}

/* Moves *at to the child of this name, which is made as a folder if there is none. */
static int find_or_add(struct tfs_table *table, struct tfs_text name, uint32_t *at,
		       struct tfs_ctx *ctx)
{
	struct tfs_member member = {.parent = *at, .content = implied_folder}, *added;
	int rc;

	*at = tfs_table_child(table, member.parent, name);
	if (*at)
		return 0;
	if (table->members.count > TFS_MAX_MEMBERS)
		return tfs_fail_too_many(ctx, "members", TFS_MAX_MEMBERS);
	rc = copy_text(table, name, &member.name, ctx);
	if (rc)
		return rc;
	*at = (uint32_t)table->members.count;
	added = TFS_PUSH(&table->members);
	if (!added || !tfs_hash_add(&table->by_name, hash_name(member.parent, name), *at))
		return tfs_no_memory(ctx);
	member.next_sibling = table->members.items[member.parent].first_child;
	table->members.items[member.parent].first_child = *at;
	*added = member;
	return 0;
}

/* Why a path can have no place in the tree, or NULL. */
static const char *flaw_of(struct tfs_text path)
{
	struct tfs_text name;

	if (path.len >= PATH_MAX)
		return "its path is over the limit of 4095 bytes";
	if (memchr(path.data, '\0', path.len))
		return "its path holds a NUL";
	for (size_t depth = 1; take_name(&path, &name); depth++) {
		if (tfs_text_is(name, ".."))
			return "its path holds \"..\"";
		if (name.len > NAME_MAX)
			return "its name is over the limit of 255 bytes";
		if (depth > TFS_MAX_NESTING)
			return "it lies deeper than the limit of 128 folders";
	}
	return NULL;
}

static int leave_out(struct tfs_table *table, struct tfs_text path, const char *why,
		     struct tfs_ctx *ctx)
{
	int rc = tfs_corrupt(ctx, "member %.*s is left out: %s", TFS_QUOTE(path), why);

	return tfs_table_absorb(table, tfs_cure(ctx, rc, "pack the archive again"), ctx);
}

/* Members that replace others, or are left out, cost time too. */
static int count_member(struct tfs_table *table, struct tfs_ctx *ctx)
{
	if (++table->added_count > TFS_MAX_MEMBERS)
		return tfs_fail_too_many(ctx, "members", TFS_MAX_MEMBERS);
	return tfs_check_cancel(ctx);
}

int tfs_table_add(struct tfs_table *table, struct tfs_text path, struct tfs_content content,
		  struct tfs_ctx *ctx)
{
	const char *flaw = flaw_of(path);
	int rc = count_member(table, ctx);
	uint32_t at = 0;

	if (!flaw && content.target && strlen(content.target) >= PATH_MAX)
		flaw = "its target is over the limit of 4095 bytes";
	if (!rc && !flaw && content.target)
		rc = copy_text(table, tfs_text_of(content.target), &content.target, ctx);
	for (struct tfs_text rest = path, name; !rc && !flaw && take_name(&rest, &name);) {
		if (S_ISDIR(table->members.items[at].content.mode))
			rc = find_or_add(table, name, &at, ctx);
		else
			flaw = "it lies under a member that is no folder";
	}
	if (rc)
		return rc;
	if (!flaw && !S_ISDIR(content.mode) && (!at || table->members.items[at].first_child))
		flaw = "a folder has its name";
	if (flaw)
		return leave_out(table, path, flaw, ctx);
	if (at)
		table->members.items[at].content = content;
	return 0;
}

int tfs_table_add_hard_link(struct tfs_table *table, struct tfs_text path, struct tfs_text target,
			    struct tfs_ctx *ctx)
{
	struct tfs_text name;
	uint32_t at = 0;
	int rc;

	while (take_name(&target, &name) && (at = tfs_table_child(table, at, name)))
		continue;
	if (!S_ISDIR(table->members.items[at].content.mode))
		return tfs_table_add(table, path, table->members.items[at].content, ctx);
	rc = count_member(table, ctx);
	return rc ? rc : leave_out(table, path, "it is a hard link to no earlier file", ctx);
}

struct walk {
	const struct tfs_table *table;
	uint32_t at;
	unsigned links;
};

static int fail_outside(struct tfs_ctx *ctx)
{
	return tfs_cure(ctx, tfs_fail(ctx, EXDEV, "it leads out of the archive"),
			"pack the archive again with tar --dereference");
}

static int walk_path(struct walk *walk, struct tfs_text path, struct tfs_ctx *ctx);

static int follow_link(struct walk *walk, const struct tfs_member *link, struct tfs_ctx *ctx)
{
	const char *target = link->content.target;
	int rc;

	if (++walk->links > TFS_MAX_LINKS)
		return tfs_fail(ctx, ELOOP, "too many levels of symbolic links");
	if (target[0] == '/')
		return fail_outside(ctx);
	walk->at = link->parent;
	rc = target[0] ? walk_path(walk, tfs_text_of(target), ctx) : -ENOENT;
	return rc == -ENOENT ? tfs_fail_dangling(ctx) : rc;
}

static int walk_path(struct walk *walk, struct tfs_text path, struct tfs_ctx *ctx)
{
	const struct tfs_member *members = walk->table->members.items;
	int rc = 0;

	for (struct tfs_text name; !rc && take_name(&path, &name);) {
		if (tfs_text_is(name, "..") && S_ISDIR(members[walk->at].content.mode)) {
			rc = walk->at ? 0 : fail_outside(ctx);
			walk->at = members[walk->at].parent;
			continue;
		}
		walk->at = tfs_table_child(walk->table, walk->at, name);
		if (!walk->at)
			rc = tfs_fail(ctx, ENOENT, "missing");
		else if (S_ISLNK(members[walk->at].content.mode))
			rc = follow_link(walk, &members[walk->at], ctx);
	}
	return rc;
}

int tfs_table_resolve(const struct tfs_table *table, const char *path, uint32_t *at,
		      struct tfs_ctx *ctx)
{
	struct walk walk = {.table = table, .at = *at};
	int rc = strlen(path) < PATH_MAX ? walk_path(&walk, tfs_text_of(path), ctx)
					 : tfs_fail(ctx, ENAMETOOLONG, "its path is too long");

	*at = walk.at;
	return rc;
}
