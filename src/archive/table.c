#include "config.h"

#include "archive/table.h"

#include <stdlib.h>

#include "base/limits.h"
#include "disk/kind.h"

#define MAX_FAULTS 1000
#define DEREFERENCE_CURE "pack the archive again with tar --dereference"

static int add_folder(struct tfs_table *table, struct tfs_ctx *ctx)
{
	struct tfs_content *content = TFS_PUSH(&table->contents);

	if (!content)
		return tfs_no_memory(ctx);
	content->mode = S_IFDIR | ACCESSPERMS;
	return 0;
}

int tfs_table_init(struct tfs_table *table, struct tfs_ctx *ctx)
{
	int rc = tfs_name_tree_init(&table->names, ctx);

	return rc ? rc : add_folder(table, ctx);
}

void tfs_table_free(struct tfs_table *table)
{
	free(table->contents.items);
	tfs_buf_free(&table->faults);
	tfs_name_tree_free(&table->names);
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

/* A later member may replace a folder by a file, so the tree of names does not tell them apart. */
uint32_t tfs_table_child(const struct tfs_table *table, uint32_t folder, struct tfs_text name)
{
	return tfs_name_tree_find(&table->names, folder, name, false);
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
	struct tfs_name_node node = {.parent = *at, .raw_len = (uint32_t)name.len};
	int rc;

	*at = tfs_table_child(table, node.parent, name);
	if (*at)
		return 0;
	if (table->contents.count > TFS_MAX_MEMBERS)
		return tfs_fail_too_many(ctx, "members", TFS_MAX_MEMBERS);
	rc = copy_text(table, name, &node.raw, ctx);
	if (!rc)
		rc = add_folder(table, ctx);
	return rc ? rc : tfs_name_tree_enter(&table->names, &node, at, ctx);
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

static uint32_t parent_of(const struct tfs_table *table, uint32_t at)
{
	return table->names.nodes.items[at].parent;
}

/* As far as its own text tells. One that leaves by way of another link fails when it is followed.
 */
static bool leads_out(const struct tfs_table *table, uint32_t link)
{
	struct tfs_text target = tfs_text_of(table->contents.items[link].target), name;

	if (tfs_text_starts(target, "/"))
		return true;
	for (uint32_t at = parent_of(table, link);
	     take_name(&target, &name) && tfs_text_is(name, ".."); at = parent_of(table, at))
		if (!at)
			return true;
	return false;
}

static int report_link(struct tfs_table *table, struct tfs_text path, struct tfs_ctx *ctx)
{
	int rc = tfs_corrupt(ctx, "member %.*s is a link that leads out of the archive",
			     TFS_QUOTE(path));

	return tfs_table_absorb(table, tfs_cure(ctx, rc, DEREFERENCE_CURE), ctx);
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
		if (S_ISDIR(table->contents.items[at].mode))
			rc = find_or_add(table, name, &at, ctx);
		else
			flaw = "it lies under a member that is no folder";
	}
	if (rc)
		return rc;
	if (!flaw && !S_ISDIR(content.mode) && (!at || table->names.nodes.items[at].first_child))
		flaw = "a folder has its name";
	if (flaw)
		return leave_out(table, path, flaw, ctx);
	if (at)
		table->contents.items[at] = content;
	return content.target && leads_out(table, at) ? report_link(table, path, ctx) : 0;
}

int tfs_table_add_hard_link(struct tfs_table *table, struct tfs_text path, struct tfs_text target,
			    struct tfs_ctx *ctx)
{
	struct tfs_text name;
	uint32_t at = 0;
	int rc;

	while (take_name(&target, &name) && (at = tfs_table_child(table, at, name)))
		continue;
	if (!S_ISDIR(table->contents.items[at].mode))
		return tfs_table_add(table, path, table->contents.items[at], ctx);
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
	return tfs_cure(ctx, tfs_fail(ctx, EXDEV, "it leads out of the archive"), DEREFERENCE_CURE);
}

static int walk_path(struct walk *walk, struct tfs_text path, struct tfs_ctx *ctx);

static int follow_link(struct walk *walk, struct tfs_ctx *ctx)
{
	const char *target = walk->table->contents.items[walk->at].target;
	int rc;

	if (++walk->links > TFS_MAX_LINKS)
		return tfs_fail(ctx, ELOOP, "too many levels of symbolic links");
	if (target[0] == '/')
		return fail_outside(ctx);
	walk->at = parent_of(walk->table, walk->at);
	rc = target[0] ? walk_path(walk, tfs_text_of(target), ctx) : -ENOENT;
	return rc == -ENOENT ? tfs_fail_dangling(ctx) : rc;
}

static int walk_path(struct walk *walk, struct tfs_text path, struct tfs_ctx *ctx)
{
	const struct tfs_content *contents = walk->table->contents.items;
	int rc = 0;

	for (struct tfs_text name; !rc && take_name(&path, &name);) {
		if (tfs_text_is(name, "..") && S_ISDIR(contents[walk->at].mode)) {
			rc = walk->at ? 0 : fail_outside(ctx);
			walk->at = parent_of(walk->table, walk->at);
			continue;
		}
		walk->at = tfs_table_child(walk->table, walk->at, name);
		if (!walk->at)
			rc = tfs_fail(ctx, ENOENT, "missing");
		else if (S_ISLNK(contents[walk->at].mode))
			rc = follow_link(walk, ctx);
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
