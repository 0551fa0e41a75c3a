/* The commands pack and unpack. */
#include "config.h"

#include "pack/pack.h"

#include "cli/cli.h"

struct packing {
	struct tfs_pack_job job;
	enum exit_status status;
	bool as_json;
	struct tfs_buf out;
	struct tfs_json_writer json;
	uint64_t files, plain_bytes, packed_bytes; /* of those that are done */
	bool touched_cache;
};

static const char *verb_of(const struct tfs_pack_job *job)
{
	return job->unpack ? "unpacked" : job->dry_run ? "would pack" : "packed";
}

static void on_faults(struct tfs_pack_job *job, const char *path, struct tfs_model *model)
{
	(void)job;
	report_faults(path, model);
}

static void on_unreadable(struct tfs_pack_job *job, struct tfs_ctx *ctx)
{
	struct packing *packing = (struct packing *)job;

	packing->status = worse(packing->status, report(-ctx->error.code, ctx));
}

static void write_sizes(struct packing *packing, uint64_t plain_bytes, uint64_t packed_bytes)
{
	bool unpack = packing->job.unpack;

	if (packing->as_json) {
		tfs_json_put_u64(tfs_json_key(&packing->json, "bytes"), plain_bytes);
		tfs_json_put_u64(tfs_json_key(&packing->json, "packed_bytes"), packed_bytes);
		return;
	}
	tfs_buf_printf(&packing->out, "%s -> %s%s",
		       tfs_size_text(unpack ? packed_bytes : plain_bytes).text,
		       packing->job.dry_run ? "about " : "",
		       tfs_size_text(unpack ? plain_bytes : packed_bytes).text);
	if (!unpack)
		tfs_buf_printf(&packing->out, " (%.1f%%)",
			       100 * (double)packed_bytes / (double)tfs_max(plain_bytes, 1));
}

static void write_record(struct packing *packing, const struct tfs_pack_file *file)
{
	static const char *const results[] = {[TFS_PACK_DONE] = "packed",
					      [TFS_PACK_NEEDLESS] = "needless",
					      [TFS_PACK_REFUSED] = "refused",
					      [TFS_PACK_FAILED] = "failed"};
	struct tfs_json_writer *json = &packing->json;

	tfs_json_begin_object(json);
	tfs_json_put_string(tfs_json_key(json, "name"), file->name);
	if (file->path)
		tfs_json_put_string(tfs_json_key(json, "path"), file->path);
	tfs_json_put_string(tfs_json_key(json, "result"), results[file->outcome]);
	if (file->reason)
		tfs_json_put_string(tfs_json_key(json, "reason"), file->reason);
	else
		write_sizes(packing, file->plain_bytes, file->packed_bytes);
	tfs_json_end_object(json);
}

static void write_line(struct packing *packing, const struct tfs_pack_file *file)
{
	tfs_buf_printable(&packing->out, tfs_text_of(file->name));
	tfs_buf_puts(&packing->out, file->reason ? ": left alone: " : ": ");
	if (file->reason)
		tfs_buf_printable(&packing->out, tfs_text_of(file->reason));
	else
		write_sizes(packing, file->plain_bytes, file->packed_bytes);
	tfs_buf_putc(&packing->out, '\n');
}

static int on_finished(struct tfs_pack_job *job, const struct tfs_pack_file *file,
		       struct tfs_ctx *ctx)
{
	struct packing *packing = (struct packing *)job;
	bool is_trouble = file->outcome == TFS_PACK_REFUSED || file->outcome == TFS_PACK_FAILED;

	if (file->outcome == TFS_PACK_DONE) {
		packing->files++;
		packing->plain_bytes += file->plain_bytes;
		packing->packed_bytes += file->packed_bytes;
		packing->touched_cache |= file->is_blob;
	}
	if (is_trouble) {
		struct tfs_buf note = {0};

		packing->status =
			worse(packing->status,
			      file->outcome == TFS_PACK_FAILED ? EXIT_TROUBLE : EXIT_DAMAGED);
		tfs_buf_printf(&note, "left alone: %s", file->reason);
		print_note(file->name, tfs_buf_text(&note));
		tfs_buf_free(&note);
	}
	if (packing->as_json)
		write_record(packing, file);
	else if (!is_trouble)
		write_line(packing, file);
	return flush_output(&packing->out, !packing->as_json, ctx);
}

