#include "engine/cache/block_table.h"

#include <nettle/sha2.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

PrefixHash hash_extend(const PrefixHash *before, const void *data, size_t size) {
    struct sha256_ctx context;
    PrefixHash hash;
    sha256_init(&context);
    sha256_update(&context, sizeof *before, before->bytes);
    sha256_update(&context, size, data);
    sha256_digest(&context, sizeof hash, hash.bytes);
    return hash;
}

OwnerTag owner_tag(const PrefixHash *root, const Owner *owner) {
    const PrefixHash hash = hash_extend(root, owner, sizeof *owner);
    OwnerTag tag;
    memcpy(&tag, hash.bytes, sizeof tag);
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

int block_key_shared(const BlockKey *a, const BlockKey *b) {
    ASSUME(a->count <= PAGE_TOKENS && b->count <= PAGE_TOKENS);
    if (!hash_equals(&a->before, &b->before))
        return 0;
    return tokens_shared(a->tokens, b->tokens, MIN(a->count, b->count));
}

bool block_table_init(BlockTable *table, int capacity, const PrefixHash *root, const CacheScope *scope) {
    const size_t pages = (size_t)capacity / PAGE_TOKENS + 1;
    *table = (BlockTable){.tokens = malloc(sizeof *table->tokens * pages * PAGE_TOKENS),
                          .hashes = malloc(sizeof *table->hashes * pages),
                          .pages = malloc(sizeof *table->pages * pages),
                          .window_pages = calloc(pages, sizeof *table->window_pages)};
    if (!table->tokens || !table->hashes || !table->pages || !table->window_pages)
        return false;
    const PrefixHash owned = hash_extend(root, &scope->owner, sizeof scope->owner);
    table->hashes[table->hash_count++] = hash_extend(&owned, scope->salt.data ?: "", scope->salt.length);
    table->owner = owner_tag(root, &scope->owner);
    return true;
}

void block_table_free(BlockTable *table) {
    free(table->tokens);
    free(table->hashes);
    free(table->pages);
    free(table->window_pages);
}

BlockKey block_table_key(BlockTable *table, int length) {
    const int page = (length - 1) / PAGE_TOKENS, start = page * PAGE_TOKENS;
    for (int done = table->hash_count - 1; done < page; done = table->hash_count++)
        table->hashes[done + 1] =
            hash_extend(&table->hashes[done], table->tokens + done * PAGE_TOKENS, PAGE_TOKENS * sizeof *table->tokens);
    BlockKey key = {.before = table->hashes[page], .owner = table->owner, .start = start, .count = length - start};
    memcpy(key.tokens, table->tokens + start, sizeof *key.tokens * key.count);
    return key;
}

bool block_table_starts_with(BlockTable *table, const BlockKey *key) {
    if (block_key_length(key) > table->length)
        return false;
    const BlockKey own = block_table_key(table, block_key_length(key));
    return block_key_shared(&own, key) == key->count;
}

const TokenRange *block_table_part_at(const BlockTable *table, int length) {
    for (int i = 0; i < table->indivisible_count; i++)
        if (table->indivisible[i].start < length && length < table->indivisible[i].end)
            return &table->indivisible[i];
    return NULL;
}

int block_table_boundary(const BlockTable *table, int length) {
    const TokenRange *part = block_table_part_at(table, length);
    return part ? part->start : length;
}
