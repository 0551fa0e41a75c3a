/*
 * Each tensor has a key, at first its name. The rules change keys or cut prefixes off them, and
 * after each rule two tensors pair if they are the only unpaired ones with their key.
 */
#include "config.h"

#include "compare/pairing.h"

#include <ctype.h>
#include <regex.h>
#include <stdlib.h>

#include "compare/gguf_names.h"

#define GROUPS 10
#define SAMPLED_NAMES 16
#define GUESSES_PER_NAME 4

static const char *const wrappers[] = {"module.", "_orig_mod.", "model.", "state_dict."};

/* What is cut off each side's keys before they are compared. A key that lacks it takes no part. */
struct cut {
	struct tfs_text prefixes[2];
	bool wrappers; /* also any number of those */
};

struct rename {
	regex_t pattern;
	const char *replacement; /* \0 to \9 stand for what matched */
};

struct entry {
	struct tfs_text key;
	size_t counts[2], positions[2];
};

struct index {
	TFS_ARRAY(struct entry) entries;
	struct tfs_hash_table keys;
};

static int add_rule(struct tfs_pairing *pairing, struct tfs_buf *words, struct tfs_ctx *ctx)
{
	const char *copy = words->failed ? NULL : tfs_arena_string(&pairing->arena, words->data);
	const char **rule = copy ? TFS_PUSH(&pairing->rules) : NULL;

	tfs_buf_free(words);
	if (rule)
		*rule = copy;
	return rule ? 0 : tfs_no_memory(ctx);
}

static int set_key(struct tfs_pairing *pairing, struct tfs_candidate *tensor,
		   const struct tfs_buf *key, struct tfs_ctx *ctx)
{
	const char *copy = tfs_arena_text(&pairing->arena, tfs_buf_text(key), key->len);

	if (!copy || key->failed)
		return tfs_no_memory(ctx);
	tensor->key = (struct tfs_text){copy, key->len};
	return 0;
}

static bool cut_prefix(struct tfs_text *key, struct tfs_text prefix)
{
	if (key->len < prefix.len ||
	    (prefix.len && memcmp(key->data, prefix.data, prefix.len) != 0))
		return false;
	*key = (struct tfs_text){key->data + prefix.len, key->len - prefix.len};
	return true;
}

static void cut_wrappers(struct tfs_text *key)
{
	for (size_t i = 0; i < TFS_COUNT(wrappers);)
		i = cut_prefix(key, tfs_text_of(wrappers[i])) ? 0 : i + 1;
}

static struct entry *entry_for(struct index *index, struct tfs_text key)
{
	struct entry *entry = TFS_FIND(&index->keys, &index->entries, key, key);

	if (!entry)
		entry = TFS_PUSH_KEYED(&index->keys, &index->entries, key);
	if (entry)
		entry->key = key;
	return entry;
}

static int index_side(struct index *index, const struct tfs_pairing *pairing, size_t side,
		      const struct cut *cut, struct tfs_ctx *ctx)
{
	const struct tfs_pairing_side *own = &pairing->sides[side];

	for (size_t i = 0; i < own->model->tensors.count; i++) {
		struct tfs_text key = own->tensors[i].key;
		struct entry *entry;

		if (own->tensors[i].partner || !cut_prefix(&key, cut->prefixes[side]))
			continue;
		if (cut->wrappers)
			cut_wrappers(&key);
		entry = entry_for(index, key);
		if (!entry)
			return tfs_no_memory(ctx);
		entry->counts[side]++;
		entry->positions[side] = i;
	}
	return tfs_check_cancel(ctx);
}

/* Counts the pairs that the cut gives, and unless it is a `trial`, makes them. */
static int pair_keys(struct tfs_pairing *pairing, const struct cut *cut, bool trial, size_t *count,
		     struct tfs_ctx *ctx)
{
	struct tfs_pairing_side *sides = pairing->sides;
	struct index index = {0};
	int rc = index_side(&index, pairing, 0, cut, ctx);

	if (!rc)
		rc = index_side(&index, pairing, 1, cut, ctx);
	*count = 0;
	for (size_t i = 0; !rc && i < index.entries.count; i++) {
		const struct entry *entry = &index.entries.items[i];

		if (entry->counts[0] != 1 || entry->counts[1] != 1)
			continue;
		++*count;
		for (size_t side = 0; !trial && side < 2; side++)
			sides[side].tensors[entry->positions[side]].partner =
				&sides[!side].model->tensors.items[entry->positions[!side]];
	}
	pairing->count += trial ? 0 : *count;
	free(index.entries.items);
	tfs_hash_free(&index.keys);
	return rc;
}

