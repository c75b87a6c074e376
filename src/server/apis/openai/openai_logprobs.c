// Writes the two shapes of OpenAI's `logprobs`.
#include "base/utf8.h"
#include "server/apis/openai/openai.h"
#include "server/core/wire.h"

// A token that is not whole characters is spelled in \x escapes after `mark`, as OpenAI does.
static void write_token(Slice bytes, const char *mark, Buffer *out) {
    if (utf8_valid_length(bytes.data, bytes.length) == bytes.length) {
        wire_string(bytes, out);
        return;
    }
    buffer_printf(out, "\"%s", mark);
    for (size_t i = 0; i < bytes.length; i++)
        buffer_printf(out, "\\\\x%02x", (unsigned char)bytes.data[i]);
    buffer_append_string(out, "\"");
}

static void open_entry(const ScoredToken *token, bool first, bool with_id, Buffer *out) {
    buffer_append_string(out, first ? "{\"token\":" : ",{\"token\":");
    write_token(token->bytes, "", out);
    if (with_id)
        buffer_printf(out, ",\"id\":%d", token->id);
    buffer_printf(out, ",\"logprob\":%.9g,\"bytes\":", token->logprob);
    wire_bytes(token->bytes, out);
}

void openai_write_token_list(const Logprobs *logprobs, bool with_ids, Buffer *out) {
    buffer_append_string(out, "[");
    for (size_t i = 0; i < logprobs->count; i++) {
        const ScoredToken *row = logprobs_row(logprobs, i);
        open_entry(row, i == 0, with_ids, out);
        buffer_append_string(out, ",\"top_logprobs\":[");
        for (int rank = 1; rank < logprobs->width; rank++) {
            open_entry(&row[rank], rank == 1, with_ids, out);
            buffer_append_string(out, "}");
        }
        buffer_append_string(out, "]}");
    }
    buffer_append_string(out, "]");
}

static void write_pair(const char *before, const ScoredToken *token, Buffer *out) {
    buffer_append_string(out, before);
    write_token(token->bytes, "bytes:", out);
    buffer_printf(out, ":%.9g", token->logprob);
}

// The likeliest tokens, and the chosen one if it is not among them.
static void write_alternatives(const ScoredToken *row, int width, Buffer *out) {
    bool has_chosen = false;
    for (int rank = 1; rank < width; rank++) {
        write_pair(rank == 1 ? "{" : ",", &row[rank], out);
        has_chosen |= row[rank].id == row->id;
    }
    if (!has_chosen)
        write_pair(width == 1 ? "{" : ",", row, out);
    buffer_append_string(out, "}");
}

void openai_write_completion_logprobs(const Logprobs *logprobs, Buffer *out) {
    buffer_append_string(out, "{\"tokens\":[");
    for (size_t i = 0; i < logprobs->count; i++) {
        buffer_append_string(out, i ? "," : "");
        write_token(logprobs_row(logprobs, i)->bytes, "bytes:", out);
    }
    buffer_append_string(out, "],\"token_logprobs\":[");
    for (size_t i = 0; i < logprobs->count; i++)
        buffer_printf(out, "%s%.9g", i ? "," : "", logprobs_row(logprobs, i)->logprob);
    buffer_append_string(out, "],\"top_logprobs\":[");
    for (size_t i = 0; i < logprobs->count; i++) {
        buffer_append_string(out, i ? "," : "");
        write_alternatives(logprobs_row(logprobs, i), logprobs->width, out);
    }
    buffer_append_string(out, "],\"text_offset\":[");
    size_t begun = logprobs->characters_before;
    for (size_t i = 0; i < logprobs->count; i++) {
        const Slice bytes = logprobs_row(logprobs, i)->bytes;
        const bool inside_character = begun && bytes.length && !count_characters((Slice){bytes.data, 1});
        buffer_printf(out, "%s%zu", i ? "," : "", begun - inside_character);
        begun += count_characters(bytes);
    }
    buffer_append_string(out, "]}");
}
