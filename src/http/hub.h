/* The Hugging Face Hub: its URLs, its settings, and the calls that list a repository. */
#ifndef TFS_HTTP_HUB_H
#define TFS_HTTP_HUB_H

#include "http/client.h"
#include "http/listing.h"

/* What hf://[datasets/]ORG/NAME[@REV][/PATH] names, at one commit. All zeros is none. */
struct tfs_repository {
	struct tfs_buf files_url; /* a file's escaped path goes after it */
	struct tfs_buf path;
	size_t folder_len;		/* of the start of `path` that is a folder */
	struct tfs_hub_listing listing; /* has at least all that is under that folder */
	time_t mtime;			/* of the commit, or 0 */
	bool is_public;			/* or else it may take the user's token to read it */
};

/* Makes the client the Hub's, and asks it. The caller frees the record, after a failure too. */
int tfs_repository_read(struct tfs_repository *repository, struct tfs_client *client,
			const char *url, struct tfs_ctx *ctx);
void tfs_repository_free(struct tfs_repository *repository);

#endif
