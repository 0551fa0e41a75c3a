/* The memo of a pickle: values by index. Writers count their indexes up, so it needs no hashing. */
#ifndef TFS_FORMAT_PICKLE_MEMO_H
#define TFS_FORMAT_PICKLE_MEMO_H

#include "format/pickle/pickle.h"

/* All zeros is an empty one that keeps every value. The caller limits the indexes. */
struct tfs_py_memo {
	size_t used; /* indexes that were set */
	/* The rest is private. */
	TFS_ARRAY(struct tfs_py *) values;
	TFS_ARRAY(struct tfs_py_memo_group) wanted;
	bool selective;
};

/* After tfs_py_memo_select(), the memo keeps only the indexes that were wanted before it. */
int tfs_py_memo_want(struct tfs_py_memo *memo, uint64_t index, struct tfs_ctx *ctx);
void tfs_py_memo_select(struct tfs_py_memo *memo);

/* A value that is kept becomes `shared`. */
int tfs_py_memo_put(struct tfs_py_memo *memo, uint64_t index, struct tfs_py *value,
		    struct tfs_ctx *ctx);

/* NULL if there is none. */
struct tfs_py *tfs_py_memo_get(const struct tfs_py_memo *memo, uint64_t index);
void tfs_py_memo_free(struct tfs_py_memo *memo);

#endif
