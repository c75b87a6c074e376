// heron pull: download a model into the Hugging Face cache.
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/flags/args.h"
#include "cli/flags/speculation_flags.h"
#include "cli/locate.h"

static const char DESCRIPTION[] =
    "Downloads a model's newest version into the Hugging Face cache, and prints its path. An interrupted\n"
    "download resumes. Every file is checked against its checksum, and fetched again if the cached copy is\n"
    "damaged. A model that heron cannot run is refused before its weights are fetched.\n"
    "\n"
    "TAG chooses among a repository's GGUF files; without one it is Q4_K_M, else Q8_0, else the first.\n"
    "A drafter that lies beside the model is fetched too. From a safetensors repository, only the files\n"
    "that heron reads are fetched. The hf:// or web address of a repository or a file works as a name.\n"
    "\n"
    "Environment:\n"
    "  HF_TOKEN                     for gated and private repositories (default: the saved login)\n"
    "  HF_HUB_CACHE, LLAMA_CACHE    the cache (default: $HF_HOME/hub, or ~/.cache/huggingface/hub)\n"
    "  HF_ENDPOINT, MODEL_ENDPOINT  a mirror of the hub\n"
    "  HF_HUB_OFFLINE=1             make no request\n"
    "  https_proxy, no_proxy        a proxy, and the hosts to reach without it\n"
    "  SSL_CERT_FILE                the certificate authorities to trust";

static const char EXAMPLES[] = "  heron pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                               "  heron pull unsloth/Qwen3-0.6B-GGUF:UD-Q4_K_XL";

bool command_pull(int argc, char **argv, Error *err) {
    SpeculationOptions speculation = {.types = SPECULATE_AUTO};
    const Flag flags[] = {
        {"--spec-type", "TYPE", "the drafter to fetch: draft-dflash, draft-mtp or none (default: auto, the best)",
         FLAG_CUSTOM, &speculation.types, .parse = speculation_flags_parse_types},
        {0},
    };
    const Command command = {"pull", "OWNER/REPO[:TAG]", DESCRIPTION, EXAMPLES, flags, .max_operands = 1};
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&command, argc, argv, operands, err))
        return false;
    if (!operands[0])
        return FAIL(err, ERROR_INVALID, "name a model as OWNER/REPO[:TAG]; see 'heron pull --help'");
    HubName name;
    ModelPaths paths = {0};
    const bool ok = hub_name_parse(operands[0], &name, err) && pull_with_drafter(&name, &speculation, &paths, err);
    if (ok)
        puts(paths.model.data);
    model_paths_free(&paths);
    return ok;
}
