#include "engine/cache/trail.h"

#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

PrefixKey key_extend(const PrefixKey *before, const void *data, size_t size) {
    struct sha256_ctx hash;
    PrefixKey key;
    sha256_init(&hash);
    sha256_update(&hash, sizeof *before, before->bytes);
    sha256_update(&hash, size, data);
    sha256_digest(&hash, sizeof key, key.bytes);
    return key;
}

OwnerTag owner_tag(const PrefixKey *root, const Owner *owner) {
    const PrefixKey key = key_extend(root, owner, sizeof *owner);
    OwnerTag tag;
    memcpy(&tag, key.bytes, sizeof tag);
    return owner_equals(owner, &(Owner){0}) ? EVERY_OWNER : tag;
}

int tokens_shared(const int32_t *a, const int32_t *b, int limit) {
    int count = 0;
    while (count + PAGE_TOKENS <= limit && memcmp(a + count, b + count, PAGE_TOKENS * sizeof *a) == 0)
        count += PAGE_TOKENS;
    while (count < limit && a[count] == b[count])
        count++;
    return count;
}

int label_shared(const Label *a, const Label *b) {
    ASSUME(a->count <= PAGE_TOKENS && b->count <= PAGE_TOKENS);
    if (!key_equals(&a->before, &b->before))
        return 0;
    return tokens_shared(a->tokens, b->tokens, MIN(a->count, b->count));
}

bool trail_init(Trail *trail, int capacity, const PrefixKey *root, const CacheScope *scope) {
    const size_t pages = (size_t)capacity / PAGE_TOKENS + 1;
    *trail = (Trail){.tokens = malloc(sizeof *trail->tokens * pages * PAGE_TOKENS),
                     .keys = malloc(sizeof *trail->keys * pages),
                     .pages = malloc(sizeof *trail->pages * pages)};
    if (!trail->tokens || !trail->keys || !trail->pages)
        return false;
    const PrefixKey owned = key_extend(root, &scope->owner, sizeof scope->owner);
    trail->keys[trail->key_count++] = key_extend(&owned, scope->salt.data ?: "", scope->salt.length);
    trail->owner = owner_tag(root, &scope->owner);
    return true;
}

void trail_free(Trail *trail) {
    free(trail->tokens);
    free(trail->keys);
    free(trail->pages);
}

Label trail_label(Trail *trail, int length) {
    const int page = (length - 1) / PAGE_TOKENS, start = page * PAGE_TOKENS;
    for (int done = trail->key_count - 1; done < page; done = trail->key_count++)
        trail->keys[done + 1] =
            key_extend(&trail->keys[done], trail->tokens + done * PAGE_TOKENS, PAGE_TOKENS * sizeof *trail->tokens);
    Label label = {.before = trail->keys[page], .owner = trail->owner, .start = start, .count = length - start};
    memcpy(label.tokens, trail->tokens + start, sizeof *label.tokens * label.count);
    return label;
}

bool trail_starts_with(Trail *trail, const Label *label) {
    if (label_length(label) > trail->length)
        return false;
    const Label own = trail_label(trail, label_length(label));
    return label_shared(&own, label) == label->count;
}