/* From "REGEX=TEXT". After a success, free the pattern with regfree(). */
static int parse_rename(struct rename *rename, const char *rule, struct tfs_ctx *ctx)
{
	const char *equals = strrchr(rule, '=');
	char *pattern, cause[128] = "it is not REGEX=TEXT";
	int failure = 1;

	if (equals) {
		pattern = strndup(rule, (size_t)(equals - rule));
		if (!pattern)
			return tfs_no_memory(ctx);
		rename->replacement = equals + 1;
		failure = regcomp(&rename->pattern, pattern, REG_EXTENDED);
		if (failure)
			regerror(failure, &rename->pattern, cause, sizeof(cause));
		free(pattern);
	}
	return failure ? tfs_fail_usage(ctx, "--rename %.120s: %s", rule, cause) : 0;
}

/* Appends the name, which ends in a NUL, with its first match replaced. False if there is none. */
static bool apply_rename(const struct rename *rename, struct tfs_text name, struct tfs_buf *out)
{
	regmatch_t groups[GROUPS];

	if (regexec(&rename->pattern, name.data, GROUPS, groups, 0) != 0)
		return false;
	tfs_buf_add(out, name.data, (size_t)groups[0].rm_so);
	for (const char *at = rename->replacement; *at; at++) {
		regmatch_t group;

		if (at[0] != '\\' || !isdigit((unsigned char)at[1])) {
			at += at[0] == '\\' && at[1];
			tfs_buf_putc(out, *at);
			continue;
		}
		group = groups[*++at - '0'];
		if (group.rm_so >= 0)
			tfs_buf_add(out, name.data + group.rm_so,
				    (size_t)(group.rm_eo - group.rm_so));
	}
	tfs_buf_add(out, name.data + groups[0].rm_eo, name.len - (size_t)groups[0].rm_eo);
	return true;
}

static int rename_keys(struct tfs_pairing *pairing, const char *rule, struct tfs_ctx *ctx)
{
	const struct tfs_pairing_side *side = &pairing->sides[0];
	struct tfs_buf text = {0};
	struct rename rename;
	bool used = false;
	int rc = parse_rename(&rename, rule, ctx);

	if (rc)
		return rc;
	for (size_t i = 0; !rc && i < side->model->tensors.count; i++) {
		tfs_buf_truncate(&text, 0);
		if (!apply_rename(&rename, side->tensors[i].key, &text))
			continue;
		used = true;
		rc = set_key(pairing, &side->tensors[i], &text, ctx);
	}
	regfree(&rename.pattern);
	tfs_buf_free(&text);
	if (rc || !used)
		return rc;
	tfs_buf_printf(&text, "--rename %s", rule);
	return add_rule(pairing, &text, ctx);
}

static int translate_keys(struct tfs_pairing *pairing, struct tfs_pairing_side *side,
			  struct tfs_ctx *ctx)
{
	struct tfs_buf name = {0};
	int rc = 0;

	for (size_t i = 0; !rc && i < side->model->tensors.count; i++) {
		struct tfs_candidate *tensor = &side->tensors[i];
		uint64_t heads;

		tfs_buf_truncate(&name, 0);
		if (tensor->partner ||
		    !tfs_gguf_hugging_face_name(side->model, &side->model->tensors.items[i],
						tensor->key, &name, &heads))
			continue;
		tensor->translated = true;
		tensor->heads = heads;
		rc = set_key(pairing, tensor, &name, ctx);
	}
	tfs_buf_free(&name);
	return rc;
}

static int add_translation_rule(struct tfs_pairing *pairing, const struct tfs_pairing_side *side,
				struct tfs_ctx *ctx)
{
	bool translated = false, permuted = false;
	struct tfs_buf words = {0};

	for (size_t i = 0; i < side->model->tensors.count; i++) {
		translated |= side->tensors[i].partner && side->tensors[i].translated;
		permuted |= side->tensors[i].partner && side->tensors[i].heads;
	}
	if (!translated)
		return 0;
	tfs_buf_printf(&words, "the Hugging Face and GGUF names of %s%s",
		       tfs_gguf_known_architecture(side->model),
		       permuted ? ", with Q and K's permutation undone" : "");
	return add_rule(pairing, &words, ctx);
}

