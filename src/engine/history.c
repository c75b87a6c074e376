#include "engine/history.h"

#include "base/sizes.h"

void history_rewind(History *history, const int32_t *prompt, int prompt_length) {
    const int limit = MIN(history->length, prompt_length - 1);
    int shared = 0;
    while (shared < limit && history->tokens[shared] == prompt[shared])
        shared++;
    if (history->snapshot_length > shared)
        history->snapshot_length = 0;
    if (history->recurrent && shared < history->length) {
        shared = history->snapshot_length;
        history->slot = SNAPSHOT_SLOT;
    }
    history->length = shared;
    if (shared == 0)
        history->slot = NO_SLOT;
}

void history_clear(History *history) {
    history->length = history->snapshot_length = 0;
    history->slot = NO_SLOT;
}
