/* Who may read something: a file's mode and POSIX ACL, or what several of them all grant. */
#ifndef TFS_DISK_ACCESS_H
#define TFS_DISK_ACCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define TFS_ALL_READ (S_IRUSR | S_IRGRP | S_IROTH)
#define TFS_ALL_SEARCH (S_IXUSR | S_IXGRP | S_IXOTH)

#define TFS_ACL_ATTRIBUTE "system.posix_acl_access"
#define TFS_MAX_NAMED 12 /* further users and groups of an ACL lose what it grants them */
#define TFS_MAX_ACL_BYTES (4 + 8 * (TFS_MAX_NAMED + 4))

/* A user or a group that an ACL names. */
struct tfs_named {
	uint32_t id;
	bool is_group;
	uint8_t rights; /* rwx, with the ACL's mask applied */
};

struct tfs_access {
	mode_t mode; /* permission bits only; the group's are its own, and no mask */
	uid_t uid;
	gid_t gid;
	bool hides_status; /* it lies in a private folder, so its size and times are private too */
	uint8_t named_count;
	struct tfs_named named[TFS_MAX_NAMED];
};

/* For bytes that we only look at ourselves. */
#define TFS_NOBODY ((struct tfs_access){0})

/* Right only for a file with no ACL. */
static inline struct tfs_access tfs_access_of(const struct stat *status)
{
	return (struct tfs_access){.mode = status->st_mode & ACCESSPERMS,
				   .uid = status->st_uid,
				   .gid = status->st_gid};
}

/* Leaves only what `other` grants too. */
void tfs_access_narrow(struct tfs_access *access, struct tfs_access other);

/* Leaves only what a mode allows, as chmod does: its group bits bound those who are named. */
void tfs_access_limit(struct tfs_access *access, mode_t mode);

/* Whoever has the right `from`, such as S_IROTH, gets `to` in place of all other rights. */
struct tfs_access tfs_access_map(struct tfs_access access, mode_t from, mode_t to);

/* Reading, for those who can both list a directory and pass it. */
static inline struct tfs_access tfs_access_inside(struct tfs_access directory)
{
	return tfs_access_map(directory, S_IROTH | S_IXOTH, S_IROTH);
}

/* The access of a directory that those may list and pass who may read this file. */
static inline struct tfs_access tfs_access_as_directory(struct tfs_access file)
{
	return tfs_access_map(file, S_IROTH, S_IROTH | S_IXOTH);
}

/* A mode that grants nobody more than `access` does, on a file with no ACL. */
mode_t tfs_access_plain_mode(struct tfs_access access);

/* The plain mode, for the owner and group of `access`, that grants nobody more than both do. */
mode_t tfs_access_common(struct tfs_access access, struct tfs_access other);

/* Whether all who may read `shown` may read `access`. */
bool tfs_access_covers(struct tfs_access access, struct tfs_access shown);

/* Whether a user who is in these groups may read or search it. */
bool tfs_access_admits(const struct tfs_access *access, uid_t uid, const gid_t *groups,
		       size_t group_count);

uint64_t tfs_access_hash(struct tfs_access access, uint64_t seed);

/* Adds an ACL, in the form of its attribute, to tfs_access_of(). False if it is malformed. */
bool tfs_access_parse_acl(struct tfs_access *access, const uint8_t *acl, size_t len);

/* The mode that goes with its ACL, whose mask is in the group's bits. */
mode_t tfs_access_acl_mode(const struct tfs_access *access);

/* Writes the attribute and returns its length, or 0 if it names nobody. */
size_t tfs_access_format_acl(const struct tfs_access *access, uint8_t acl[TFS_MAX_ACL_BYTES]);

#endif
