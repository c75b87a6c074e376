#include "cli/compat/llama_flags.h"

#include "cli/compat/programs.h"

static const char NO_IMAGES[] = "heron reads text alone, so images are not seen, and a question with one is refused";
static const char NO_SAMPLER[] = "heron samples with penalties, top-k, top-p, min-p and temperature alone";
static const char NO_PROMPT_LOG[] = "heron never logs prompts";
static const char NO_LOCK[] = "the weights are read into ordinary memory, which is not locked against swapping";
static const char ONE_LOG[] = "heron's log has one level and one format";
static const char CORS_BY_ORIGIN[] = "--cors-origins alone decides what a web page may do";
static const char YARN_FIXED[] = "YaRN takes this from the model";

const Flag LLAMA_FOREIGN_FLAGS[] = {
    // Threads and batches
    IGNORED("-b, --batch-size, -ub, --ubatch-size, -tb, --threads-batch, --threads-http, --cpu-strict, --poll, "
            "--cpu-strict-batch, --poll-batch",
            "N"),
    IGNORED("-cb, --cont-batching, -nocb, --no-cont-batching, -bs, --backend-sampling, --warmup, --no-warmup", NULL),
    IGNORED("-fa, --flash-attn, -fit, --fit, --log-colors, -co, --color", "[on|off|auto]"),
    // Loading and placement
    IGNORED("-lzm, --lazy-mode, --moe-cache-mib, --moe-cache-cpu-share", "N"),
    IGNORED("--mmap, --no-mmap, -dio, --direct-io, -ndio, --no-direct-io, --repack, -nr, --no-repack, "
            "--no-host, -kvo, --kv-offload, --op-offload, --no-op-offload",
            NULL),
    // Caches
    IGNORED("--cache-reuse, -ctxcp, --ctx-checkpoints, --swa-checkpoints, -cms, --checkpoint-min-step, -sps, "
            "--slot-prompt-similarity, -dt, --defrag-thold, --keep, --kv-unified-per-slot, -np, --parallel, -cram, "
            "--cache-ram",
            "N"),
    IGNORED("--cache-prompt, --cache-idle-slots, --no-cache-idle-slots, --swa-full, "
            "--no-context-shift, -kvu, --kv-unified, -no-kvu, --no-kv-unified",
            NULL),
    // Drafts, which never change a reply
    IGNORED("--spec-draft-n-min, --draft-min, --draft-n-min, --spec-draft-p-min, --draft-p-min, --spec-draft-p-split, "
            "--draft-p-split, --spec-draft-sampling, --spec-draft-n-ubatch, -cd, --ctx-size-draft, -ngld, "
            "--spec-draft-ngl, --gpu-layers-draft, --n-gpu-layers-draft, -devd, --spec-draft-device, --device-draft, "
            "-ctkd, --spec-draft-type-k, --cache-type-k-draft, -ctvd, --spec-draft-type-v, --cache-type-v-draft, -otd, "
            "--spec-draft-override-tensor, --override-tensor-draft, -td, --spec-draft-threads, --threads-draft, -tbd, "
            "--spec-draft-threads-batch, --threads-batch-draft, -Cd, --spec-draft-cpu-mask, --cpu-mask-draft, -Crd, "
            "--spec-draft-cpu-range, --cpu-range-draft, --spec-draft-cpu-strict, --cpu-strict-draft, "
            "--spec-draft-prio, --prio-draft, --spec-draft-poll, --poll-draft, -Cbd, --spec-draft-cpu-mask-batch, "
            "--cpu-mask-batch-draft, --spec-draft-cpu-strict-batch, --cpu-strict-batch-draft, --spec-draft-prio-batch, "
            "--prio-batch-draft, --spec-draft-poll-batch, --poll-batch-draft, -ncmoed, --spec-draft-n-cpu-moe, "
            "--spec-draft-ncmoe, --n-cpu-moe-draft, --spec-ngram-mod-n-min, --spec-ngram-mod-n-max, "
            "--spec-ngram-mod-n-match, --spec-ngram-simple-size-n, --spec-ngram-simple-size-m, "
            "--spec-ngram-simple-min-hits, --spec-ngram-map-k-size-n, --spec-ngram-map-k-size-m, "
            "--spec-ngram-map-k-min-hits, --spec-ngram-map-k4v-size-n, --spec-ngram-map-k4v-size-m, "
            "--spec-ngram-map-k4v-min-hits, --spec-ngram-size-n, --spec-ngram-size-m, --spec-ngram-min-hits, -lcs, "
            "--lookup-cache-static, -lcd, --lookup-cache-dynamic",
            "N"),
    IGNORED("--spec-default, --spec-draft-backend-sampling, --no-spec-draft-backend-sampling, -cmoed, "
            "--spec-draft-cpu-moe, --cpu-moe-draft",
            NULL),
    // Templates and the terminal
    IGNORED("--jinja, --no-skip-chat-parsing, --no-log-prefix, --no-log-timestamps, --no-log-jsonl, --perf, --no-perf, "
            "--display-prompt, --no-display-prompt, --simple-io, -cnv, --conversation, -i, --interactive, -e, "
            "--escape, --no-escape",
            NULL),
    // Settings of what is refused or noted below, and ways to turn that off
    IGNORED("--xtc-threshold, --dry-base, --dry-allowed-length, --dry-penalty-last-n, --dry-sequence-breaker, "
            "--adaptive-decay, --dynatemp-exp, --mirostat-lr, --mirostat-ent, -mmdev, --mmproj-device, "
            "--image-min-tokens, --image-max-tokens, --mtmd-batch-max-tokens, --video-fps, "
            "--video-timestamp-interval, --video-ffmpeg-dir, --media-path, --models-max, --models-memory-margin",
            "N"),
    IGNORED("--no-ui-mcp-proxy, --no-webui-mcp-proxy, -no-ag, --no-agent, --mmproj-auto, "
            "--no-mmproj, --no-mmproj-auto, --mmproj-offload, --no-mmproj-offload, --media-allow-private-urls, "
            "--models-autoload, --no-models-autoload, --lora-init-without-apply, --spm-infill",
            NULL),

    NOTED("-mm, --mmproj, -mmu, --mmproj-url", "FILE", NO_IMAGES),
    NOTED("--context-shift", NULL, "a reply ends when the context is full"),
    NOTED("--slot-save-path", "FOLDER", "slots are not saved one by one; --cache-dir keeps prompts over a restart"),
    NOTED("--props", NULL, "/props can only be read"),
    NOTED("--ui-mcp-proxy, --webui-mcp-proxy", NULL, "heron's web page calls no tools"),
    NOTED("--path, --ui-config, --webui-config, --ui-config-file, --webui-config-file", "PATH",
          "heron serves only its own web page"),
    NOTED("--sleep-idle-seconds", "N", "the model stays in memory while heron runs"),
    NOTED("--mlock", NULL, NO_LOCK),
    NOTED("-lm, --load-mode", "MODE", NO_LOCK),
    NOTED("-ot, --override-tensor, -ncffn, --n-cpu-ffn", "N",
          "weights are placed by --n-gpu-layers and --n-cpu-moe alone"),
    NOTED("-nkvo, --no-kv-offload", NULL, "a layer's K and V stay on the device that runs it"),
    NOTED("-fitt, --fit-target, -fitc, --fit-ctx", "N", "heron plans by --memory and --ctx-size"),
    NOTED("--no-cache-prompt", NULL, "prompts are cached, unless a request has cache_prompt: false"),
    NOTED("--check-tensors", NULL, "weights are not checked at load; a reply fails if its logits are not finite"),
    NOTED("-C, --cpu-mask, -Cr, --cpu-range, -Cb, --cpu-mask-batch, -Crb, --cpu-range-batch, --numa", "N",
          "heron runs on the cores that it is given; choose them with taskset or numactl"),
    NOTED("--prio, --prio-batch", "N", "heron keeps the priority that it is given; set that with nice"),
    NOTED("--no-jinja", NULL, "the model's Jinja template is used all the same"),
    NOTED("-mli, --multiline-input", NULL, "each line of input is a message"),
    NOTED("--log-prompts-dir", "FOLDER", NO_PROMPT_LOG),
    NOTED("--verbose-prompt", NULL, NO_PROMPT_LOG),
    NOTED("-v, --verbose, --log-verbose, --log-prefix, --log-timestamps, --log-jsonl", NULL, ONE_LOG),
    NOTED("-lv, --verbosity, --log-verbosity", "N", ONE_LOG),
    NOTED("--sse-ping-interval", "N", "a silent stream gets heron's own heartbeats"),
    NOTED("--tags", "LIST", "the model is listed with no tags"),
    NOTED("--reuse-port", NULL, "no other process can share the port"),
    NOTED("--cors-methods, --cors-headers", "LIST", CORS_BY_ORIGIN),
    NOTED("--cors-credentials, --no-cors-credentials", NULL, CORS_BY_ORIGIN),

    REFUSED("--lora, --lora-scaled", "FILE", NULL, "heron applies no adapters; merge this one into the model"),
    REFUSED("--control-vector, --control-vector-scaled, --control-vector-layer-range", "FILE", NULL,
            "heron applies no control vectors"),
    REFUSED("--override-kv", "KEY", NULL, "a model's metadata is taken as it is"),
    REFUSED("--ple, --shard", "FILE", NULL, "the parts of a split model are found by their names"),
    REFUSED("-mu, --model-url, -dr, --docker-repo", "URL", NULL,
            "heron downloads only from Hugging Face; give -hf a name or an address there"),
    REFUSED("--yarn-ext-factor", "N", "-1", YARN_FIXED),
    REFUSED("--yarn-attn-factor", "N", "-1,1", YARN_FIXED),
    REFUSED("--yarn-beta-slow", "N", "-1,1", YARN_FIXED),
    REFUSED("--yarn-beta-fast", "N", "-1,32", YARN_FIXED),
    REFUSED("--typical, --typical-p", "P", "1", NO_SAMPLER),
    REFUSED("--top-nsigma, --top-n-sigma", "N", "-1,0", NO_SAMPLER),
    REFUSED("--adaptive-target", "N", "-1", NO_SAMPLER),
    REFUSED("--xtc-probability, --dry-multiplier, --dynatemp-range, --mirostat", "N", "0", NO_SAMPLER),
    REFUSED("-l, --logit-bias", "BIAS", NULL, "send logit_bias with each request"),
    REFUSED("-r, --reverse-prompt", "TEXT", NULL, "send stop with each request"),
    REFUSED("--ignore-eos", NULL, NULL, "send ignore_eos with each request"),
    REFUSED("--grammar, --grammar-file, -j, --json-schema, -jf, --json-schema-file", "TEXT", "",
            "send response_format with each request"),
    REFUSED("--reasoning-budget-message", "TEXT", "", "reasoning is closed with no words added"),
    REFUSED("--embd-normalize", "N", "2", "embeddings always have length 1"),
    REFUSED("-sp, --special", NULL, NULL, "special tokens are never shown"),
    REFUSED("--skip-chat-parsing", NULL, NULL, "--reasoning-format none leaves reasoning in the answer"),
    REFUSED("-no-cnv, --no-conversation", NULL, NULL, "a model that has a chat template always chats"),
    REFUSED("-o, --output, --output-file", "FILE", NULL, "redirect standard output"),
    REFUSED("--spec-synth-len, --spec-synth-rates", "N", NULL, "a draft is accepted only if the model agrees"),
    REFUSED("--rerank, --reranking", NULL, NULL, "heron runs no rerankers"),
    REFUSED("--image, --audio, --video, --tts-lang, --tts-voice", "FILE", NULL, "heron reads and writes text alone"),
    REFUSED("--ssl-key-file, --ssl-cert-file", "FILE", "", "heron speaks plain HTTP; put a proxy in front for TLS"),
    REFUSED("--api-prefix", "PREFIX", ",/", "the routes begin at /"),
    REFUSED("--models-dir, --models-preset", "PATH", "", "heron serves one model; name it with -m"),
    REFUSED("--rpc, --server-base, --connect-code", "ADDRESS", "", "heron runs on this machine alone"),
    REFUSED("--connect", NULL, NULL, "heron opens no tunnel"),
    REFUSED("--tools, --tools-runtime, --mcp-servers-config, --mcp-servers-json", "TOOLS", "", "heron runs no tools"),
    REFUSED("-ag, --agent, --allow-unauthenticated-tools, --ui-mcp-proxy-allow-private-urls", NULL, NULL,
            "heron runs no tools"),
    {0},
};

