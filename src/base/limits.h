/* Past these a model is refused by name. Below them time and memory grow linearly. */
#ifndef TFS_BASE_LIMITS_H
#define TFS_BASE_LIMITS_H

#include <stdint.h>

#define TFS_KIB UINT64_C(1024)
#define TFS_MIB (1024 * TFS_KIB)
#define TFS_GIB (1024 * TFS_MIB)

#define TFS_MAX_HEADER_BYTES (256 * TFS_MIB)	 /* also an index, or a model's metadata */
#define TFS_MAX_CHUNK_BYTES (2 * TFS_GIB)	 /* one decoded chunk, or a decoder's window */
#define TFS_MAX_FILE_BYTES ((uint64_t)INT64_MAX) /* what off_t can express */
/* No real header is both this large and packed this tightly. */
#define TFS_SMALL_HEADER_BYTES (16 * TFS_MIB)
#define TFS_MAX_HEADER_RATIO 500

#define TFS_MAX_TENSORS 4000000
#define TFS_MAX_RANK 64
#define TFS_MAX_NESTING 128
#define TFS_MAX_SHARDS 100000

#endif
