#include "hub/gguf_tags.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

// A split model's parts end in "-00002-of-00005.gguf".
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"
enum { PART_SUFFIX_LENGTH = sizeof "-00002-of-00005.gguf" - 1, PART_COUNT_OFFSET = sizeof "-00002-of-" - 1 };

enum { MAX_LISTED_BYTES = 700 }; // of an error's message

static bool matches(const char *pattern, const char *text) {
    return fnmatch(pattern, text, FNM_CASEFOLD) == 0;
}

static bool starts_with_type(const char *text) {
    static const char *const TYPES[] = {"Q[1-8]*", "[IT]Q[1-8]*", "F16*",   "FP16*", "BF16*",
                                        "F32*",    "FP32*",       "MXFP4*", "NVFP4*"};
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (matches(TYPES[i], text))
            return true;
    return false;
}

static bool is_part(const char *path) {
    return matches("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", path);
}

// Case matters: "MTP" in a name marks a whole model that has that head. With a weight type, "imatrix" only says how
// the model was quantised.
static bool is_companion(const char *path, bool has_type) {
    static const char *const MARKS[] = {"mmproj", "mtp-", "dflash-", "dspark-", "eagle3-"};
    for (size_t i = 0; i < COUNT_OF(MARKS); i++)
        if (strstr(basename(path), MARKS[i]))
            return true;
    return !has_type && strstr(basename(path), "imatrix");
}

// The last word of the path that names a weight type, with unsloth's "UD-" if that precedes it; else empty.
static Slice weight_type(const char *path) {
    Slice found = {path, 0};
    for (const char *word = path; *word; word += strspn(word, "-._/ ")) {
        const char *type = matches("UD-*", word) ? word + 3 : word, *end = type;
        if (starts_with_type(type)) {
            while (isalnum((unsigned char)*end) || *end == '_')
                end++;
            found = (Slice){word, (size_t)(end - word)};
            word = end;
        } else {
            word += strcspn(word, "-._/ ");
        }
    }
    return found;
}

bool gguf_tags_is_gguf(const char *path) {
    return matches("*.gguf", path);
}

static bool is_model(const char *path) {
    return gguf_tags_is_gguf(path) && !is_companion(path, weight_type(path).length);
}

// What an error lists the file under.
static Slice own_tag(const char *path) {
    const Slice type = weight_type(path);
    return type.length ? type : (Slice){path, strlen(path) - (is_part(path) ? PART_SUFFIX_LENGTH : strlen(".gguf"))};
}

static bool same_tag(Slice a, Slice b) {
    return a.length == b.length && strncasecmp(a.data, b.data, a.length) == 0;
}

// An underscore does not end a word, or Q6_K would be found in Q6_K_L.
static bool has_word(const char *path, const char *word) {
    for (const char *at = strcasestr(path, word); at; at = strcasestr(at + 1, word))
        if ((at == path || strchr("-./", at[-1])) && strchr("-./", at[strlen(word)]))
            return true;
    return false;
}

// The GGUF with that path, or the first model with exactly that tag. Else the first that has it as a word, if all that
// do share one tag.
static const char *find_tagged(const FileList *listing, const char *tag) {
    const char *loose = NULL;
    bool ambiguous = false;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->paths[i];
        if (gguf_tags_is_gguf(path) && strcasecmp(path, tag) == 0)
            return path;
        if (!is_model(path))
            continue;
        if (same_tag(own_tag(path), slice_of(tag)))
            return path;
        if (has_word(path, tag)) {
            loose = loose ? loose : path;
            ambiguous |= !same_tag(own_tag(path), own_tag(loose));
        }
    }
    return ambiguous ? NULL : loose;
}

static const char *find_first(const FileList *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (is_model(listing->paths[i]))
            return listing->paths[i];
    return NULL;
}

static const char *find_default(const FileList *listing) {
    const char *path = find_tagged(listing, "Q4_K_M");
    path = path ? path : find_tagged(listing, "Q8_0");
    return path ? path : find_first(listing);
}

bool gguf_tags_any(const FileList *listing) {
    return find_first(listing);
}

