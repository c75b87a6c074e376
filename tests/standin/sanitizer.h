// AddressSanitizer's hooks, which are NULL in a process without it.
#pragma once

#include <stddef.h>

#define SANITIZER_HOOK(symbol) __asm__(symbol) __attribute__((weak, visibility("default")))

void asan_poison(const void *memory, size_t bytes) SANITIZER_HOOK("__asan_poison_memory_region");
void asan_unpoison(const void *memory, size_t bytes) SANITIZER_HOOK("__asan_unpoison_memory_region");
void asan_leave_stack(void **saved, const void *next_stack, size_t bytes)
    SANITIZER_HOOK("__sanitizer_start_switch_fiber");
void asan_enter_stack(void *saved, const void **last_stack, size_t *bytes)
    SANITIZER_HOOK("__sanitizer_finish_switch_fiber");
