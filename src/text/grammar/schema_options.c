// Collects what the branches of a goal allow, and spells fixed values.
#include <string.h>
#include <utf8proc.h>

#include "text/grammar/schema_compiler.h"

void options_add_node(SchemaCompiler *compiler, Options *options, NodeId node) {
    if (ARRAY_RESERVE(options->nodes, options->node_capacity, options->node_count + 1))
        options->nodes[options->node_count++] = node;
    else
        compiler->grammar->failed = true;
}

void options_add_bare(SchemaCompiler *compiler, Options *options, BareString string) {
    if (ARRAY_RESERVE(options->bare, options->bare_capacity, options->bare_count + 1))
        options->bare[options->bare_count++] = string;
    else
        compiler->grammar->failed = true;
}

void options_add_word(SchemaCompiler *compiler, Options *options, Buffer *text, Word word) {
    word.text = grammar_keep(compiler->grammar, text);
    spend(compiler, text->length / 64);
    buffer_free(text);
    if (ARRAY_RESERVE(options->words, options->word_capacity, options->word_count + 1))
        options->words[options->word_count++] = word;
    else
        compiler->grammar->failed = true;
}

void options_add_text(SchemaCompiler *compiler, Options *options, Slice text) {
    Buffer copy = {0};
    buffer_append(&copy, text.data, text.length);
    options_add_word(compiler, options, &copy, (Word){.next = NODE_EMPTY});
}

bool schema_append_quoted(Buffer *out, Slice text, bool only_ascii) {
    static const char MEANINGS[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    bool differs = false;
    buffer_append_string(out, "\"");
    for (size_t at = 0, width; at < text.length; at += width) {
        int32_t character;
        const utf8proc_ssize_t read = utf8proc_iterate((const uint8_t *)text.data + at, text.length - at, &character);
        width = read > 0 ? read : 1;
        const char *meaning = memchr(MEANINGS, text.data[at], sizeof MEANINGS - 1);
        differs |= character > '~';
        if (meaning)
            buffer_printf(out, "\\%c", LETTERS[meaning - MEANINGS]);
        else if (character >= ' ' && (character <= '~' || !only_ascii))
            buffer_append(out, text.data + at, width);
        else if (character > 0xFFFF)
            buffer_printf(out, "\\u%04x\\u%04x", 0xD7C0 + (character >> 10), 0xDC00 + (character & 0x3FF));
        else
            buffer_printf(out, "\\u%04x", read > 0 ? character : 0xFFFD);
    }
    buffer_append_string(out, "\"");
    return differs;
}

void options_add_quoted(SchemaCompiler *compiler, Options *options, Slice text, const char *suffix, Word word) {
    for (bool more = true; more; word.is_respelling = true) {
        Buffer spelled = {0};
        more = schema_append_quoted(&spelled, text, word.is_respelling) && !word.is_respelling;
        buffer_append_string(&spelled, suffix);
        options_add_word(compiler, options, &spelled, word);
    }
}
