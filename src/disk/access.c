/*
 * A user gets the rights of the first class that they are in: the owner, a named user, any of the
 * groups, or the rest. So an entry can deny as well as grant. Where we cannot tell a user's class,
 * they get only what all the possible classes have. Owners are not protected from themselves.
 */
#include "config.h"

#include "disk/access.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <string.h>

#include "base/hash.h"

#define ALL_RIGHTS 7U

static unsigned owner_rights(const struct tfs_access *access)
{
	return access->mode >> 6 & ALL_RIGHTS;
}

static unsigned group_rights(const struct tfs_access *access)
{
	return access->mode >> 3 & ALL_RIGHTS;
}

static unsigned other_rights(const struct tfs_access *access)
{
	return access->mode & ALL_RIGHTS;
}

static const struct tfs_named *find(const struct tfs_access *access, uint32_t id, bool is_group)
{
	for (size_t i = 0; i < access->named_count; i++)
		if (access->named[i].id == id && access->named[i].is_group == is_group)
			return &access->named[i];
	return NULL;
}

/* What this user is sure to have; or each member of this group who is no named user. */
static unsigned sure_rights(const struct tfs_access *access, uint32_t id, bool is_group)
{
	const struct tfs_named *named = find(access, id, is_group);
	unsigned rights = group_rights(access) & other_rights(access);

	if (!is_group && id == access->uid)
		return owner_rights(access);
	if (is_group && id == access->gid)
		return group_rights(access) | (named ? named->rights : 0U);
	if (named)
		return named->rights;
	for (size_t i = 0; i < access->named_count; i++)
		if (access->named[i].is_group)
			rights &= access->named[i].rights;
	return rights;
}

/* With no entry, a user or a group falls into the later classes, which must then not grant more. */
static void leave_out(struct tfs_access *access, struct tfs_named named)
{
	access->mode &=
		S_IRWXU | (named.is_group ? S_IRWXG : (mode_t)named.rights << 3) | named.rights;
	for (size_t i = 0; !named.is_group && i < access->named_count; i++)
		if (access->named[i].is_group)
			access->named[i].rights &= named.rights;
}

static bool comes_before(struct tfs_named a, struct tfs_named b)
{
	return a.is_group != b.is_group ? b.is_group : a.id < b.id;
}

/* Keeps the order of an ACL. Users are added before groups. */
static void add(struct tfs_access *access, struct tfs_named named)
{
	size_t at = access->named_count;

	if (find(access, named.id, named.is_group) || (!named.is_group && named.id == access->uid))
		return;
	if (at == TFS_MAX_NAMED) {
		leave_out(access, named);
		return;
	}
	for (; at && comes_before(named, access->named[at - 1]); at--)
		access->named[at] = access->named[at - 1];
	access->named[at] = named;
	access->named_count++;
}

static struct tfs_named in_both(const struct tfs_access *a, const struct tfs_access *b, uint32_t id,
				bool is_group)
{
	return (struct tfs_named){
		id, is_group,
		(uint8_t)(sure_rights(a, id, is_group) & sure_rights(b, id, is_group))};
}

static void add_common(struct tfs_access *both, const struct tfs_access *a,
		       const struct tfs_access *b, bool groups)
{
	for (size_t i = 0; i < (size_t)a->named_count + b->named_count; i++) {
		struct tfs_named named =
			i < a->named_count ? a->named[i] : b->named[i - a->named_count];

		if (named.is_group == groups)
			add(both, in_both(a, b, named.id, groups));
	}
}

void tfs_access_narrow(struct tfs_access *access, struct tfs_access other)
{
	struct tfs_access both = {
		.mode = (mode_t)in_both(access, &other, access->uid, false).rights << 6 |
			(mode_t)in_both(access, &other, access->gid, true).rights << 3 |
			(other_rights(access) & other_rights(&other)),
		.uid = access->uid,
		.gid = access->gid,
		.hides_status = access->hides_status || other.hides_status,
	};
	struct tfs_named group;

	add_common(&both, access, &other, false);
	add_common(&both, access, &other, true);
	/* The other's group needs an entry only if it differs from the rest. */
	group = in_both(access, &other, other.gid, true);
	if (other.gid != both.gid && group.rights != other_rights(&both))
		add(&both, group);
	*access = both;
}

void tfs_access_limit(struct tfs_access *access, mode_t mode)
{
	access->mode &= mode;
	for (size_t i = 0; i < access->named_count; i++)
		access->named[i].rights &= (uint8_t)(mode >> 3 & ALL_RIGHTS);
}

struct tfs_access tfs_access_map(struct tfs_access access, mode_t from, mode_t to)
{
	mode_t old = access.mode;

	access.mode = 0;
	for (unsigned shift = 0; shift <= 6; shift += 3)
		if ((old >> shift & from) == from)
			access.mode |= to << shift;
	for (size_t i = 0; i < access.named_count; i++)
		access.named[i].rights = (access.named[i].rights & from) == from ? (uint8_t)to : 0;
	return access;
}

