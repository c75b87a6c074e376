// /tokenize, /detokenize, /apply-template and /embedding.
#include "chat/prompt/prompt.h"
#include "server/apis/llama/llama.h"
#include "server/apis/openai/openai.h"
#include "server/core/tokens.h"
#include "server/core/wire.h"

static bool read_text(const Field *body, Query *query, ApiError *error) {
    return query_add_prompt(query, field_member(body, "content"), error) &&
           field_read_negated(field_member(body, "add_special"), false, &query->prompts.omits_bos, error) &&
           field_read_negated(field_member(body, "parse_special"), true, &query->prompts.control_is_plain, error) &&
           field_read_bool(field_member(body, "with_pieces"), &query->lists_pieces, error);
}

static bool tokenize(const Answer *answer, Buffer *out, Error *err) {
    return tokens_write_list(answer, false, out, err);
}

static bool detokenize(const Answer *answer, Buffer *out, Error *err) {
    return tokens_write_text(answer, "content", true, out, err);
}

static bool apply_template(const Answer *answer, Buffer *out, Error *err) {
    Buffer text = {0};
    const bool ok =
        chat_template_write(instance_model(answer->instance)->template, &answer->query->conversation, &text, err);
    return wire_text_object("prompt", &text, out, err) && ok;
}

// Each input has a list of vectors, which pooling makes a list of one.
static bool write_embeddings(const Answer *answer, Buffer *out, Error *err) {
    const Embeddings *embeddings = answer->query->request.embeddings;
    for (size_t i = 0; i < embeddings_count(embeddings); i++) {
        buffer_printf(out, "%c{\"index\":%zu,\"embedding\":[", i ? ',' : '[', i);
        openai_write_vector(embeddings, i, out);
        buffer_append_string(out, "]}");
    }
    buffer_append_string(out, "]");
    return !out->failed || FAIL_MEMORY(err);
}

const Protocol LLAMA_TOKENIZE = {read_text, .run_task = tokenize};
const Protocol LLAMA_DETOKENIZE = {tokens_read, .run_task = detokenize};
const Protocol LLAMA_APPLY_TEMPLATE = {openai_read_conversation, .run_task = apply_template};
const Protocol LLAMA_EMBEDDINGS = {openai_read_embeddings, .run_task = write_embeddings};
