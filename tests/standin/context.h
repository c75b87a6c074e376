// Switching between stacks. swapcontext makes a system call each time, so x86-64 does it by hand.
#pragma once

#include <stddef.h>

#ifdef __x86_64__

typedef struct {
    void **stack_pointer;
} Context;

void context_switch(Context *from, const Context *to);

__asm__(".pushsection .text\n"
        ".globl context_switch\n"
        ".hidden context_switch\n"
        ".type context_switch, @function\n"
        "context_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".popsection");

static inline void context_start(Context *context, char *stack, size_t bytes, void (*entry)(void)) {
    enum { SAVED_REGISTERS = 6 };
    void **top = (void **)(stack + bytes);
    *--top = NULL; // where `entry` would return to
    *--top = (void *)entry;
    for (int i = 0; i < SAVED_REGISTERS; i++)
        *--top = NULL;
    context->stack_pointer = top;
}

#else

#include <ucontext.h>

typedef ucontext_t Context;

static inline void context_switch(Context *from, const Context *to) {
    swapcontext(from, to);
}

static inline void context_start(Context *context, char *stack, size_t bytes, void (*entry)(void)) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(context, entry, 0);
}

#endif
