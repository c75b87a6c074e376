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

bool locate_as_hub_name(const char *model, HubName *name) {
    Error no_name;
    if (path_exists(model) || !hub_name_parse(model, name, &no_name))
        return false;
    Buffer cached = {0};
    const bool is_name = !is_meant_as_path(model, name) || hub_lookup(name, &cached);
    buffer_free(&cached);
    return is_name;
}

bool locate_on_hub(const HubName *name, bool download, Buffer *path, Error *err) {
    if (hub_lookup(name, path))
        return true;
    return download ? pull_with_progress(name, path, err)
                    : FAIL(err, ERROR_IO,
                           "%s%s%s: no such file or folder, nor a whole model in the Hugging Face cache; "
                           "'heron pull' downloads one",
                           name->repository, *name->tag ? ":" : "", name->tag);
}

bool locate_model(const char *model, bool download, Buffer *path, Error *err) {
    HubName name;
    if (locate_as_hub_name(model, &name))
        return locate_on_hub(&name, download, path, err);
    if (access(model, F_OK) == 0) {
        buffer_append_string(path, model);
        return !path->failed || FAIL_MEMORY(err);
    }
    if (errno != ENOENT && errno != ENOTDIR)
        return FAIL(err, ERROR_IO, "cannot open %s: %s", model, strerror(errno));
    const bool is_name = hub_name_parse(model, &name, err);
    return FAIL(err, ERROR_IO, "%s: no such file or folder (%s)", model,
                is_name ? "if it is a Hugging Face name, fetch it with 'heron pull'"
                        : "a Hugging Face name is OWNER/REPO");
}