/* Pairs by the cut, and if that pairs anything, names it as a rule. */
static int apply_cut(struct tfs_pairing *pairing, const struct cut *cut, struct tfs_ctx *ctx)
{
	struct tfs_buf words = {0};
	size_t count;
	int rc = pair_keys(pairing, cut, false, &count, ctx);

	if (rc || !count)
		return rc;
	tfs_buf_printf(&words, "without the prefix \"%.*s\" in A and \"%.*s\" in B",
		       TFS_QUOTE(cut->prefixes[0]), TFS_QUOTE(cut->prefixes[1]));
	return add_rule(pairing, &words, ctx);
}

/* Sets the bit of each wrapper that starts the key of a tensor that has been paired. */
static unsigned wrappers_used(const struct tfs_pairing *pairing)
{
	unsigned used = 0;

	for (size_t i = 0; i < pairing->sides[0].model->tensors.count; i++) {
		const struct tfs_candidate *a = &pairing->sides[0].tensors[i];
		const struct tfs_pairing_side *b = &pairing->sides[1];
		struct tfs_text keys[2] = {a->key};

		if (!a->partner)
			continue;
		keys[1] = b->tensors[a->partner - b->model->tensors.items].key;
		for (size_t at = 0;
		     at < TFS_COUNT(wrappers) && !tfs_text_equal(keys[0], keys[1]);) {
			bool cut = cut_prefix(&keys[keys[1].len > keys[0].len],
					      tfs_text_of(wrappers[at]));

			used |= (unsigned)cut << at;
			at = cut ? 0 : at + 1;
		}
	}
	return used;
}

static int pair_across_wrappers(struct tfs_pairing *pairing, struct tfs_ctx *ctx)
{
	struct tfs_buf words = {0};
	unsigned used;
	size_t count;
	int rc = pair_keys(pairing, &(struct cut){.wrappers = true}, false, &count, ctx);

	if (rc || !count)
		return rc;
	used = wrappers_used(pairing);
	tfs_buf_puts(&words, used & (used - 1) ? "without the prefixes" : "without the prefix");
	for (size_t i = 0; i < TFS_COUNT(wrappers); i++)
		if (used >> i & 1)
			tfs_buf_printf(&words, " \"%s\"", wrappers[i]);
	return add_rule(pairing, &words, ctx);
}

static bool starts_component(struct tfs_text key, size_t at)
{
	return !at || key.data[at - 1] == '.' || key.data[at - 1] == '/';
}

/* A prefix with a number for a component names one layer, and so is no wrapper. */
static bool could_wrap(struct tfs_text prefix)
{
	for (size_t at = 0; at < prefix.len; at++) {
		size_t digits =
			starts_component(prefix, at) ? strspn(prefix.data + at, "0123456789") : 0;

		if (digits && starts_component(prefix, at + digits + 1))
			return false;
	}
	return true;
}

/* The length of the whole components that end both keys, or 0 if what precedes is no wrapper. */
static size_t find_cut(const struct tfs_text keys[2], struct cut *cut)
{
	struct tfs_text a = keys[0], b = keys[1], ending;
	size_t shared = 0;

	for (size_t len = 1;
	     len <= tfs_min(a.len, b.len) && a.data[a.len - len] == b.data[b.len - len]; len++)
		if (starts_component(a, a.len - len) && starts_component(b, b.len - len))
			shared = len;
	*cut = (struct cut){.prefixes = {{a.data, a.len - shared}, {b.data, b.len - shared}}};
	ending = (struct tfs_text){a.data + a.len - shared, shared};
	/* Any two modules have these in common. */
	if (shared < tfs_min(a.len, b.len) &&
	    (tfs_text_is(ending, "weight") || tfs_text_is(ending, "bias")))
		return 0;
	return shared && could_wrap(cut->prefixes[0]) && could_wrap(cut->prefixes[1]) ? shared : 0;
}

/* The cuts that pair one tensor with those whose keys end most like its own. */
static size_t guess_cuts(const struct tfs_pairing *pairing, size_t side, struct tfs_text key,
			 struct cut guesses[GUESSES_PER_NAME])
{
	const struct tfs_pairing_side *other = &pairing->sides[!side];
	size_t count = 0, longest = 1;
	struct tfs_text keys[2];

