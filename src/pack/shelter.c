/* Keeps the folder and the links that hub/shelter.h describes. */
#include "config.h"

#include "hub/shelter.h"

#include <fcntl.h>
#include <unistd.h>

#include "pack/internal.h"

struct shelter {
	char blobs[PATH_MAX], folder[PATH_MAX], link[PATH_MAX];
	const char *target; /* of the link */
};

static bool find_shelter(const char *packed, struct shelter *shelter)
{
	const char *name = basename(packed);
	int len = (int)(name - packed);

	if (!tfs_needs_shelter(name) || !tfs_text_ends(tfs_text_of(name), TFS_TFZ_SUFFIX) ||
	    !tfs_text_ends((struct tfs_text){packed, (size_t)len}, "/" TFS_SHELTER "/"))
		return false;
	shelter->target = name - strlen(TFS_SHELTER "/");
	snprintf(shelter->folder, PATH_MAX, "%.*s", len, packed);
	len = (int)(shelter->target - packed);
	snprintf(shelter->blobs, PATH_MAX, "%.*s", len, packed);
	snprintf(shelter->link, PATH_MAX, "%.*s%s", len, packed, name);
	return true;
}

/*
 * A new one gets the owner and mode of blobs/, and is on disk before anything relies on it. One
 * that a kill has left empty is made again.
 */
int tfs_shelter_make(const char *packed, struct tfs_ctx *ctx)
{
	struct shelter shelter;
	struct stat status;
	int blobs, folder, rc = 0;
	bool is_new;

	if (!find_shelter(packed, &shelter))
		return 0;
	blobs = open(shelter.blobs, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (blobs < 0)
		return tfs_fail_errno(ctx, "open its folder");
	unlinkat(blobs, TFS_SHELTER, AT_REMOVEDIR);
	is_new = mkdirat(blobs, TFS_SHELTER, S_IRWXU) == 0;
	folder = is_new || errno == EEXIST ? openat(blobs, TFS_SHELTER,
						    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
					   : -1;
	if (folder < 0 || fstat(blobs, &status) != 0 || (fsync(blobs) != 0 && errno != EINVAL))
		rc = tfs_fail_errno(ctx, "make the folder " TFS_SHELTER);
	if (!rc && is_new)
		rc = tfs_copy_owner(&status, folder, ctx);
	if (!rc && is_new)
		rc = tfs_copy_attributes(blobs, &status, folder, ctx);
	if (folder >= 0)
		close(folder);
	close(blobs);
	return rc;
}

int tfs_shelter_link(const char *packed, struct tfs_ctx *ctx)
{
	struct shelter shelter;

	if (find_shelter(packed, &shelter) && symlink(shelter.target, shelter.link) != 0 &&
	    errno != EEXIST)
		return tfs_fail_errno(ctx, "make a link");
	return 0;
}

void tfs_shelter_tidy(const char *packed)
{
	struct shelter shelter;
	char target[PATH_MAX] = "";

	if (!find_shelter(packed, &shelter) || access(packed, F_OK) == 0)
		return;
	if (readlink(shelter.link, target, sizeof(target) - 1) > 0 &&
	    strcmp(target, shelter.target) == 0)
		unlink(shelter.link);
	rmdir(shelter.folder);
}
