#include "cli/locate.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/progress.h"
#include "hub/lookup.h"

// "models/x.gguf" is spelled like a hub name, but a mistyped path must not be sent to the hub.
static bool is_meant_as_path(const char *model, const HubName *name) {
    if (strncmp(model, name->repository, strlen(name->repository)) != 0 || strchr(model, ':'))
        return false;
    char owner[HUB_MAX_NAME_PART + 1] = "";
    memcpy(owner, name->repository, strcspn(name->repository, "/"));
    return path_is_folder(owner) || model[strlen(model) - 1] == '/' || fnmatch("*.gguf", model, FNM_CASEFOLD) == 0 ||
           fnmatch("*.safetensors", model, FNM_CASEFOLD) == 0;
}

bool locate_model(const char *model, bool download, Buffer *path, Error *err) {
    if (access(model, F_OK) == 0) {
        buffer_append_string(path, model);
        return !path->failed || FAIL_MEMORY(err);
    }
    const int cause = errno;
    HubName name;
    const bool is_name = hub_name_parse(model, &name, err);
    if (is_name && hub_lookup(&name, path))
        return true;
    if (is_name && !is_meant_as_path(model, &name))
        return download ? pull_with_progress(&name, path, err)
                        : FAIL(err, ERROR_IO,
                               "%s: no such file or folder, nor a whole model in the Hugging Face cache; "
                               "'heron pull' downloads one",
                               model);
    if (cause != ENOENT && cause != ENOTDIR)
        return FAIL(err, ERROR_IO, "cannot open %s: %s", model, strerror(cause));
    return FAIL(err, ERROR_IO, "%s: no such file or folder (%s)", model,
                is_name ? "if it is a Hugging Face name, fetch it with 'heron pull'"
                        : "a Hugging Face name is OWNER/REPO");
}
