#include "config.h"

#include "catalog/naming.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/math.h"
#include "catalog/marks.h"
#include "format/dcp/names.h"
#include "format/identify.h"
#include "hub/manifest.h"

#define DIGITS "0123456789"
#define LETTERS 26
#define MOST_LETTERS 4

static size_t digits_before(const char *name, size_t end)
{
	size_t count = 0;

	while (count < end && name[end - count - 1] >= '0' && name[end - count - 1] <= '9')
		count++;
	return count;
}

/* Takes the number that ends at `end` and follows `lead`; the numbering goes on to `resume`. */
static bool take_number(const char *name, const char *lead, size_t end, size_t resume,
			struct tfs_numbered *parsed)
{
	struct tfs_text before;

	parsed->number_len = digits_before(name, end);
	parsed->number_at = end - parsed->number_len;
	before = (struct tfs_text){name, parsed->number_at};
	if (before.len <= strlen(lead) || !tfs_has_extension(before, lead) ||
	    !tfs_text_to_u64((struct tfs_text){name + before.len, parsed->number_len},
			     &parsed->number))
		return false;
	snprintf(parsed->whole, sizeof(parsed->whole), "%.*s%s", (int)(before.len - strlen(lead)),
		 name, name + resume);
	return true;
}

/* LEAD NUMBER `joint` TOTAL, at the last place where the name has it. */
static bool parse_with_total(const char *name, const char *lead, const char *joint,
			     struct tfs_numbered *parsed)
{
	for (size_t at = strlen(name); at-- > 0;) {
		struct tfs_text total;

		if (name[at] != joint[0] || !tfs_text_starts(tfs_text_of(name + at), joint))
			continue;
		total.data = name + at + strlen(joint);
		total.len = strspn(total.data, DIGITS);
		if (tfs_text_to_u64(total, &parsed->total) && parsed->total &&
		    (!total.data[total.len] || total.data[total.len] == '.') &&
		    take_number(name, lead, at, (size_t)(total.data - name) + total.len, parsed))
			return parsed->number <= parsed->total;
	}
	return false;
}

/* Where ".bin", and any compression suffix after it, starts; 0 if the name does not end so. */
static size_t bin_extension_at(struct tfs_text name)
{
	name = tfs_without_compression(name);
	return tfs_has_extension(name, ".bin") ? name.len - strlen(".bin") : 0;
}

static bool parse_counted(const char *name, struct tfs_numbered *parsed)
{
	size_t len = strlen(name), extension = bin_extension_at(tfs_text_of(name));

	if (extension)
		return take_number(name, ".", extension, extension, parsed);
	return take_number(name, ".", len, len, parsed) &&
	       bin_extension_at(tfs_text_of(parsed->whole));
}

/* What people give split(1) as a prefix. The first that fits counts. */
static bool parse_lettered(const char *name, struct tfs_numbered *parsed)
{
	static const struct {
		const char *lead;
		bool ambiguous;
	} leads[] = {
		{"-split-", false}, {".split-", false}, {".part_", false},
		{".part-", false},  {".part.", false},	{"_part_", false},
		{"-part-", false},  {".part", true},	{".", true},
	};
	size_t len = strlen(name);

	for (size_t i = 0; i < TFS_COUNT(leads); i++) {
		parsed->number = 0;
		for (size_t width = 1, weight = 1; width <= MOST_LETTERS && width < len;
		     width++, weight *= LETTERS) {
			struct tfs_text before = {name, len - width};

			if (name[before.len] < 'a' || name[before.len] > 'z')
				break;
			parsed->number += weight * (size_t)(name[before.len] - 'a');
			if (before.len <= strlen(leads[i].lead) ||
			    !tfs_text_ends(before, leads[i].lead) ||
			    (leads[i].ambiguous && width < 2))
				continue;
			parsed->number_at = before.len;
			parsed->number_len = width;
			parsed->lettered = true;
			parsed->ambiguous = leads[i].ambiguous;
			snprintf(parsed->whole, sizeof(parsed->whole), "%.*s",
				 (int)(before.len - strlen(leads[i].lead)), name);
			return true;
		}
	}
	return false;
}

/* model.safetensors-00001-of-00002.safetensors has its extension on both sides of the number. */
static void drop_repeated_extension(struct tfs_numbered *parsed)
{
	char *after = parsed->whole + parsed->number_at - 1;
	size_t len = *after ? 1 + strcspn(after + 1, ".") : 0;

	if (len < parsed->number_at - 1 && strncmp(after - len, after, len) == 0)
		memmove(after, after + len, strlen(after + len) + 1);
}

