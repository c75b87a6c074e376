// heron as crane-serve.
#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cli/commands/serve.h"
#include "cli/compat/programs.h"
#include "device/gpu/choose.h"
#include "server/apis/crane/crane.h"

static const char DESCRIPTION[] =
    "This is 'heron serve' with crane-serve's flags, variables, defaults and replies. MODEL is a .gguf\n"
    "file, a Hugging Face folder or a Hugging Face name. Unless a flag or a request says otherwise, a\n"
    "reply has at most 512 tokens, drawn with temperature 0.8, top-k 40, top-p 0.95 and a repetition\n"
    "penalty of 1.05, whatever the model recommends.";

static const char EXAMPLES[] = "  crane-serve --model-path /models/Qwen3-4B --host [::] --port 8080";

static const Flag FOREIGN_FLAGS[] = {
    IGNORED("--model-type, --format, --dtype, --decode-tokens-per-seq", "VALUE"),
    IGNORED("--text-only", NULL),
    NOTED("--log-level", "LEVEL", "heron's log has one level"),
    NOTED("--voice-dir", "FOLDER", "heron runs no speech models"),
    REFUSED("--llm-gguf", "FILE", NULL, "give the GGUF itself as --model-path"),
    REFUSED("--unix-socket", "PATH", NULL, "heron listens on TCP"),
    {0},
};

static const Variable VARIABLES[] = {
    {"CRANE_ISQ", .flag = "--quant"},
    {"CRANE_KV_QUANT", .flag = "--cache-type-k"},
    {"CRANE_KV_QUANT", .flag = "--cache-type-v"},
    {"CRANE_API_KEY", "--api-key", .is_secret = true},
    {"CRANE_API_KEY_FILE", "--api-key-file", .is_secret = true},
    {0},
};

static void print_crane_version(void) {
    printf("crane-serve %s\n", HERON_VERSION);
}

// A number, and perhaps K, M or G, as powers of 1024, with or without B or iB.
static bool read_size(const char *text, double *size, bool *has_unit) {
    static const char UNITS[] = "KMG";
    char *end;
    *size = strtod(text, &end);
    if (end == text || !isfinite(*size) || *size < 0)
        return false;
    end += strspn(end, " ");
    const char *unit = *end ? strchr(UNITS, toupper((unsigned char)*end)) : NULL;
    *has_unit = unit != NULL;
    if (unit)
        *size = ldexp(*size, 10 * (int)(unit - UNITS + 1));
    return !*end || (unit && (!end[1] || strcasecmp(end + 1, "B") == 0 || strcasecmp(end + 1, "iB") == 0));
}

static bool parse_context(const char *text, void *value, Error *err) {
    double tokens;
    bool has_unit;
    if (!read_size(text, &tokens, &has_unit) || tokens > MAX_CONTEXT || tokens != floor(tokens))
        return FAIL(err, ERROR_INVALID, "expected up to %d tokens, such as 8192 or 128K, not '%s'", MAX_CONTEXT, text);
    *(int *)value = (int)tokens;
    return true;
}

// Crane writes Q4_K as q4k.
static bool parse_quant(const char *text, void *value, Error *err) {
    const bool short_k = fnmatch("q[0-9]k", text, FNM_CASEFOLD) == 0;
    return override_flags_parse_mix(short_k ? (char[]){'Q', text[1], '_', 'K', 0} : text, value, err);
}

static bool parse_key(const char *text, void *keys, Error *err) {
    if (text)
        return keys_add_list(keys, text, err);
    unsigned long long bits[2];
    if (getentropy(bits, sizeof bits) != 0)
        return FAIL(err, ERROR_IO, "cannot make a key: %s", strerror(errno));
    char key[2 * sizeof bits + 1];
    snprintf(key, sizeof key, "%016llx%016llx", bits[0], bits[1]);
    fprintf(stderr, "API key: %s\n", key); // not through the log, which may go to a file
    return keys_add_list(keys, key, err);
}

