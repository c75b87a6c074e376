// Upper, lower and title case. utf8proc maps one character to one; Python also expands some, as "ß" to "SS".
#include <utf8proc.h>

#include "base/sizes.h"
#include "text/jinja/text.h"

enum { CAPITAL_DOTTED_I = 0x130, COMBINING_DOT = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, SHARP_S = 0xdf };

static bool is_cased(int32_t point) {
    const utf8proc_category_t category = utf8proc_category(point);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT;
}

static bool ends_word(Text text, size_t at) {
    const size_t next = text_next(text, at);
    return at > 0 && is_cased(text_point(text, text_previous(text, at))) &&
           (next == text.length || !is_cased(text_point(text, next)));
}

static void write_lower(Runtime *run, Text text, size_t at) {
    const int32_t point = text_point(text, at);
    const bool final = point == CAPITAL_SIGMA && ends_word(text, at);
    output_point(run, final ? FINAL_SIGMA : utf8proc_tolower(point), text_origin(text, at));
    if (point == CAPITAL_DOTTED_I)
        output_point(run, COMBINING_DOT, text_origin(text, at));
}

// The letters that expand in upper case are those that expand when folded.
static void write_upper(Runtime *run, int32_t point, TextOrigin origin, bool title) {
    utf8proc_int32_t folded[4];
    const utf8proc_ssize_t count = utf8proc_decompose_char(point, folded, COUNT_OF(folded), UTF8PROC_CASEFOLD, NULL);
    const utf8proc_category_t category = utf8proc_category(point);
    const bool has_title = point != SHARP_S && (utf8proc_totitle(point) != point || category == UTF8PROC_CATEGORY_LT);
    if (count < 2 || category == UTF8PROC_CATEGORY_LU || (title && has_title)) {
        output_point(run, title ? utf8proc_totitle(point) : utf8proc_toupper(point), origin);
        return;
    }
    for (utf8proc_ssize_t i = 0; i < count; i++)
        output_point(run, title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]), origin);
}

static bool is_raised(LetterCase wanted, Text text, size_t at) {
    if (wanted == CASE_LOWER || wanted == CASE_UPPER || at == 0)
        return wanted != CASE_LOWER;
    const int32_t before = text_point(text, text_previous(text, at));
    if (wanted == CASE_WORDS)
        return point_is_space(before) || (before > 0 && before < 0x80 && strchr("-({[<", before));
    return wanted == CASE_TITLE && !is_cased(before);
}

Text text_change_case(Runtime *run, Text text, LetterCase wanted) {
    const size_t start = output_position(run);
    runtime_spend(run, text.length);
    for (size_t at = 0; at < text.length; at = text_next(text, at)) {
        if (is_raised(wanted, text, at))
            write_upper(run, text_point(text, at), text_origin(text, at), wanted != CASE_UPPER && wanted != CASE_WORDS);
        else
            write_lower(run, text, at);
    }
    return output_take(run, start);
}
