#include "config.h"

#include "stream/gzip/restart.h"

#include <isa-l/igzip_lib.h>

#include "stream/point.h"

#define HEAD_BYTES 9
#define RESUME_BYTES 12
#define READ_BYTES (64 * TFS_KIB)

struct restarted {
	struct tfs_library_decoder common;
	struct inflate_state isal;
};

int tfs_deflate_state_save(const struct tfs_deflate_state *state, struct tfs_buf *saved,
			   struct tfs_ctx *ctx)
{
	struct tfs_buf plain = {0};
	int rc;

	tfs_buf_le(&plain, state->offset, 8);
	tfs_buf_le(&plain, state->bits, 1);
	tfs_buf_add(&plain, state->window, state->window_len);
	rc = tfs_state_pack(&plain, saved, ctx);
	tfs_buf_free(&plain);
	tfs_buf_le(saved, state->crc, 4);
	tfs_buf_le(saved, state->index_bytes, 8);
	return rc ? rc : tfs_buf_check(saved, ctx);
}

/* The last bytes are left out, so that pieces are cut as in an index of version 1. */
uint64_t tfs_deflate_point_cost(const struct tfs_restart *point)
{
	return TFS_INDEX_POINT_BYTES + point->state.len - RESUME_BYTES;
}

int tfs_deflate_state_load(const struct tfs_restart *point, struct tfs_input *in,
			   struct tfs_buf *storage, struct tfs_deflate_state *state,
			   struct tfs_ctx *ctx)
{
	struct tfs_buf packed = point->state;
	struct tfs_cursor plain;
	int rc;

	*state = (struct tfs_deflate_state){0};
	if (point->kind == TFS_POINT_RESUMABLE) {
		if (packed.len < RESUME_BYTES)
			return tfs_fail_state(ctx);
		packed.len -= RESUME_BYTES;
		state->crc = tfs_le32((const uint8_t *)packed.data + packed.len);
		state->index_bytes = tfs_le64((const uint8_t *)packed.data + packed.len + 4);
	}
	rc = tfs_state_unpack(&packed, HEAD_BYTES + TFS_DEFLATE_WINDOW_BYTES, storage, &plain, ctx);
	if (rc)
		return rc;
	state->offset = tfs_take_le(&plain, 8);
	state->bits = (unsigned)tfs_take_le(&plain, 1);
	state->window = plain.at;
	state->window_len = plain.left;
	if (plain.overrun || state->offset <= in->offset || state->offset > TFS_MAX_FILE_BYTES ||
	    state->bits >= 8 || plain.left > TFS_DEFLATE_WINDOW_BYTES)
		return tfs_fail_state(ctx);
	in->offset = state->offset - 1;
	rc = tfs_input_need(in, 1, ctx);
	if (!rc)
		state->first_bits = (uint8_t)(tfs_input_at(in)[0] >> (8 - state->bits));
	in->offset = state->offset;
	return rc;
}

static int call_library(struct tfs_library_decoder *common, struct tfs_output *output,
			struct tfs_ctx *ctx)
{
	struct inflate_state *isal = &TFS_CONTAINER(common, struct restarted, common)->isal;
	int rc = tfs_input_left(&common->in) ? 0 : tfs_input_want(&common->in, READ_BYTES, ctx);
	size_t offered = tfs_input_left(&common->in), given;

	if (rc)
		return rc;
	isal->next_in = tfs_without_const(tfs_input_at(&common->in));
	isal->avail_in = (uint32_t)offered;
	isal->next_out = output->at;
	isal->avail_out = (uint32_t)output->left;
	if (isal_inflate(isal) != ISAL_DECOMP_OK)
		return tfs_input_corrupt(&common->in, "it does not decode from a restart point",
					 ctx);
	given = output->left - isal->avail_out;
	tfs_decoder_advance(common, offered - isal->avail_in, output, given);
	common->ended = isal->block_state == ISAL_BLOCK_FINISH;
	return given || common->ended || isal->avail_in < offered
		       ? 0
		       : tfs_input_starved(&common->in, ctx);
}

static void destroy(struct tfs_decoder *decoder)
{
	tfs_decoder_free(TFS_CONTAINER(decoder, struct tfs_library_decoder, decoder));
}

int tfs_deflate_restart(const char *format, const struct tfs_decoder_start *start,
			struct tfs_decoder **decoder, struct tfs_ctx *ctx)
{
	struct restarted *restarted = tfs_decoder_alloc(sizeof(*restarted), format, start);
	struct tfs_deflate_state state;
	struct tfs_buf storage = {0};
	int rc;

	if (!restarted)
		return tfs_no_memory(ctx);
	restarted->common.call_library = call_library;
	restarted->common.decoder.destroy = destroy;
	restarted->common.decoder.memory_bytes = sizeof(*restarted) + READ_BYTES;
	isal_inflate_init(&restarted->isal);
	rc = tfs_deflate_state_load(start->restart, &restarted->common.in, &storage, &state, ctx);
	if (!rc && isal_inflate_set_dict(&restarted->isal, tfs_without_const(state.window),
					 (uint32_t)state.window_len))
		rc = tfs_fail_state(ctx);
	tfs_buf_free(&storage);
	if (rc) {
		destroy(&restarted->common.decoder);
		return rc;
	}
	restarted->isal.read_in = state.first_bits;
	restarted->isal.read_in_length = (int32_t)state.bits;
	*decoder = &restarted->common.decoder;
	return 0;
}
