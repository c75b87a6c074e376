#include "text/jinja/lexer.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "base/utf8.h"

typedef struct {
    Runtime *run;
    Text source; // followed by a terminator, so that looking one byte ahead is safe
    size_t at;
    const Lexeme **link; // where the next lexeme goes
} Lexer;

// Every line ending becomes "\n". One at the very end is dropped, and so is a byte order mark.
static Text normalize(Runtime *run, Text source) {
    source = text_cut(source, utf8_mark_length(source.bytes, source.length), source.length);
    char *bytes = runtime_allocate(run, source.length + 1, 1);
    size_t length = 0;
    for (size_t at = 0; at < source.length; at++) {
        at += text_has(source, at, text_of("\r\n"));
        bytes[length++] = (char)(source.bytes[at] == '\r' ? '\n' : source.bytes[at]);
    }
    length -= length && bytes[length - 1] == '\n';
    bytes[length] = '\0';
    return (Text){.bytes = bytes, .length = length};
}

static char peek(const Lexer *lexer, size_t ahead) {
    return lexer->source.bytes[MIN(lexer->at + ahead, lexer->source.length)];
}

static void move_to(Lexer *lexer, size_t position) {
    for (; lexer->at < position; lexer->at++)
        lexer->run->line += lexer->source.bytes[lexer->at] == '\n';
}

static bool skip(Lexer *lexer, const char *spelling) {
    const bool found = text_has(lexer->source, lexer->at, text_of(spelling));
    if (found)
        move_to(lexer, lexer->at + strlen(spelling));
    return found;
}

static size_t after_spaces(Text source, size_t at) {
    while (at < source.length && point_is_space(text_point(source, at)))
        at = text_next(source, at);
    return at;
}

static Lexeme *emit(Lexer *lexer, LexemeKind kind, Text spelling) {
    Lexeme *lexeme = RUNTIME_NEW(lexer->run, Lexeme);
    *lexeme = (Lexeme){.kind = kind, .line = lexer->run->line, .spelling = spelling, .next = lexeme};
    *lexer->link = lexeme;
    lexer->link = &lexeme->next;
    return lexeme;
}

static Lexeme *emit_up_to(Lexer *lexer, LexemeKind kind, size_t end) {
    Lexeme *lexeme = emit(lexer, kind, text_cut(lexer->source, lexer->at, end));
    move_to(lexer, end);
    return lexeme;
}

// The value of a digit in any base up to 16, or 16.
static int digit_value(char byte) {
    const int letter = (byte | 0x20) - 'a';
    return byte >= '0' && byte <= '9' ? byte - '0' : letter >= 0 && letter < 6 ? 10 + letter : 16;
}

static int32_t read_code_point(Lexer *lexer, size_t *at, int base, int least_digits, int most_digits) {
    int64_t point = 0;
    int digits = 0;
    for (; digits < most_digits && digit_value(lexer->source.bytes[*at]) < base; digits++)
        point = point * base + digit_value(lexer->source.bytes[(*at)++]);
    if (digits < least_digits || point > 0x10ffff || !utf8proc_codepoint_valid((int32_t)point))
        runtime_fail(lexer->run, "invalid escape in a string");
    return (int32_t)point;
}

// `at` is just past a backslash. Returns where the escape ends.
static size_t write_escaped(Lexer *lexer, size_t at) {
    static const char LETTERS[] = "\\'\"abfnrtv", MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    const char byte = lexer->source.bytes[at];
    const char *letter = byte ? strchr(LETTERS, byte) : NULL;
    int32_t point = '\\'; // an unknown escape keeps its backslash
    if (byte == '\n')
        return at + 1;
    if (letter) {
        point = (uint8_t)MEANINGS[letter - LETTERS];
        at++;
    } else if (byte == 'x' || byte == 'u' || byte == 'U') {
        const int digits = byte == 'x' ? 2 : byte == 'u' ? 4 : 8;
        at++;
        point = read_code_point(lexer, &at, 16, digits, digits);
    } else if (digit_value(byte) < 8) {
        point = read_code_point(lexer, &at, 8, 1, 3);
    }
    output_point(lexer->run, point, ORIGIN_TEMPLATE);
    return at;
}

static void scan_string(Lexer *lexer) {
    const Text source = lexer->source;
    const size_t start = output_position(lexer->run);
    size_t at = lexer->at + 1;
    while (source.bytes[at] != peek(lexer, 0)) {
        if (at == source.length)
            runtime_fail(lexer->run, "a string is never closed");
        if (source.bytes[at] == '\\') {
            at = write_escaped(lexer, at + 1);
        } else {
            output_text(lexer->run, text_cut(source, at, at + 1));
            at++;
        }
    }
    emit_up_to(lexer, LEXEME_CONSTANT, at + 1)->value = value_string(output_take(lexer->run, start));
}

