#include "chat/output/lookahead.h"

#include <string.h>

#include "base/sizes.h"

bool lookahead_sees(Lookahead *look, const char *pattern) {
    const char *text = look->text.data, *at = text, *end = text + MIN(look->text.length, MAX_LOOKAHEAD), *stop = NULL;
    const bool is_all = look->text.length < MAX_LOOKAHEAD;
    for (; !look->waits && *pattern; pattern++) {
        const char *start = at;
        if (*pattern == '|') {
            stop = at;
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
            while (at < end && *at != pattern[1] && (look->is_verbatim || !strchr("\n<\\", *at)))
                at++;
            look->name = (Slice){start, (size_t)(at - start)};
            look->name = look->is_verbatim ? look->name : slice_trim(look->name);
            if (at < end && !look->name.length)
                return false;
        } else if (*pattern == '$' || *at++ != *pattern) {
            return false;
        }
    }
    look->length = (size_t)((stop ?: at) - text);
    return !look->waits;
}
