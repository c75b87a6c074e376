#include "server/scores.h"

#include <stdlib.h>
#include <string.h>

bool scores_add(Scores *scores, const Event *event) {
    scores->width = event->token_count;
    if (!ARRAY_RESERVE(scores->tokens, scores->capacity, (scores->count + 1) * scores->width))
        return false;
    memcpy(scores->tokens + scores->count++ * scores->width, event->tokens, scores->width * sizeof *event->tokens);
    return true;
}

void scores_drop_all(Scores *scores) {
    for (size_t i = 0; i < scores->count; i++)
        scores->characters_before += count_characters(scores_row(scores, i)->bytes);
    scores->count = 0;
}

void scores_free(Scores *scores) {
    free(scores->tokens);
}

size_t count_characters(Slice bytes) {
    size_t count = 0;
    for (size_t i = 0; i < bytes.length; i++)
        count += (bytes.data[i] & 0xc0) != 0x80;
    return count;
}
