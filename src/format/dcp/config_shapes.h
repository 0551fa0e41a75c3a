/* The shapes that a transformer's config.json implies, for files that do not record whole ones. */
#ifndef TFS_FORMAT_DCP_CONFIG_SHAPES_H
#define TFS_FORMAT_DCP_CONFIG_SHAPES_H

#include "format/dcp/assembly.h"

/*
 * Fails if a tensor is smaller than the config.json beside the model says. Otherwise *agrees tells
 * whether there was any to compare.
 */
int tfs_compare_with_config(const struct tfs_assembly *assembly, bool *agrees, struct tfs_ctx *ctx);

#endif