mode_t tfs_access_plain_mode(struct tfs_access access)
{
	while (access.named_count)
		leave_out(&access, access.named[--access.named_count]);
	return access.mode;
}

mode_t tfs_access_common(struct tfs_access access, struct tfs_access other)
{
	tfs_access_narrow(&access, other);
	return tfs_access_plain_mode(access);
}

bool tfs_access_covers(struct tfs_access access, struct tfs_access shown)
{
	struct tfs_access both = shown = tfs_access_map(shown, S_IROTH, S_IROTH);

	tfs_access_narrow(&both, access);
	if (both.mode != shown.mode)
		return false;
	for (size_t i = 0; i < both.named_count; i++) {
		const struct tfs_named *named = &both.named[i],
				       *before = find(&shown, named->id, named->is_group);

		/* One who had no entry may have been in any class that could read. */
		if (!(sure_rights(&access, named->id, named->is_group) & S_IROTH) &&
		    (before ? before->rights
			    : tfs_access_acl_mode(&shown) &
				      (named->is_group ? S_IRWXO : S_IRWXG | S_IRWXO)))
			return false;
	}
	return true;
}

bool tfs_access_admits(const struct tfs_access *access, uid_t uid, const gid_t *groups,
		       size_t group_count)
{
	bool in_a_group = false;
	unsigned rights = 0;

	if (uid == access->uid || find(access, uid, false))
		return sure_rights(access, uid, false) & (S_IROTH | S_IXOTH);
	for (size_t i = 0; i < group_count; i++) {
		if (groups[i] == access->gid || find(access, groups[i], true)) {
			in_a_group = true;
			rights |= sure_rights(access, groups[i], true);
		}
	}
	return (in_a_group ? rights : other_rights(access)) & (S_IROTH | S_IXOTH);
}

uint64_t tfs_access_hash(struct tfs_access access, uint64_t seed)
{
	const uint32_t plain[] = {access.mode, access.uid, access.gid, access.hides_status};
	uint8_t acl[TFS_MAX_ACL_BYTES];
	size_t len = tfs_access_format_acl(&access, acl);

	seed = tfs_hash(plain, sizeof(plain), seed);
	return len ? tfs_hash(acl, len, seed) : seed;
}

/* The kernel gives the entries in order: the owner, users, the group, groups, the mask, the rest.
 */
bool tfs_access_parse_acl(struct tfs_access *access, const uint8_t *acl, size_t len)
{
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entry;
	unsigned mask = group_rights(access);

	if (len < sizeof(header) || (len - sizeof(header)) % sizeof(entry))
		return false;
	memcpy(&header, acl, sizeof(header));
	for (size_t at = sizeof(header); at < len; at += sizeof(entry)) {
		unsigned tag, rights;

		memcpy(&entry, acl + at, sizeof(entry));
		tag = le16toh(entry.e_tag);
		rights = le16toh(entry.e_perm) & mask;
		if (tag == ACL_GROUP_OBJ)
			access->mode &= S_IRWXU | rights << 3 | S_IRWXO;
		else if (tag == ACL_USER || tag == ACL_GROUP)
			add(access, (struct tfs_named){le32toh(entry.e_id), tag == ACL_GROUP,
						       (uint8_t)rights});
	}
	return le32toh(header.a_version) == POSIX_ACL_XATTR_VERSION;
}

/* The kernel ignores an ACL whose mask is empty, so the mask also has the rights of the rest. */
mode_t tfs_access_acl_mode(const struct tfs_access *access)
{
	mode_t mode = access->mode;

	for (size_t i = 0; i < access->named_count; i++)
		mode |= (access->named[i].rights | other_rights(access)) << 3;
	return mode;
}

static uint8_t *put_entry(uint8_t *at, uint16_t tag, unsigned rights, uint32_t id)
{
	struct posix_acl_xattr_entry entry = {htole16(tag), htole16((uint16_t)rights), htole32(id)};

	return mempcpy(at, &entry, sizeof(entry));
}

size_t tfs_access_format_acl(const struct tfs_access *access, uint8_t acl[TFS_MAX_ACL_BYTES])
{
	const struct tfs_named *named = access->named, *end = named + access->named_count;
	struct posix_acl_xattr_header header = {htole32(POSIX_ACL_XATTR_VERSION)};
	const uint32_t no_id = (uint32_t)ACL_UNDEFINED_ID;
	uint8_t *at = mempcpy(acl, &header, sizeof(header));

	if (named == end)
		return 0;
	at = put_entry(at, ACL_USER_OBJ, owner_rights(access), no_id);
	for (; named < end && !named->is_group; named++)
		at = put_entry(at, ACL_USER, named->rights, named->id);
	at = put_entry(at, ACL_GROUP_OBJ, group_rights(access), no_id);
	for (; named < end; named++)
		at = put_entry(at, ACL_GROUP, named->rights, named->id);
	at = put_entry(at, ACL_MASK, tfs_access_acl_mode(access) >> 3 & ALL_RIGHTS, no_id);
	at = put_entry(at, ACL_OTHER, other_rights(access), no_id);
	return (size_t)(at - acl);
}