static void write_totals(struct packing *packing)
{
	const struct tfs_pack_job *job = &packing->job;
	uint64_t saved =
		packing->plain_bytes - tfs_min(packing->packed_bytes, packing->plain_bytes);
	struct tfs_buf *out = &packing->out;

	if (packing->as_json) {
		tfs_json_end_array(&packing->json);
		write_sizes(packing, packing->plain_bytes, packing->packed_bytes);
		tfs_json_put_u64(tfs_json_key(&packing->json, "saved_bytes"),
				 job->keep ? 0 : saved);
		tfs_json_put_bool(tfs_json_key(&packing->json, "dry_run"), job->dry_run);
		tfs_json_end_object(&packing->json);
		return;
	}
	if (!packing->files) {
		tfs_buf_printf(out, "%s nothing\n", verb_of(job));
		return;
	}
	tfs_buf_printf(out, "%s %ju file%s: ", verb_of(job), (uintmax_t)packing->files,
		       packing->files == 1 ? "" : "s");
	write_sizes(packing, packing->plain_bytes, packing->packed_bytes);
	if (job->keep)
		tfs_buf_puts(out, ", and kept both");
	else if (!job->unpack)
		tfs_buf_printf(out, ", %s %s", job->dry_run ? "to save" : "saved",
			       tfs_size_text(saved).text);
	tfs_buf_putc(out, '\n');
}

static enum exit_status run_job(struct options *options, bool unpack, struct tfs_ctx *ctx)
{
	struct packing packing = {.job = {.tree = options->tree,
					  .unpack = unpack,
					  .keep = options->flags & FLAG_KEEP,
					  .dry_run = options->flags & FLAG_DRY_RUN,
					  .step = show_progress,
					  .faults = on_faults,
					  .unreadable = on_unreadable,
					  .finished = on_finished},
				  .as_json = options->flags & FLAG_JSON,
				  .json.out = &packing.out};
	int rc;

	packing.job.tree.source = options->operands[0];
	if (packing.as_json) {
		tfs_json_begin_object(&packing.json);
		tfs_json_begin_array(tfs_json_key(&packing.json, "files"));
	}
	catch_signals();
	rc = tfs_pack_run(&packing.job, ctx);
	if (!rc) {
		write_totals(&packing);
		rc = flush_output(&packing.out, true, ctx);
	}
	if (packing.touched_cache && !unpack && !packing.job.keep)
		print_note("", "the cache's own tools will miss the model, and download it again, "
			       "until it is unpacked; give it to them with tensorfs run");
	tfs_buf_free(&packing.out);
	return worse(packing.status, report(rc, ctx));
}

static enum exit_status run_pack(struct options *options, struct tfs_ctx *ctx)
{
	return run_job(options, false, ctx);
}

static enum exit_status run_unpack(struct options *options, struct tfs_ctx *ctx)
{
	return run_job(options, true, ctx);
}

const struct command pack_command = {
	.name = "pack",
	.synopsis = "pack [--keep] [--dry-run] [--json] SOURCE",
	.help = "Replaces each file X of weights by X.tfz, which is a third smaller for BF16, and\n"
		"which every command and mount reads as it would X. X goes only once X.tfz is on\n"
		"disk and reads back equal.\n"
		"\n"
		"  --keep               keep X too\n"
		"  --dry-run            change nothing, and estimate the saving from samples\n"
		"  --json               print JSON\n",
	.example = "pack models/smol",
	.flags = FLAG_KEEP | FLAG_DRY_RUN | FLAG_JSON,
	.required_operands = 1,
	.most_operands = 1,
	.run = run_pack,
};

const struct command unpack_command = {
	.name = "unpack",
	.synopsis = "unpack [--keep] SOURCE",
	.help = "Replaces each X.tfz by the X that was packed, byte for byte.\n"
		"\n"
		"  --keep               keep X.tfz too\n",
	.example = "unpack models/smol",
	.flags = FLAG_KEEP,
	.required_operands = 1,
	.most_operands = 1,
	.run = run_unpack,
};