static bool list_tags(const FileList *listing, const char *wanted, Error *err) {
    Slice seen[MAX_LISTED_BYTES / 2];
    size_t count = 0;
    Buffer text = {0};
    for (size_t i = 0; i < listing->count && count < COUNT_OF(seen) && text.length < MAX_LISTED_BYTES; i++) {
        if (!is_model(listing->paths[i]))
            continue;
        const Slice tag = own_tag(listing->paths[i]);
        size_t at = 0;
        while (at < count && !same_tag(seen[at], tag))
            at++;
        if (at == count) {
            seen[count++] = tag;
            buffer_printf(&text, "%s%.*s", at ? ", " : "", (int)tag.length, tag.data);
        }
    }
    error_set(err, ERROR_INVALID, "no model has the tag '%s'; the tags are %s%s", wanted, buffer_string(&text),
              text.length < MAX_LISTED_BYTES ? "" : ", ...");
    buffer_free(&text);
    return false;
}

static bool add_parts(const FileList *listing, const char *any_part, FileList *parts, Error *err) {
    const int stem_length = (int)(strlen(any_part) - PART_SUFFIX_LENGTH);
    const char *count_onward = any_part + stem_length + PART_COUNT_OFFSET;
    const long count = strtol(count_onward, NULL, 10);
    Buffer path = {0};
    bool ok = true;
    for (long part = 1; ok && part <= MAX(count, 1); part++) {
        buffer_truncate(&path, 0);
        buffer_printf(&path, "%.*s-%05ld-of-%s", stem_length, any_part, part, count_onward);
        if (path.failed)
            ok = FAIL_MEMORY(err);
        else if (!file_list_has(listing, path.data))
            ok = FAIL(err, ERROR_BAD_FILE, "the repository lacks %s, a part of a split model", path.data);
        else
            ok = file_list_add(parts, slice_of(path.data), err);
    }
    buffer_free(&path);
    return ok;
}

static bool add_file(const FileList *listing, const char *path, FileList *parts, Error *err) {
    return is_part(path) ? add_parts(listing, path, parts, err) : file_list_add(parts, slice_of(path), err);
}

static const char *find_model(const FileList *listing, const char *tag) {
    return *tag ? find_tagged(listing, tag) : find_default(listing);
}

bool gguf_tags_select(const FileList *listing, const char *tag, FileList *parts, Error *err) {
    const char *path = find_model(listing, tag);
    return path ? add_file(listing, path, parts, err) : list_tags(listing, tag, err);
}

// 4 for Q4_K_M and MXFP4, and 16 for BF16; 0 if the name has no type.
static long type_bits(const char *name) {
    const Slice type = weight_type(name);
    return type.length ? MIN(strtol(type.data + strcspn(type.data, "0123456789"), NULL, 10), 32) : 0;
}

// How well a drafter suits a model, in llama.cpp's order: the nearest folder that holds both, then the very tag that
// was asked for, then the nearest number of bits. Negative for one in a folder that does not hold the model.
static long rank_drafter(const char *path, const char *model, const char *tag) {
    enum { EXACT_TAG = 64, EACH_LEVEL = 2 * EXACT_TAG };
    const size_t folder = (size_t)(basename(path) - path);
    if (model && strncmp(path, model, folder) != 0)
        return -1;
    const long wanted_bits = type_bits(tag) ?: type_bits(model ?: "Q4");
    return (model ? (long)folder * EACH_LEVEL : 0) + (same_tag(own_tag(path), slice_of(tag)) ? EXACT_TAG : 0) +
           EXACT_TAG - 1 - labs(type_bits(path) - wanted_bits);
}

bool gguf_tags_select_drafter(const FileList *listing, const char *tag, HubPart kind, FileList *parts, Error *err) {
    const char *model = find_model(listing, tag), *best = NULL;
    long best_rank = -1;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->paths[i];
        if (!gguf_tags_is_gguf(path) || !strstr(basename(path), kind == HUB_MTP ? "mtp-" : "dflash-"))
            continue;
        const long rank = path == model ? LONG_MAX : rank_drafter(path, model, tag);
        if (rank > best_rank) {
            best = path;
            best_rank = rank;
        }
    }
    return !best || add_file(listing, best, parts, err);
}