// Writes out a run of digits without the underscores between them, and returns where it ends.
static size_t copy_digits(Lexer *lexer, size_t at, int base) {
    const char *bytes = lexer->source.bytes;
    for (;; at++) {
        at += bytes[at] == '_' && digit_value(bytes[at + 1]) < base;
        if (digit_value(bytes[at]) >= base)
            return at;
        output_text(lexer->run, text_cut(lexer->source, at, at + 1));
    }
}

// Copies a fraction or an exponent, if digits follow the `marks` bytes at `at`.
static size_t copy_float_part(Lexer *lexer, size_t at, size_t marks) {
    if (digit_value(lexer->source.bytes[at + marks]) >= 10)
        return at;
    output_text(lexer->run, text_cut(lexer->source, at, at + marks));
    return copy_digits(lexer, at + marks, 10);
}

static int number_base(const Lexer *lexer) {
    const int mark = peek(lexer, 0) == '0' ? peek(lexer, 1) | 0x20 : 0;
    const int base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    return digit_value(peek(lexer, 2)) < base ? base : 10;
}

static void scan_number(Lexer *lexer) {
    Runtime *run = lexer->run;
    const char *bytes = lexer->source.bytes;
    const size_t start = output_position(run);
    const int base = number_base(lexer);
    const size_t integer_end = copy_digits(lexer, lexer->at + (base == 10 ? 0 : 2), base);
    size_t end = integer_end;
    if (base == 10 && bytes[lexer->at - 1] != '.') { // rows.0.1 holds two indexes
        if (bytes[end] == '.')
            end = copy_float_part(lexer, end, 1);
        if (bytes[end] == 'e' || bytes[end] == 'E')
            end = copy_float_part(lexer, end, bytes[end + 1] == '+' || bytes[end + 1] == '-' ? 2 : 1);
    }
    const char *digits = text_terminate(run, output_take(run, start));
    Value number = end == integer_end ? value_integer(0) : value_float(strtod(digits, NULL));
    for (; *digits && number.kind == VALUE_INTEGER; digits++)
        number = value_checked_integer(run, number.integer * base + digit_value(*digits));
    emit_up_to(lexer, LEXEME_CONSTANT, end)->value = number;
}

static size_t after_name(Text source, size_t at) {
    for (; at < source.length; at = text_next(source, at)) {
        const utf8proc_category_t category = utf8proc_category(text_point(source, at));
        const bool is_letter_or_digit = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ND;
        if (!is_letter_or_digit && source.bytes[at] != '_')
            break;
    }
    return at;
}

static void scan_symbol(Lexer *lexer) {
    static const char *const SYMBOLS[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<",
                                          ">",  "=",  ".",  ",",  ":",  "|",  "(", ")", "[", "]", "{", "}"};
    for (size_t i = 0; i < COUNT_OF(SYMBOLS); i++) {
        if (skip(lexer, SYMBOLS[i])) {
            emit(lexer, LEXEME_SYMBOL, text_of(SYMBOLS[i]));
            return;
        }
    }
    const Text character = text_cut(lexer->source, lexer->at, text_next(lexer->source, lexer->at));
    runtime_fail(lexer->run, "unexpected character '%.*s'", TEXT_QUOTE(character));
}

// Skips `closer` with its sign, if it is next, and the white space that it swallows.
static bool skip_closer(Lexer *lexer, const char *closer, bool trims_newline) {
    const char sign = peek(lexer, 0);
    const size_t signs = sign == '-' || (sign == '+' && trims_newline);
    if (!text_has(lexer->source, lexer->at + signs, text_of(closer)))
        return false;
    move_to(lexer, lexer->at + signs + 2);
    if (sign == '-')
        move_to(lexer, after_spaces(lexer->source, lexer->at));
    else if (!signs && trims_newline)
        skip(lexer, "\n");
    return true;
}

static void scan_tag(Lexer *lexer, bool is_block) {
    const char *opener = is_block ? "{%" : "{{", *closer = is_block ? "%}" : "}}";
    const Lexeme *opening = emit(lexer, LEXEME_SYMBOL, text_of(opener));
    for (int braces = 0;;) { // inside a dict, }} closes two of them and not the tag
        move_to(lexer, after_spaces(lexer->source, lexer->at));
        const int line = lexer->run->line;
        if (braces <= 0 && skip_closer(lexer, closer, is_block)) {
            emit(lexer, LEXEME_SYMBOL, text_of(closer))->line = line;
            return;
        }
        if (lexer->at == lexer->source.length) {
            lexer->run->line = opening->line;
            runtime_fail(lexer->run, "%s is never closed", opener);
        }
        const char byte = peek(lexer, 0);
        const size_t name_end = digit_value(byte) < 10 ? lexer->at : after_name(lexer->source, lexer->at);
        braces += (byte == '{') - (byte == '}');
        if (byte == '\'' || byte == '"')
            scan_string(lexer);
        else if (digit_value(byte) < 10)
            scan_number(lexer);
        else if (name_end > lexer->at)
            emit_up_to(lexer, LEXEME_NAME, name_end);
        else
            scan_symbol(lexer);
    }
}