static bool parse_numbering(const char *name, enum tfs_numbering numbering,
			    struct tfs_numbered *parsed)
{
	parsed->total = 0;
	parsed->lettered = parsed->ambiguous = false;
	if (numbering == TFS_LETTERED_PART)
		return parse_lettered(name, parsed);
	if (numbering == TFS_COUNTED_PART)
		return parse_counted(name, parsed);
	if (numbering == TFS_PART)
		return parse_with_total(name, ".part", "of", parsed) && parsed->number;
	if (!parse_with_total(name, "-", "-of-", parsed) &&
	    !parse_with_total(name, "_", "-of-", parsed))
		return false;
	drop_repeated_extension(parsed);
	return true;
}

bool tfs_is_only_dots(struct tfs_text name)
{
	return tfs_text_is(name, ".") || tfs_text_is(name, "..");
}

bool tfs_parse_numbered(const char *name, enum tfs_numbering numbering, struct tfs_numbered *parsed)
{
	return !tfs_is_sidecar(tfs_text_of(name)) && parse_numbering(name, numbering, parsed) &&
	       !tfs_is_only_dots(tfs_text_of(parsed->whole));
}

void tfs_name_sibling(const char *name, const struct tfs_numbered *parsed, uint64_t number,
		      char sibling[PATH_MAX])
{
	int width = name[parsed->number_at] == '0' ? (int)parsed->number_len : 1;

	if (parsed->lettered) {
		snprintf(sibling, PATH_MAX, "%s", name);
		for (size_t i = parsed->number_len; i--; number /= LETTERS)
			sibling[parsed->number_at + i] = (char)('a' + number % LETTERS);
		return;
	}
	snprintf(sibling, PATH_MAX, "%.*s%0*" PRIu64 "%s", (int)parsed->number_at, name, width,
		 number, name + parsed->number_at + parsed->number_len);
}

bool tfs_parse_index_name(const char *name, char whole[NAME_MAX + 1])
{
	static const char *const extensions[] = {".safetensors", ".bin", ".pt", ".pth"};
	struct tfs_text text = tfs_without_compression(tfs_text_of(name));
	const char *index = strcasestr(name, ".index.");

	if (!index || tfs_is_sidecar(text) || !tfs_has_extension(text, ".json"))
		return false;
	for (size_t i = 0; i < TFS_COUNT(extensions); i++) {
		const char *extension = strcasestr(name, extensions[i]), *after,
			   *variant = index + strlen(".index");

		if (!extension || extension >= index || extension[strlen(extensions[i])] != '.')
			continue;
		/* A variant on either side of ".index" goes before the model's extension. */
		after = extension + strlen(extensions[i]);
		snprintf(whole, NAME_MAX + 1, "%.*s%.*s%.*s%.*s", (int)(extension - name), name,
			 (int)(index - after), after,
			 (int)(name + text.len - strlen(".json") - variant), variant,
			 (int)(after - extension), extension);
		return true;
	}
	return false;
}

const char *tfs_name_of_ranks(struct tfs_text name)
{
	if (tfs_dcp_is_metadata(name) || tfs_text_ends(name, TFS_DCP_DATA_EXTENSION))
		return TFS_CHECKPOINT_NAME;
	return tfs_text_starts(name, "shard-") && tfs_text_ends(name, "-" TFS_SLICES_NAME)
		       ? TFS_SLICES_NAME
		       : NULL;
}

static bool set_name(char name[NAME_MAX + 1], const char *other)
{
	bool differs = strcmp(name, other) != 0;

	snprintf(name, NAME_MAX + 1, "%s", other);
	return differs;
}

static bool drop_numbering(char name[NAME_MAX + 1], enum tfs_numbering numbering)
{
	struct tfs_numbered parsed;

	return tfs_parse_numbered(name, numbering, &parsed) && set_name(name, parsed.whole);
}

static bool drop_suffix(char *name)
{
	struct tfs_text text = tfs_text_of(name);
	size_t len = tfs_compression_suffix(text) + tfs_manifest_suffix(text);

	if (tfs_text_ends(text, TFS_BESIDE_SUFFIX))
		len = strlen(TFS_BESIDE_SUFFIX);
	for (const char *const *control = tfs_control_suffixes; *control; control++)
		len = tfs_text_ends(text, *control) ? strlen(*control) : len;
	name[text.len - len] = '\0';
	return len > 0;
}

/* Undoes one of the steps by which the names of an entry and of its files differ. */
static bool simplify(char name[NAME_MAX + 1])
{
	char whole[NAME_MAX + 1];
	const char *set;

	if (tfs_parse_index_name(name, whole))
		return set_name(name, whole);
	if (drop_numbering(name, TFS_SHARD) || drop_numbering(name, TFS_PART) ||
	    drop_numbering(name, TFS_COUNTED_PART) || drop_suffix(name))
		return true;
	set = tfs_name_of_ranks(tfs_text_of(name));
	return (set && set_name(name, set)) || drop_numbering(name, TFS_LETTERED_PART);
}

uint64_t tfs_family_of(const char *name)
{
	char stem[NAME_MAX + 1];

	snprintf(stem, sizeof(stem), "%s", name);
	while (simplify(stem))
		;
	return tfs_hash(stem, strlen(stem), 0) | 1;
}
