// libheron runs language models in your process. Link with `pkg-config --cflags --libs heron`.
//
//     heron_load -> heron_generate -> heron_next, until it is not HERON_OK -> heron_stream_free -> heron_close
//
// Structs  Zero one, set `size` to its sizeof, and then set what you need: zero is always the default. Later versions
//          only add fields at the end, so a program keeps working with a newer library, and with an older one as long
//          as it sets no field which that lacks. In an array, all elements have the same `size`.
// Errors   A function that can fail returns a status, and writes the cause to `error` unless that is NULL. The library
//          never prints, exits, aborts on input or handles a signal.
// Memory   Arguments are copied, so they need last only for the call. Text is UTF-8.
// Threads  Any function may be called from any thread at any time, unless it says otherwise. A child of fork() must
//          not use its parent's models.
#ifndef HERON_H
#define HERON_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HERON_VERSION_MAJOR 0
#define HERON_VERSION_MINOR 1
#define HERON_VERSION_PATCH 0

// Of the library that is running, as "MAJOR.MINOR.PATCH". The string is static.
const char *heron_version(void);

// ---- Errors and logging

// Errors are negative. Later versions may add more of them.
typedef enum heron_status {
    HERON_OK = 0,
    HERON_END = 1,                // from heron_next: the reply is whole
    HERON_ERROR_CANCELLED = -1,   // by heron_cancel or heron_close
    HERON_ERROR_INVALID = -2,     // an argument is wrong
    HERON_ERROR_BAD_FILE = -3,    // a model is damaged
    HERON_ERROR_UNSUPPORTED = -4, // well formed, but this library cannot do it
    HERON_ERROR_UNAVAILABLE = -5, // the backend cannot run on this machine
    HERON_ERROR_LIMIT = -6,       // past a limit, which the message states
    HERON_ERROR_CONTEXT = -7,     // the prompt does not fit the context
    HERON_ERROR_IO = -8,
    HERON_ERROR_MEMORY = -9,
    HERON_ERROR_DEVICE = -10 // the device failed, or gave values that are not finite
} heron_status;

typedef struct heron_error {
    char message[1024]; // one line that names the cause; written only when a call fails
} heron_error;

typedef enum heron_log_level { HERON_LOG_INFO = 0, HERON_LOG_WARNING = 1, HERON_LOG_ERROR = 2 } heron_log_level;

typedef void (*heron_log_function)(heron_log_level level, const char *line, void *user);

// Sends the whole process's log to `function`, or for NULL nowhere, as at the start. It is called on any thread, for
// one line at a time, and must neither block nor call the library. Once this returns, the previous one is not in use.
void heron_set_log(heron_log_function function, void *user);

// ---- Backends

// "rocm", "cuda" and "cpu", from index 0, and then NULL. The strings are static.
const char *heron_backend_name(size_t index);

// HERON_OK if the backend can run here. Otherwise HERON_ERROR_UNAVAILABLE, with why not and what would mend it.
heron_status heron_backend_check(const char *backend, heron_error *error);

typedef struct heron_memory {
    size_t size;
    uint64_t total_bytes;
    uint64_t free_bytes; // at most the total; other programs' use counts too
} heron_memory;

// The memory, now, of the device that heron_load would take for this backend; for NULL, of the one it would choose.
heron_status heron_backend_memory(const char *backend, heron_memory *memory, heron_error *error);

// ---- Models. A path names a GGUF file, any part of a split one, a Hugging Face folder, or a folder of one model.

typedef struct heron_model_info {
    size_t size;
    char name[256];        // the GGUF's general.name, or else the file's or the folder's
    char architecture[32]; // as GGUF names it: "llama", "qwen35"
    char quantization[32]; // "Q4_K_M", "BF16"
    char size_label[32];   // "135M", "8B"
    uint64_t parameters;
    uint64_t file_bytes;    // of all the files that hold weights
    double bits_per_weight; // the true mean, with scales and with the tensors of other types
    int32_t quant_bits;     // nominal: 4 for every Q4, IQ4 and MXFP4 type, 16 for F16 and BF16
    int32_t quant_group;    // nominal: 16 for Q2, 64 for Q6, 0 for floats, and otherwise 32
    int32_t layers;
    int32_t hidden_size;
    int32_t vocab_size;
    int32_t trained_context;

    // How it was loaded. heron_inspect leaves these zero.
    char device[160]; // for people
    int32_t context_length;
    int32_t parallel_slots;
    int32_t gpu_layers;
    int32_t threads;
    uint64_t gpu_bytes;  // reserved at load; it never grows
    uint64_t host_bytes; // the most that it will use

    char pooling[16]; // "last", "mean" or "cls" if heron_embed works with it, and otherwise "none"
} heron_model_info;