static size_t after_opener(Text source, size_t tag) {
    const char sign = source.bytes[tag + 2];
    return tag + 2 + (sign == '-' || sign == '+');
}

// Emits the text before the tag that opens at `tag`, less what the tag strips, and moves into the tag.
static void open_tag(Lexer *lexer, size_t tag) {
    const char *bytes = lexer->source.bytes;
    const Text text = text_cut(lexer->source, lexer->at, tag);
    size_t end = tag;
    if (bytes[tag + 2] == '-') {
        end = lexer->at + text_strip(lexer->run, text, NULL, SIDE_RIGHT).length;
    } else if (bytes[tag + 2] != '+' && bytes[tag + 1] != '{') {
        const char *newline = memrchr(text.bytes, '\n', text.length);
        const size_t line = newline ? (size_t)(newline + 1 - bytes) : lexer->at;
        if ((line == 0 || bytes[line - 1] == '\n') && after_spaces(lexer->source, line) == tag)
            end = line;
    }
    if (end > lexer->at)
        emit_up_to(lexer, LEXEME_TEXT, end);
    move_to(lexer, after_opener(lexer->source, tag));
}

// Where the closer is, if the block tag at `tag` holds `word` alone; else 0.
static size_t lone_word_closer(Text source, size_t tag, const char *word) {
    const size_t start = after_spaces(source, after_opener(source, tag));
    if (!text_has(source, start, text_of(word)))
        return 0;
    const size_t closer = after_spaces(source, start + strlen(word));
    const size_t signs = source.bytes[closer] == '-' || source.bytes[closer] == '+';
    return text_has(source, closer + signs, text_of("%}")) ? closer : 0;
}

static void scan_raw(Lexer *lexer, size_t closer) {
    move_to(lexer, closer);
    if (!skip_closer(lexer, "%}", false))
        runtime_fail(lexer->run, "unexpected '+' after raw");
    for (size_t tag = lexer->at;; tag += 2) {
        tag = text_find(lexer->run, lexer->source, tag, text_of("{%"));
        if (tag == TEXT_NOT_FOUND)
            runtime_fail(lexer->run, "raw is never closed");
        closer = lone_word_closer(lexer->source, tag, "endraw");
        if (closer) {
            open_tag(lexer, tag);
            move_to(lexer, closer);
            skip_closer(lexer, "%}", true);
            return;
        }
    }
}

static void skip_comment(Lexer *lexer) {
    if (text_find(lexer->run, lexer->source, lexer->at, text_of("#}")) == TEXT_NOT_FOUND)
        runtime_fail(lexer->run, "a comment is never closed");
    while (!skip_closer(lexer, "#}", true))
        move_to(lexer, lexer->at + 1);
}

static size_t find_tag(const Lexer *lexer) {
    const char *bytes = lexer->source.bytes;
    for (size_t at = lexer->at; at < lexer->source.length; at++)
        if (bytes[at] == '{' && (bytes[at + 1] == '{' || bytes[at + 1] == '%' || bytes[at + 1] == '#'))
            return at;
    return TEXT_NOT_FOUND;
}

const Lexeme *lexer_scan(Runtime *run, Text source) {
    const Lexeme *first = NULL;
    Lexer lexer = {.run = run, .source = normalize(run, source), .link = &first};
    run->line = 1;
    for (size_t tag = find_tag(&lexer); tag != TEXT_NOT_FOUND; tag = find_tag(&lexer)) {
        const char kind = lexer.source.bytes[tag + 1];
        const size_t raw_closer = kind == '%' ? lone_word_closer(lexer.source, tag, "raw") : 0;
        open_tag(&lexer, tag);
        if (kind == '#')
            skip_comment(&lexer);
        else if (raw_closer)
            scan_raw(&lexer, raw_closer);
        else
            scan_tag(&lexer, kind == '%');
    }
    if (lexer.at < lexer.source.length)
        emit_up_to(&lexer, LEXEME_TEXT, lexer.source.length);
    emit(&lexer, LEXEME_END, text_of(""));
    return first;
}