// The variables of flags that only tune llama.cpp are not read.
#define ARG(suffix, ...) {.name = "LLAMA_ARG_" suffix, __VA_ARGS__}

static const Variable VARIABLES[] = {
    ARG("LOG_FILE", "--log-file"), // first, to hear of the others
    ARG("MODEL", "--model"),
    ARG("HF_REPO", "--hf-repo"),
    ARG("HF_FILE", "--hf-file"),
    ARG("OFFLINE", "--offline"),
    ARG("ALIAS", "--alias"),
    ARG("HOST", "--host"),
    ARG("PORT", "--port"),
    ARG("TIMEOUT", "--timeout"),
    ARG("CORS_ORIGINS", "--cors-origins"),
    {"LLAMA_API_KEY", "--api-key", .is_secret = true},
    ARG("API_KEY_FILE", "--api-key-file", .is_secret = true),
    ARG("ENDPOINT_SLOTS", "--slots", "--no-slots"),
    ARG("NO_ENDPOINT_SLOTS", "--no-slots"),
    ARG("UI", "--ui", "--no-ui"),
    ARG("NO_UI", "--no-ui"),
    ARG("WEBUI", "--webui", "--no-webui"),
    ARG("NO_WEBUI", "--no-webui"),
    ARG("CTX_SIZE", "--ctx-size"),
    ARG("N_PARALLEL", "--parallel"),
    ARG("KV_UNIFIED", "--kv-unified", "--no-kv-unified"),
    ARG("NO_KV_UNIFIED", "--no-kv-unified"),
    ARG("KV_UNIFIED_PER_SLOT", "--kv-unified-per-slot"),
    ARG("CACHE_RAM", "--cache-ram"),
    ARG("CACHE_TYPE_K", "--cache-type-k"),
    ARG("CACHE_TYPE_V", "--cache-type-v"),
    ARG("THREADS", "--threads"),
    ARG("DEVICE", "--device"),
    ARG("N_GPU_LAYERS", "--n-gpu-layers"),
    ARG("SPLIT_MODE", "--split-mode"),
    ARG("TENSOR_SPLIT", "--tensor-split"),
    ARG("MAIN_GPU", "--main-gpu"),
    ARG("ROPE_SCALING_TYPE", "--rope-scaling"),
    ARG("ROPE_SCALE", "--rope-scale"),
    ARG("ROPE_FREQ_BASE", "--rope-freq-base"),
    ARG("ROPE_FREQ_SCALE", "--rope-freq-scale"),
    ARG("YARN_ORIG_CTX", "--yarn-orig-ctx"),
    ARG("SPEC_TYPE", "--spec-type"),
    ARG("MODEL_DRAFT", "--model-draft"),
    ARG("SPEC_DRAFT_MODEL", "--model-draft"),
    ARG("SPEC_DRAFT_HF_REPO", "--hf-repo-draft"),
    ARG("DRAFT_MAX", "--spec-draft-n-max"),
    ARG("SPEC_DRAFT_N_MAX", "--spec-draft-n-max"),
    ARG("N_PREDICT", "--n-predict"),
    ARG("TEMPERATURE", "--temp"),
    ARG("TOP_K", "--top-k"),
    ARG("TOP_P", "--top-p"),
    ARG("MIN_P", "--min-p"),
    ARG("REPEAT_PENALTY", "--repeat-penalty"),
    ARG("PRESENCE_PENALTY", "--presence-penalty"),
    ARG("FREQUENCY_PENALTY", "--frequency-penalty"),
    ARG("CHAT_TEMPLATE", "--chat-template"),
    ARG("CHAT_TEMPLATE_FILE", "--chat-template-file"),
    ARG("CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs"),
    ARG("THINK", "--reasoning-format"),
    ARG("REASONING", "--reasoning"),
    ARG("REASONING_EFFORT", "--reasoning-effort"),
    ARG("REASONING_PRESERVE", "--reasoning-preserve", "--no-reasoning-preserve"),
    ARG("NO_REASONING_PRESERVE", "--no-reasoning-preserve"),
    ARG("SHOW_TIMINGS", "--show-timings", "--no-show-timings"),
    ARG("NO_SHOW_TIMINGS", "--no-show-timings"),

    ARG("MMPROJ", "--mmproj"),
    ARG("MMPROJ_URL", "--mmproj-url"),
    ARG("CONTEXT_SHIFT", "--context-shift"),
    ARG("SLOT_SAVE_PATH", "--slot-save-path"),
    ARG("THINK_BUDGET_MESSAGE", "--reasoning-budget-message"),
    ARG("CACHE_PROMPT", "--cache-prompt", "--no-cache-prompt"),
    ARG("NO_CACHE_PROMPT", "--no-cache-prompt"),
    ARG("JINJA", "--jinja", "--no-jinja"),
    ARG("NO_JINJA", "--no-jinja"),
    ARG("MODEL_URL", "--model-url"),
    ARG("DOCKER_REPO", "--docker-repo"),
    ARG("SHARD", "--shard"),
    ARG("YARN_EXT_FACTOR", "--yarn-ext-factor"),
    ARG("YARN_ATTN_FACTOR", "--yarn-attn-factor"),
    ARG("YARN_BETA_SLOW", "--yarn-beta-slow"),
    ARG("YARN_BETA_FAST", "--yarn-beta-fast"),
    ARG("THINK_BUDGET", "--reasoning-budget"),
    ARG("SKIP_CHAT_PARSING", "--skip-chat-parsing"),
    ARG("PREFILL_ASSISTANT", "--prefill-assistant", "--no-prefill-assistant"),
    ARG("CPU_MOE", "--cpu-moe"),
    ARG("N_CPU_MOE", "--n-cpu-moe"),
    ARG("EMBEDDINGS", "--embeddings"),
    ARG("RERANKING", "--reranking"),
    ARG("POOLING", "--pooling"),
    ARG("SSL_KEY_FILE", "--ssl-key-file"),
    ARG("SSL_CERT_FILE", "--ssl-cert-file"),
    ARG("API_PREFIX", "--api-prefix"),
    ARG("MODELS_DIR", "--models-dir"),
    ARG("MODELS_PRESET", "--models-preset"),
    ARG("RPC", "--rpc"),
    ARG("TOOLS", "--tools"),
    ARG("AGENT", "--agent"),
    {0},
};

Command llama_command(const char *name, const char *description, const char *examples, const Flag *flags) {
    return (Command){name,
                     "-m MODEL",
                     description,
                     examples,
                     flags,
                     LLAMA_FOREIGN_FLAGS,
                     VARIABLES,
                     .is_program = true,
                     .print_version = llama_print_version};
}
