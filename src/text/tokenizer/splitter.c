#include "text/tokenizer/splitter.h"

#include "base/sizes.h"

// Unicode's White_Space. PCRE2's \s also takes U+180E, and it knows the property by name only from 10.40.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

// Published patterns go back over a run of white space once. Far more work than that is a pattern gone astray.
enum { BASE_MATCH_STEPS = 1 << 20, MATCH_STEPS_PER_BYTE = 32 };

typedef struct {
    const Splitter *splitter;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    PieceHandler *handler;
    void *user;
} Run;

static void translate_escape(char letter, bool in_class, Buffer *out) {
    if (letter == 's')
        buffer_append_string(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
    else if (letter == 'S' && !in_class)
        buffer_append_string(out, "[^" WHITE_SPACE "]");
    else
        buffer_append(out, (char[]){'\\', letter}, 2);
}

// From either syntax to PCRE2's.
static bool translate(Slice pattern, Buffer *out, Error *err) {
    bool in_class = false;
    for (size_t i = 0; i < pattern.length; i++) {
        const char current = pattern.data[i];
        const bool has_next = i + 1 < pattern.length;
        if (current == '\\' && has_next) {
            translate_escape(pattern.data[++i], in_class, out);
            continue;
        }
        // PCRE2 would take both for plain characters.
        if (in_class && (current == '[' || (current == '&' && has_next && pattern.data[i + 1] == '&')))
            return FAIL(err, ERROR_UNSUPPORTED, "the split pattern nests or intersects character classes");
        in_class = current == '[' || (in_class && current != ']');
        buffer_append(out, &current, 1);
    }
    return !out->failed || FAIL_MEMORY(err);
}

static bool pattern_failed(ErrorCode code, const char *what, int status, Error *err) {
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(status, reason, sizeof reason);
    return FAIL(err, code, "the split pattern %s: %s", what, (const char *)reason);
}

static bool compile_pass(Splitter *splitter, const Buffer *pattern, PatternSyntax syntax, Error *err) {
    int status;
    PCRE2_SIZE offset;
    const uint32_t anchors = syntax == SYNTAX_ONIGURUMA ? PCRE2_MULTILINE : PCRE2_DOLLAR_ENDONLY;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)buffer_string(pattern), pattern->length,
                                     PCRE2_UTF | PCRE2_UCP | anchors | PCRE2_NEVER_BACKSLASH_C, &status, &offset, NULL);
    if (!code)
        return pattern_failed(ERROR_UNSUPPORTED, "does not compile", status, err);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); // where the system forbids it, pcre2_match interprets
    splitter->passes[splitter->pass_count++] = code;
    return true;
}

bool splitter_add_pass(Splitter *splitter, Slice pattern, PatternSyntax syntax, Error *err) {
    if (splitter->pass_count == MAX_SPLIT_PASSES)
        return FAIL(err, ERROR_LIMIT, "the pre-tokenizer has more than the limit of %d passes", MAX_SPLIT_PASSES);
    Buffer translated = {0};
    const bool ok = translate(pattern, &translated, err) && compile_pass(splitter, &translated, syntax, err);
    buffer_free(&translated);
    return ok;
}

void splitter_free(Splitter *splitter) {
    for (int i = 0; i < splitter->pass_count; i++)
        pcre2_code_free(splitter->passes[i]);
}

static bool split(const Run *run, int pass, Slice text, Error *err) {
    if (pass == run->splitter->pass_count)
        return !text.length || run->handler(run->user, text, err);
    for (size_t at = 0; at < text.length;) {
        // Checking the UTF-8 again at each match would be quadratic.
        const int status = pcre2_match(run->splitter->passes[pass], (PCRE2_SPTR)text.data, text.length, at,
                                       PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, run->match, run->limits);
        if (status == PCRE2_ERROR_NOMATCH)
            return split(run, pass + 1, (Slice){text.data + at, text.length - at}, err);
        if (status < 0)
            return pattern_failed(ERROR_LIMIT, "gave up on this text", status, err);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(run->match);
        const size_t start = bounds[0], end = bounds[1];
        if (!split(run, pass + 1, (Slice){text.data + at, start - at}, err) ||
            !split(run, pass + 1, (Slice){text.data + start, end - start}, err))
            return false;
        at = end;
    }
    return true;
}

bool splitter_run(const Splitter *splitter, Slice text, PieceHandler *handler, void *user, Error *err) {
    const Run run = {splitter, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL), handler, user};
    bool ok = (run.match && run.limits) || FAIL_MEMORY(err);
    if (ok) {
        const uint64_t steps = BASE_MATCH_STEPS + (uint64_t)MATCH_STEPS_PER_BYTE * text.length;
        pcre2_set_match_limit(run.limits, (uint32_t)MIN(steps, UINT32_MAX));
        ok = split(&run, 0, text, err);
    }
    pcre2_match_data_free(run.match);
    pcre2_match_context_free(run.limits);
    return ok;
}
