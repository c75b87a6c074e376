#include "chat/output/lookahead.h"

#include <stdint.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/token_index.h"

// The first character of the pattern that stands for itself.
static char next_literal(const Lookahead *look, const char *pattern) {
    return pattern[strspn(pattern, look->marks_tokens ? " |" : " |" CONTROL_MARK_TEXT)];
}

static const char *end_of_name(const Lookahead *look, const char *at, const char *end, char next) {
    while (at < end && *at != next && (look->is_verbatim || !strchr("\n<\\" CONTROL_MARK_TEXT, *at)))
        at++;
    return at;
}

bool lookahead_sees(Lookahead *look, const char *pattern) {
    const char *text = look->text.data, *at = text, *end = text + MIN(look->text.length, MAX_LOOKAHEAD);
    size_t stop = SIZE_MAX; // where a '|' ended the match
    const bool is_all = look->text.length < MAX_LOOKAHEAD;
    for (bool has_name = false; !look->waits && *pattern; pattern++) {
        const char *start = at;
        if (*pattern == CONTROL_MARK && !look->marks_tokens)
            continue;
        if (*pattern == '|') {
            stop = (size_t)(at - text);
        } else if (*pattern == ' ') {
            while (at < end && is_white_space(*at))
                at++;
        } else if (at == end) {
            look->waits = is_all && !look->has_ended;
            if (!is_all || (*pattern != '$' && *pattern != '?'))
                return false;
        } else if (*pattern == '?') {
            at += *at == '\n';
        } else if (*pattern == '*') {
            at = end_of_name(look, at, end, next_literal(look, pattern + 1));
            const Slice whole = {start, (size_t)(at - start)}, name = look->is_verbatim ? whole : slice_trim(whole);
            if (at < end && !name.length)
                return false;
            look->name = has_name ? look->name : name;
            has_name = true;
        } else if (*pattern == '$' || *at++ != *pattern) {
            return false;
        }
    }
    look->length = MIN(stop, (size_t)(at - text));
    return !look->waits;
}

bool lookahead_sees_any(Lookahead *look, const char *const *patterns) {
    while (patterns && *patterns && !lookahead_sees(look, *patterns))
        patterns++;
    return patterns && *patterns;
}

bool lookahead_finds(Slice text, const char *pattern) {
    for (size_t at = 0; at <= text.length; at++)
        if (lookahead_sees(&(Lookahead){{text.data + at, text.length - at}, .has_ended = true}, pattern))
            return true;
    return false;
}
