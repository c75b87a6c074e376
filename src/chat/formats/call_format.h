// The ways in which models spell a tool call.
#pragma once

#define CALL_OPEN "<tool_call>"
#define CALL_CLOSE "</tool_call>"

typedef enum {
    // Qwen2.5 and Qwen3. A newline parts one call from the next, here and below.
    //     <tool_call>\n{"name": "read", "arguments": {"path": "a.c"}}\n</tool_call>
    CALLS_JSON,
    // Qwen3.5 and Qwen3-Coder. A string is written bare, and any other value as JSON.
    //     <tool_call>\n<function=read>\n<parameter=path>\na.c\n</parameter>\n</function>\n</tool_call>
    CALLS_TAGGED,
    // Llama 3, whose whole answer is the one call.
    //     {"name": "read", "parameters": {"path": "a.c"}}
    CALLS_BARE,
} CallFormat;