// Reads a model's headers, and no weights. It fails for a model that heron cannot run.
heron_status heron_inspect(const char *path, heron_model_info *info, heron_error *error);

// Lists the *.gguf files and Hugging Face folders that heron_inspect accepts: `folder` itself, or directly in it.
// `*paths` becomes a sorted array that ends with NULL, or on failure NULL. One heron_free releases it and its strings.
heron_status heron_find_models(const char *folder, char ***paths, heron_error *error);

// Takes NULL too, as do heron_close, heron_cancel and heron_stream_free.
void heron_free(void *memory);

typedef struct heron_load_options {
    size_t size;
    const char *backend;      // default: the best GPU, or the CPU if the machine has none
    int32_t context_length;   // of each request, prompt and reply; default: the smaller of the model's and 4096
    int32_t gpu_layers;       // the last so many; default, or if negative: all. For none, use the backend "cpu".
    int32_t parallel_slots;   // requests that run at once, while the rest wait; default: 4. An encoder has 64.
    int32_t threads;          // default: one for each physical core, within the cgroup's CPU quota
    const char *cache_folder; // keeps up to 16 GiB of read prompts for later runs; default: none
    const char
        *pooling; // for heron_embed: "last", "mean", "cls" (the first token) or "none"; default: as the model says
    size_t cpu_expert_layers; // with a GPU, the first so many leave their routed experts to the CPU; default: none
} heron_load_options;

typedef struct heron_model heron_model;

// Returns when the model has been seen to run. `options` may be NULL. On failure `*model` becomes NULL. Any number of
// models may be loaded, but loads take turns, so that each plans for the memory that the last one left.
heron_status heron_load(const char *path, const heron_load_options *options, heron_model **model, heron_error *error);

heron_status heron_get_info(const heron_model *model, heron_model_info *info, heron_error *error);

// Cancels the model's unfinished streams, and releases it. No other call may be given this model at the same time or
// later. Its streams stay valid, even while other threads wait on them, and must still be freed.
void heron_close(heron_model *model);

// ---- Requests

// A function that the model may ask the program to run.
typedef struct heron_tool {
    size_t size;
    const char *name;
    const char *description; // default: none
    const char *parameters;  // the JSON schema of its arguments; default: none
    size_t is_strict;        // 1 holds its arguments to that schema, which otherwise the model is only shown
} heron_tool;

// The model's request to run one. To answer it, append an assistant's message with the call, and then a tool's message.
typedef struct heron_tool_call {
    size_t size;
    const char *id;
    const char *name;      // the model may make one up, unless a tool is strict or a call is required
    const char *arguments; // a JSON object
} heron_tool_call;

typedef struct heron_message {
    size_t size;
    const char *role;      // "system", "user", "assistant" or "tool"
    const char *content;   // plain text: a special token that is spelt out here stays text
    size_t content_length; // default: up to the first NUL

    const char *reasoning;             // of an assistant's message; the template decides whether it is shown
    const heron_tool_call *tool_calls; // of an assistant's message
    size_t tool_call_count;
    const char *tool_call_id; // of a tool's message: the call that it answers
} heron_message;

enum { HERON_THINKING_DEFAULT = 0, HERON_THINKING_OFF = 1, HERON_THINKING_ON = 2 };
enum { HERON_TOOLS_AUTO = 0, HERON_TOOLS_NONE = 1, HERON_TOOLS_REQUIRED = 2 };

typedef struct heron_request {
    size_t size;

    // Give either a chat, which goes through the model's template, or a raw prompt, where special tokens count.
    const heron_message *messages;
    size_t message_count;
    const char *prompt;
    size_t prompt_length; // default: up to the first NUL

    int32_t max_tokens; // reasoning included; default, or if negative: until the context is full
    int32_t thinking;   // for a chat; default: as the template has it
    float temperature;  // default: always the likeliest token
    int32_t top_k;      // top_k, top_p, min_p and the penalties change nothing by default
    float top_p;
    float min_p;
    float repeat_penalty; // on the tokens of prompt and reply
    int32_t wants_logits; // 1 to get them from heron_classify
    uint64_t seed;        // the same one gives the same tokens, whatever else is running; default: a random one

    // These end the reply, as the model's own stop tokens do. Their text is left out.
    const int32_t *stop_tokens;
    size_t stop_token_count;
    const char *const *stop_strings; // up to 64; they are not looked for in reasoning
    size_t stop_string_count;

    float presence_penalty;  // from -2 to 2; is subtracted from the logit of each token in the reply so far
    float frequency_penalty; // from -2 to 2; is subtracted for each time that a token is in the reply so far

    // A JSON object of the server's parameters, such as {"repeat_last_n": 64}. They override the fields above.
    const char *parameters;

    // The answer is JSON that follows this schema, unless it is cut short. One that cannot be enforced is refused.
    const char *json_schema;

    // For a chat. Each whole call comes as a HERON_PIECE_TOOL_CALL, after the reply's last token.
    const heron_tool *tools;
    size_t tool_count;
    int32_t tool_choice;      // default: the model decides whether to call any
    int32_t single_tool_call; // 1 ends the reply after its first call
} heron_request;

