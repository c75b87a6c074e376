// heron pull: download a model into the Hugging Face cache.
#include <stdio.h>

#include "cli/args.h"
#include "cli/commands.h"
#include "cli/progress.h"

static const Command PULL = {
    .name = "pull",
    .operands = "OWNER/REPO[:TAG]",
    .description =
        "Downloads a model's newest version into the Hugging Face cache, and prints its path. An interrupted\n"
        "download resumes, and every file is checked against its checksum.\n"
        "\n"
        "TAG chooses among a repository's GGUF files; without one it is Q4_K_M, else Q8_0, else the first.\n"
        "From a safetensors repository, only the files that heron reads are fetched.\n"
        "\n"
        "Environment:\n"
        "  HF_TOKEN                    for gated and private repositories (default: the saved login)\n"
        "  HF_HOME, HF_HUB_CACHE       where the cache is (default: ~/.cache/huggingface/hub)\n"
        "  HF_ENDPOINT                 a mirror of the hub\n"
        "  HF_HUB_OFFLINE=1            make no request\n"
        "  https_proxy, no_proxy       a proxy, and the hosts to reach without it\n"
        "  SSL_CERT_FILE               the certificate authorities to trust",
    .examples = "  heron pull HuggingFaceTB/SmolLM2-135M-Instruct\n"
                "  heron pull unsloth/Qwen3-0.6B-GGUF:UD-Q4_K_XL",
    .flags = (const Flag[]){{0}},
    .max_operands = 1,
};

bool command_pull(int argc, char **argv, Error *err) {
    const char *operands[MAX_OPERANDS];
    if (!args_parse(&PULL, argc, argv, operands, err))
        return false;
    if (!operands[0])
        return FAIL(err, ERROR_INVALID, "name a model as OWNER/REPO[:TAG]; see 'heron pull --help'");
    HubName name;
    Buffer path = {0};
    const bool ok = hub_name_parse(operands[0], &name, err) && pull_with_progress(&name, &path, err);
    if (ok)
        puts(path.data);
    buffer_free(&path);
    return ok;
}
