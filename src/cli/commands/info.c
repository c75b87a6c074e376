// heron info: what a model is and the memory that it needs, from its headers alone.
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "chat/prompt/prompt.h"
#include "cli/commands/commands.h"
#include "cli/flags/engine_flags.h"
#include "cli/locate.h"
#include "engine/runner.h"
#include "runtime/draft_vocabulary.h"

static void print_label(const char *label) {
    printf("%-14s", label);
}

static void print_parameters(const Checkpoint *checkpoint) {
    const double count = (double)checkpoint->parameters, unit = count < 1e9 ? 1e6 : 1e9;
    print_label("parameters");
    printf("%.2f %s, ", count / unit, count < 1e9 ? "million" : "billion");
    if (checkpoint->config.experts.count)
        printf("%.2f of them active, ", (double)checkpoint_active_parameters(checkpoint) / unit);
    puts(checkpoint_has_own_head(checkpoint) ? "with a separate output head"
         : checkpoint->graph.head            ? "with the embedding as output head"
                                             : "with no output head");
}

static void print_weight_types(const Checkpoint *checkpoint) {
    const double total = (double)checkpoint->parameters;
    print_label("weights");
    printf("%s, %.2f bits a weight", checkpoint->type_name, 8 * (double)checkpoint->weight_bytes / total);
    bool shown[WEIGHT_TYPE_LIMIT] = {0};
    for (const char *separator = ": ";; separator = ", ") {
        uint32_t commonest = 0;
        uint64_t count = 0;
        for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++)
            if (!shown[type] && checkpoint->parameters_by_type[type] > count) {
                commonest = type;
                count = checkpoint->parameters_by_type[type];
            }
        if (!count)
            break;
        shown[commonest] = true;
        const double percent = 100 * (double)count / total;
        printf("%s%s %s%.1f%%", separator, weight_type_info(commonest)->name, percent < 0.1 ? "<" : "",
               MAX(percent, 0.1));
    }
    putchar('\n');
}

// Empty for an op that is no mixer.
static void describe_mixer(const Graph *graph, const GraphNode *node, char *out, size_t room) {
    const AttentionOp *op = &node->op.attention;
    const GdnConfig *gdn = &node->op.gdn.config;
    const RopeId rope = node_operand(node, OPERAND_ROPE);
    char window[32] = "";
    *out = '\0';
    if (node->op.kind == OP_ATTENTION && op->visibility.window)
        snprintf(window, sizeof window, ", window %d", op->visibility.window);
    if (node->op.kind == OP_ATTENTION)
        snprintf(out, room, "heads %d, KV heads %d, head width %d, rotary width %d%s%s%s", op->config.heads,
                 op->config.kv_heads, op->config.head_dim, rope ? graph->ropes[rope]->rotary_dim : 0,
                 op->config.gated ? ", gated" : "", op->visibility.sees_span ? ", both ways" : "", window);
    if (node->op.kind == OP_GDN)
        snprintf(out, room, "key heads %d, key width %d, value heads %d, value width %d", gdn->key_heads, gdn->key_dim,
                 gdn->value_heads, gdn->value_dim);
}

// A line for each different mixer of a kind, with how many layers have it.
static void print_mixers(const Graph *graph, OpKind kind, const char *label) {
    const GraphNode *end = graph->nodes + graph->passes[PASS_FORWARD].end;
    for (const GraphNode *node = graph->nodes; node < end; node++) {
        char own[160], others[160];
        int earlier = 0, layers = 0;
        describe_mixer(graph, node, own, sizeof own);
        for (const GraphNode *other = graph->nodes; node->op.kind == kind && !earlier && other < end; other++) {
            describe_mixer(graph, other, others, sizeof others);
            *(other < node ? &earlier : &layers) += strcmp(own, others) == 0;
        }
        if (layers) {
            print_label(label);
            printf("layers %d, %s\n", layers, own);
        }
    }
}

static void print_shape(const Checkpoint *checkpoint) {
    const ModelConfig *config = &checkpoint->config;
    print_label("dimensions");
    printf("%d layers, width %d, FFN width %d, vocabulary %d\n", config->layers, config->width,
           config->experts.width ?: config->ffn_width, config->vocabulary);
    if (config->experts.count) {
        print_label("experts");
        printf("%d a layer, of which a token uses %d", config->experts.count, config->experts.used);
        printf(config->ffn_width ? ", and a shared one of width %d\n" : "\n", config->ffn_width);
    }
    print_mixers(&checkpoint->graph, OP_ATTENTION, "attention");
    print_mixers(&checkpoint->graph, OP_GDN, "GDN");
    print_label("context");
    printf("trained for %d tokens\n", config->trained_context);
    if (config->pooling) {
        print_label("embeddings");
        printf("%d dimensions, pooling %s%s\n", config->width, pooling_name(config->pooling),
               config->only_embeds ? "; it writes no text" : "");
    }
}