// A reply in the making. It runs ahead on the library's threads, whether or not it is read.
typedef struct heron_stream heron_stream;

// Starts a reply, without waiting. On failure `*stream` becomes NULL. What shows only once the prompt is rendered and
// tokenised, such as HERON_ERROR_CONTEXT, comes from heron_next.
heron_status heron_generate(heron_model *model, const heron_request *request, heron_stream **stream,
                            heron_error *error);

// Starts `count` replies, which share the model's steps and may be read in any order. Each gives the tokens that it
// would alone. If one request is refused, none starts, and all of `streams` become NULL.
heron_status heron_generate_batch(heron_model *model, const heron_request *requests, size_t count,
                                  heron_stream **streams, heron_error *error);

// As heron_generate_batch, but each stream has one piece: the token that follows its prompt, and any logits.
heron_status heron_classify(heron_model *model, const heron_request *requests, size_t count, heron_stream **streams,
                            heron_error *error);

// ---- Embeddings

// Give either text, which gets the tokens that the model's tokenizer puts around it, or token ids, which get none.
typedef struct heron_input {
    size_t size;
    const char *text;   // special tokens count, as in a raw prompt
    size_t text_length; // default: up to the first NUL
    const int32_t *tokens;
    size_t token_count;
} heron_input;

typedef struct heron_embed_request {
    size_t size;
    const heron_input *inputs; // each may fill the context
    size_t input_count;
    size_t dimensions; // keeps the first so many, before the vector is normalised; default: the hidden_size
} heron_embed_request;

// Starts a stream that has one piece for each input, in order, once all are done. The inputs share the model's steps,
// and each gets the vector that it would alone. If one is too long, heron_next fails and none is computed.
heron_status heron_embed(heron_model *model, const heron_embed_request *request, heron_stream **stream,
                         heron_error *error);

// ---- Streams

// Later versions may add kinds, but only for requests that ask for them.
enum { HERON_PIECE_ANSWER = 0, HERON_PIECE_REASONING = 1, HERON_PIECE_EMBEDDING = 2, HERON_PIECE_TOOL_CALL = 3 };

// A token of a reply, a tool call or an embedding. What it points to lasts until the next heron_next or
// heron_stream_free.
typedef struct heron_piece {
    size_t size;
    // Whole characters, and then a NUL. It is empty for a marker, and inside a tool call. Part of a character, or what
    // may be the start of a stop string, comes with a later token.
    const char *text;
    size_t text_length;
    int32_t token;
    int32_t kind;
    int32_t is_stop_token;  // 1 for the model's or the request's
    int32_t logit_count;    // the model's vocab_size, or 0
    const float *logits;    // before any sampling setting; -INFINITY for ids that only pad the vocabulary
    const float *embedding; // a unit vector, for HERON_PIECE_EMBEDDING, which has no token or text
    size_t dimensions;      // its entries

    const heron_tool_call *tool_call; // for HERON_PIECE_TOOL_CALL, which has no token or text
} heron_piece;

// Waits for the next token: HERON_OK with a piece, HERON_END, or an error. The last two repeat if it is called again.
// One thread at a time may read a stream.
heron_status heron_next(heron_stream *stream, heron_piece *piece, heron_error *error);

// Ends the reply without waiting, and drops its unread pieces. heron_next then fails with HERON_ERROR_CANCELLED, within
// one step of the model, unless it has already told the end. Safe in a signal handler.
void heron_cancel(heron_stream *stream);

enum {
    HERON_FINISH_STOP = 1,   // a stop token or a stop string
    HERON_FINISH_LENGTH = 2, // max_tokens, or the end of the context
    HERON_FINISH_CANCELLED = 3,
    HERON_FINISH_ERROR = 4
};

typedef struct heron_summary {
    size_t size;
    int32_t finish;
    int32_t prompt_tokens;
    int32_t cached_tokens; // of the prompt, not computed again
    int32_t reply_tokens;  // one for each piece that has a token, read or not
    double queue_seconds;  // waiting for a slot
    double prompt_seconds; // from then to the first token
    double reply_seconds;  // from the first token to the last
} heron_summary;

// Waits until the reply has ended, however it does, and gives its counts and timings.
heron_status heron_get_summary(heron_stream *stream, heron_summary *summary, heron_error *error);

// Cancels the reply if it is running, waits for it to stop, and releases the stream. No other call may be given this
// stream at the same time or later.
void heron_stream_free(heron_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