// Without a GPU there is nothing to limit.
static bool limit_gpu_memory(const char *limit, EngineOptions *engine, Error *err) {
    double bytes;
    bool has_unit;
    if (!read_size(limit, &bytes, &has_unit))
        return FAIL(err, ERROR_INVALID,
                    "--gpu-memory-limit: expected a fraction or a size, such as 0.7 or 8G, not '%s'", limit);
    char gpu[GPU_LABEL_SIZE] = "";
    uint64_t total, available;
    if (!engine->cpu_only && !gpu_find(NULL, gpu, err))
        return false;
    if (!*gpu || bytes == 0)
        return true;
    if (!gpu_memory(gpu, &total, &available, err))
        return false;
    engine->memory_mib = (int)fmin(ceil((bytes <= 1 && !has_unit ? bytes * (double)total : bytes) / 0x1p20), INT_MAX);
    return true;
}

// The path's last element, whatever slashes follow it.
static void append_last_name(Buffer *out, const char *path) {
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end), *start = slash ? slash + 1 : path;
    buffer_append(out, start, (size_t)(path + end - start));
}

bool crane_serve(int argc, char **argv, Error *err) {
    ServeOptions options = SERVE_DEFAULTS;
    ServerOptions *server = &options.server;
    EngineOptions *engine = &options.model.engine;
    server->dialect = &CRANE_DIALECT;
    server->hides_web_page = true;
    const Flag flags[] = {
        {"-m, --model-path, --model", "MODEL", "the model to serve", FLAG_TEXT, .value = &options.model.model},
        {"--model-name", "NAME", "its name in replies (default: the last part of MODEL)", FLAG_TEXT,
         .value = &options.alias},
        {"--host", "HOST", "the address to listen on; [::] is all of IPv4 and IPv6 (default: 127.0.0.1 and ::1)",
         FLAG_CUSTOM, &server->host, .parse = serve_parse_host},
        {"-p, --port", "N", "the port to listen on (default: 8080)", FLAG_INT, &server->port, 0, 65535, NULL},
        {"-c, --max-concurrent", "N", "requests that run at once; the rest wait (default: 16, if their state fits)",
         FLAG_INT, &engine->parallel, 1, INT_MAX, NULL},
        {"--max-seq-len, --context", "N",
         "a request's tokens of prompt and reply, such as 128K (default: 0, as many as "
         "fit)",
         FLAG_CUSTOM, &engine->context, .parse = parse_context},
        {"--gpu-memory-limit", "LIMIT",
         "the most of the GPU's memory to plan for: 0.7, 8G or bytes (default: what is "
         "free)",
         FLAG_TEXT, .value = &server->memory_limit},
        {"--offload-experts", NULL, "keep a mixture's routed experts on the CPU", FLAG_CUSTOM, engine,
         .parse = engine_flags_parse_cpu_experts},
        {"--quant", "TYPE", "quantise a folder's weights as they load: q4k, q5k, q6k, q4_0 or q8_0", FLAG_CUSTOM,
         &options.model.overrides.mix, .parse = parse_quant},
        {"--api-key", "[KEY]", "a key that requests must carry; without KEY, one is made up and printed", FLAG_CUSTOM,
         &server->access.keys, .parse = parse_key},
        PARAMETER_FLAG(options.model.parameters, "max_tokens", "-n, --predict, --n-predict", "N",
                       "the most tokens in a reply; -1 for all that fit (default: 512)"),
        {"--ui, --webui", NULL, "serve a chat page at /", FLAG_SWITCH_OFF, .value = &server->hides_web_page},
        SERVE_FLAGS(options),
        {0},
    };
    const Command command = {"crane-serve",
                             "-m MODEL",
                             DESCRIPTION,
                             EXAMPLES,
                             flags,
                             FOREIGN_FLAGS,
                             VARIABLES,
                             .is_program = true,
                             .print_version = print_crane_version};
    Buffer name = {0};
    bool ok = serve_parse(&options, &command, argc, argv, err) &&
              (!server->memory_limit || limit_gpu_memory(server->memory_limit, engine, err));
    if (ok) {
        engine->parallel = MIN(engine->parallel, MAX_PARALLEL);
        if (fnmatch("*.gguf", options.model.model, FNM_CASEFOLD) == 0) // CRANE_ISQ stays set from model to model
            options.model.overrides.mix = NULL;
        append_last_name(&name, options.model.model);
        options.alias = options.alias ? options.alias : name.data;
        ok = serve(&options, err);
    }
    buffer_free(&name);
    serve_options_free(&options);
    return ok;
}
