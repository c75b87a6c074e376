#include "text/tokenizer/added.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/utf8.h"
#include "text/tokenizer/vocabulary.h"

struct AddedNode {
    uint32_t child, sibling;
    int32_t token; // that ends here, or NO_TOKEN
    char byte;
    uint8_t last_origin; // the least trusted TextOrigin that may write the token
};

bool added_insert(AddedTokens *added, Slice text, int32_t token, TokenKind kind, Error *err) {
    if (!text.length)
        return FAIL(err, ERROR_BAD_FILE, "added token %d is empty", token);
    if (utf8_valid_length(text.data, text.length) < text.length) // it could cut a character in two
        return FAIL(err, ERROR_BAD_FILE, "added token %d is not valid UTF-8", token);
    if (!ARRAY_RESERVE(added->nodes, added->capacity, added->count + text.length))
        return FAIL_MEMORY(err);
    uint32_t *link = &added->roots[(uint8_t)text.data[0]];
    AddedNode *node = NULL;
    for (size_t i = 0; i < text.length; i++) {
        while (*link && added->nodes[*link - 1].byte != text.data[i])
            link = &added->nodes[*link - 1].sibling;
        if (!*link) {
            added->nodes[added->count++] = (AddedNode){.token = NO_TOKEN, .byte = text.data[i]};
            *link = (uint32_t)added->count;
        }
        node = &added->nodes[*link - 1];
        link = &node->child;
    }
    if (node->token != NO_TOKEN)
        return FAIL(err, ERROR_BAD_FILE, "added token '%.*s' is listed twice", QUOTED(text));
    node->token = token;
    node->last_origin = kind == TOKEN_CONTROL ? ORIGIN_TEMPLATE : kind == TOKEN_MARKER ? ORIGIN_AUTHOR : ORIGIN_USER;
    return true;
}

void added_free(AddedTokens *added) {
    free(added->nodes);
}

static AddedMatch longest_at(const AddedTokens *added, Slice text, const uint8_t *origins, size_t start) {
    AddedMatch match = {start, start, NO_TOKEN};
    uint8_t origin = ORIGIN_TEMPLATE; // the least trusted so far
    uint32_t link = added->roots[(uint8_t)text.data[start]];
    for (size_t at = start; link && at < text.length;) {
        const AddedNode *node = &added->nodes[link - 1];
        if (node->byte != text.data[at]) {
            link = node->sibling;
            continue;
        }
        if (origins)
            origin = MAX(origin, origins[at]);
        at++;
        if (node->token != NO_TOKEN && origin <= node->last_origin)
            match = (AddedMatch){start, at, node->token};
        link = node->child;
    }
    return match;
}

int32_t added_find(const AddedTokens *added, Slice text) {
    if (!text.length)
        return NO_TOKEN;
    const AddedMatch match = longest_at(added, text, NULL, 0);
    return match.end == text.length ? match.token : NO_TOKEN;
}

AddedMatch added_next(const AddedTokens *added, Slice text, const uint8_t *origins, size_t start) {
    for (size_t at = start; added->count && at < text.length; at++) {
        if (!added->roots[(uint8_t)text.data[at]])
            continue;
        const AddedMatch match = longest_at(added, text, origins, at);
        if (match.token != NO_TOKEN)
            return match;
    }
    return (AddedMatch){text.length, text.length, NO_TOKEN};
}