static void print_sampling(const RecommendedSampling *sampling) {
    const struct {
        const char *flag;
        double value;
    } settings[] = {{"--temp", sampling->temperature},
                    {"--top-k", sampling->top_k},
                    {"--top-p", sampling->top_p},
                    {"--min-p", sampling->min_p},
                    {"--repeat-penalty", sampling->repetition_penalty}};
    const char *separator = "";
    print_label("sampling");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].value >= 0) {
            printf("%s%s %g", separator, settings[i].flag, settings[i].value);
            separator = " ";
        }
    puts(*separator ? "" : "none recommended");
}

static void print_text(const Tokenizer *tokenizer, const ChatTemplate *template) {
    Error reason;
    print_label("tokenizer");
    printf("%s, %d tokens%s\n", tokenizer_name(tokenizer), tokenizer_size(tokenizer),
           tokenizer_adds_bos(tokenizer) ? ", BOS before raw prompts" : "");
    print_label("chat template");
    if (chat_template_usable(template, &reason))
        puts("usable");
    else
        printf("not usable: %s\n", reason.message);
}

// A model that is too large for this machine is still described.
static bool print_plan(const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    Runner runner;
    Buffer text = {0};
    const bool fits = runner_plan(&runner, checkpoint, options, err);
    if (fits) {
        plan_describe(&runner.plan, &text);
        printf("\nThe memory plan of 'heron serve' on %s:\n%s", runner.hardware.name, buffer_string(&text));
    } else if (err->code == ERROR_MEMORY) {
        printf("\nIt does not fit: %s\n", err->message);
        fflush(stdout); // so that the error comes last where both go to one file
        error_set(err, ERROR_MEMORY, "the model does not fit in memory");
    }
    buffer_free(&text);
    runner_close(&runner);
    return fits;
}

// Loads the tokenizer before it prints, so that a model which cannot run gives an error and no report.
static bool report(const Checkpoint *checkpoint, const EngineOptions *options, Error *err) {
    Tokenizer *tokenizer = checkpoint_tokenizer(checkpoint, err);
    if (!tokenizer)
        return false;
    ChatTemplate *template =
        draft_vocabulary_check(checkpoint, tokenizer, err) ? chat_template_load(checkpoint, tokenizer, err) : NULL;
    bool ok = template != NULL;
    if (ok) {
        print_label("model");
        puts(checkpoint->name);
        print_label("architecture");
        printf("%s, from %s\n", checkpoint->config.architecture, checkpoint->gguf ? "GGUF" : "a Hugging Face folder");
        print_parameters(checkpoint);
        print_weight_types(checkpoint);
        print_shape(checkpoint);
        print_sampling(&checkpoint->sampling);
        print_text(tokenizer, template);
        ok = print_plan(checkpoint, options, err);
        chat_template_free(template);
    }
    tokenizer_free(tokenizer);
    return ok;
}

bool command_info(int argc, char **argv, Error *err) {
    EngineOptions options = SERVER_ENGINE_DEFAULTS;
    engine_options_from_environment(&options);
    ConfigOverrides overrides = {0};
    const Flag flags[] = {SERVER_ENGINE_FLAGS(options), ENGINE_FLAGS(options, overrides), {0}};
    const Command command = {
        .name = "info",
        .operands = "MODEL",
        .description = "Shows what a model is, and the memory plan that 'heron serve' would make with these flags.\n"
                       "MODEL is a .gguf file, a Hugging Face folder, or the name of a model that has been pulled.\n"
                       "No weights are loaded, and nothing is downloaded. The exit status is 1 if it would not run.",
        .examples = "  heron info Qwen3.5-4B-Q4_K_M.gguf -c 131072\n"
                    "  heron info HuggingFaceTB/SmolLM2-135M-Instruct",
        .flags = flags,
        .max_operands = 1,
    };
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&command, argc, argv, operands, err))
        return false;
    if (!operands[0])
        return FAIL(err, ERROR_INVALID, "no MODEL given; see 'heron info --help'");
    ModelPaths paths = {0};
    Checkpoint *checkpoint = locate_with_drafter(operands[0], false, &options.speculation, &paths, err)
                                 ? checkpoint_open_with(paths.model.data, &overrides, err)
                                 : NULL;
    const bool ok = checkpoint && speculation_open_drafter(checkpoint, paths.model.data, &options.speculation, err) &&
                    report(checkpoint, &options, err);
    checkpoint_close(checkpoint);
    model_paths_free(&paths);
    return ok;
}