	keys[side] = key;
	for (size_t i = 0; i < other->model->tensors.count; i++) {
		struct cut cut;
		size_t shared;

		keys[!side] = other->tensors[i].key;
		shared = other->tensors[i].partner ? 0 : find_cut(keys, &cut);
		if (shared > longest) {
			longest = shared;
			count = 0;
		}
		if (shared == longest && count < GUESSES_PER_NAME)
			guesses[count++] = cut;
	}
	return count;
}

static bool is_repeated(const struct cut *guesses, size_t at)
{
	for (size_t i = 0; i < at; i++)
		if (tfs_text_equal(guesses[i].prefixes[0], guesses[at].prefixes[0]) &&
		    tfs_text_equal(guesses[i].prefixes[1], guesses[at].prefixes[1]))
			return true;
	return false;
}

/* Another prefix counts if it pairs half of the smaller model, and no rival comes close to it. */
static int pair_across_prefix(struct tfs_pairing *pairing, struct tfs_ctx *ctx)
{
	size_t side =
		pairing->sides[1].model->tensors.count < pairing->sides[0].model->tensors.count;
	const struct tfs_pairing_side *smaller = &pairing->sides[side];
	size_t total = smaller->model->tensors.count, unpaired = total - pairing->count;
	struct cut guesses[SAMPLED_NAMES * GUESSES_PER_NAME];
	size_t guess_count = 0, best = 0, most = 0, second_most = 0;
	int rc = 0;

	for (size_t i = 0, seen = 0; 2 * unpaired >= total && i < total; i++)
		if (!smaller->tensors[i].partner &&
		    seen++ % tfs_div_up(unpaired, SAMPLED_NAMES) == 0)
			guess_count += guess_cuts(pairing, side, smaller->tensors[i].key,
						  guesses + guess_count);
	for (size_t i = 0; !rc && i < guess_count; i++) {
		size_t count = 0;

		if (!is_repeated(guesses, i))
			rc = pair_keys(pairing, &guesses[i], true, &count, ctx);
		second_most = tfs_max(second_most, tfs_min(count, most));
		best = count > most ? i : best;
		most = tfs_max(most, count);
	}
	if (rc || !most || 2 * most < total || 4 * second_most > 3 * most)
		return rc;
	return apply_cut(pairing, &guesses[best], ctx);
}

static int start_side(struct tfs_pairing_side *side, const struct tfs_model *model,
		      struct tfs_ctx *ctx)
{
	side->model = model;
	side->tensors = calloc(model->tensors.count + 1, sizeof(*side->tensors));
	for (size_t i = 0; side->tensors && i < model->tensors.count; i++)
		side->tensors[i].key = model->tensors.items[i].name;
	return side->tensors ? 0 : tfs_no_memory(ctx);
}

/* The side that is a GGUF of a known architecture, if the other is no GGUF; or NULL. */
static struct tfs_pairing_side *side_to_translate(struct tfs_pairing *pairing)
{
	for (size_t side = 0; side < 2; side++)
		if (tfs_gguf_known_architecture(pairing->sides[side].model) &&
		    strcmp(pairing->sides[!side].model->format, "gguf") != 0)
			return &pairing->sides[side];
	return NULL;
}

int tfs_pair_tensors(struct tfs_pairing *pairing, struct tfs_model *const models[2],
		     const char *const *renames, bool loosely, struct tfs_ctx *ctx)
{
	struct tfs_pairing_side *gguf;
	size_t count;
	int rc;

	*pairing = (struct tfs_pairing){0};
	if (start_side(&pairing->sides[0], models[0], ctx) ||
	    start_side(&pairing->sides[1], models[1], ctx))
		return -ENOMEM;
	gguf = side_to_translate(pairing);
	for (rc = 0; !rc && *renames; renames++)
		rc = rename_keys(pairing, *renames, ctx);
	if (!rc)
		rc = pair_keys(pairing, &(struct cut){0}, false, &count, ctx);
	if (rc || !loosely)
		return rc;
	if (gguf)
		rc = translate_keys(pairing, gguf, ctx);
	if (!rc && gguf)
		rc = pair_keys(pairing, &(struct cut){0}, false, &count, ctx);
	if (!rc)
		rc = pair_across_wrappers(pairing, ctx);
	if (!rc)
		rc = pair_across_prefix(pairing, ctx);
	return rc || !gguf ? rc : add_translation_rule(pairing, gguf, ctx);
}

void tfs_pairing_free(struct tfs_pairing *pairing)
{
	free(pairing->sides[0].tensors);
	free(pairing->sides[1].tensors);
	free(pairing->rules.items);
	tfs_arena_free(&pairing->arena);
}
