#include "runtime/draft_vocabulary.h"

#include <string.h>

static bool same_text(const Tokenizer *own, const Tokenizer *targets, Error *err) {
    for (int32_t token = 0; token < tokenizer_size(targets); token++) {
        const Slice want = tokenizer_bytes(targets, token),
                    got = token < tokenizer_size(own) ? tokenizer_bytes(own, token) : slice_of("");
        if (tokenizer_kind(targets, token) == TOKEN_TEXT &&
            (got.length != want.length || memcmp(got.data, want.data, want.length) != 0))
            return FAIL(err, ERROR_INVALID, "its vocabulary is another: token %d is '%.*s', but the model's is '%.*s'",
                        token, (int)got.length, got.data, (int)want.length, want.data);
    }
    return true;
}

bool draft_vocabulary_check(const Checkpoint *model, const Tokenizer *tokenizer, Error *err) {
    const Checkpoint *drafter = model->drafter;
    if (!drafter || drafter->kind != CHECKPOINT_MODEL)
        return true;
    const bool reads_all = drafter->config.vocabulary >= tokenizer_size(tokenizer) ||
                           FAIL(err, ERROR_INVALID, "its vocabulary has %d tokens, but the model's has %d",
                                drafter->config.vocabulary, tokenizer_size(tokenizer));
    Tokenizer *own = reads_all ? checkpoint_tokenizer(drafter, err) : NULL;
    const bool same = own && same_text(own, tokenizer, err);
    tokenizer_free(own);
    return same || FAIL_IN(err, "the drafter %s does not fit %s", drafter->name, model->name);
}
