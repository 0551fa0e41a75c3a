/* The files of .tensorfs: stats.json and errors.txt. */
#include "config.h"

#include "tree/internal.h"

static int open_counters(const struct tfs_tree *tree, struct tfs_source **source,
			 struct tfs_ctx *ctx)
{
	struct tfs_runtime *runtime = tree->runtime;
	struct tfs_cache_stats cache = tfs_cache_stats(runtime->cache);
	struct tfs_buf text = {0};
	struct tfs_json_writer out = {.out = &text};

	tfs_json_begin_object(&out);
	tfs_json_put_string(tfs_json_key(&out, "source"), tree->place.label);
	tfs_json_put_u64(tfs_json_key(&out, "source_device"), tree->source_status.st_dev);
	tfs_json_put_u64(tfs_json_key(&out, "source_inode"), tree->source_status.st_ino);
	tfs_json_put_string(tfs_json_key(&out, "layout"),
			    tree->config.unpack ? "plain" : "tensors");
	tfs_json_begin_object(tfs_json_key(&out, "cache"));
	tfs_json_put_u64(tfs_json_key(&out, "limit_bytes"), cache.limit_bytes);
	tfs_json_put_u64(tfs_json_key(&out, "bytes"), cache.bytes);
	tfs_json_put_u64(tfs_json_key(&out, "hits"), cache.hits);
	tfs_json_put_u64(tfs_json_key(&out, "misses"), cache.misses);
	tfs_json_put_u64(tfs_json_key(&out, "evictions"), cache.evictions);
	tfs_json_end_object(&out);
	tfs_json_begin_object(tfs_json_key(&out, "spill"));
	tfs_json_put_u64(tfs_json_key(&out, "limit_bytes"), tfs_spill_limit(runtime->spill));
	tfs_json_put_u64(tfs_json_key(&out, "bytes"), tfs_spill_used(runtime->spill));
	tfs_json_end_object(&out);
	tfs_json_begin_object(tfs_json_key(&out, "models"));
	tfs_json_put_u64(tfs_json_key(&out, "open"), runtime->open_models);
	tfs_json_put_u64(tfs_json_key(&out, "limit_bytes"), runtime->config.model_bytes);
	tfs_json_put_u64(tfs_json_key(&out, "bytes"), runtime->model_bytes);
	tfs_json_end_object(&out);
	tfs_json_put_u64(tfs_json_key(&out, "descriptors"), runtime->descriptors);
	tfs_json_put_u64(tfs_json_key(&out, "waiting_reads"), runtime->waiting_reads);
	tfs_json_put_u64(tfs_json_key(&out, "faults"), runtime->faults);
	tfs_json_put_u64(tfs_json_key(&out, "bytes_served"), runtime->bytes_served);
	tfs_json_put_u64(tfs_json_key(&out, "bytes_decoded"), runtime->bytes_decoded);
	tfs_json_put_u64(tfs_json_key(&out, "source_bytes_read"), runtime->source_bytes_read);
	tfs_json_put_u64(tfs_json_key(&out, "verifying_bytes"), runtime->verifying_bytes);
	tfs_json_put_u64(tfs_json_key(&out, "verified_bytes"), runtime->verified_bytes);
	tfs_json_put_u64(tfs_json_key(&out, "requests"), runtime->requests);
	tfs_json_put_u64(tfs_json_key(&out, "bytes_fetched"), runtime->bytes_fetched);
	tfs_json_end_object(&out);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}

int tfs_open_own_file(struct tfs_tree *tree, uint32_t index, struct tfs_source **source,
		      struct tfs_ctx *ctx)
{
	struct tfs_buf text = {0};

	if (index == TFS_STATS_FILE)
		return open_counters(tree, source, ctx);
	pthread_mutex_lock(&tree->lock);
	for (size_t i = 0; i < TFS_NODE_BUCKETS; i++)
		for (const struct tfs_node *node = tree->buckets[i]; node;
		     node = node->next_in_bucket)
			if (node->unpacked.fault && !node->gone) {
				tfs_buf_error(&text, node->unpacked.fault);
				tfs_buf_putc(&text, '\n');
			}
	pthread_mutex_unlock(&tree->lock);
	return tfs_view_give(tfs_memory_new(&text), source, ctx);
}
