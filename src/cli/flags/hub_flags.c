#include "cli/flags/hub_flags.h"

#include <stdlib.h>
#include <string.h>

#include "hub/name.h"

bool hub_flags_set_variable(const char *text, void *value, Error *err) {
    return setenv(value, text ? text : "1", true) == 0 || FAIL_MEMORY(err);
}

bool hub_flags_model(const HubOptions *options, Buffer *model, Error *err) {
    if (!options->repository)
        return !options->file || FAIL(err, ERROR_INVALID, "--hf-file needs --hf-repo");
    HubName name;
    if (!hub_name_parse(options->repository, &name, err))
        return FAIL_IN(err, "--hf-repo");
    const char *tag = options->file ? options->file : name.tag;
    buffer_printf(model, "hf.co/%s", name.repository); // so that it is taken for no path
    if (strcmp(name.revision, HUB_MAIN) != 0) {
        buffer_append_string(model, "@");
        hub_name_append_revision(&name, model);
    }
    buffer_printf(model, "%s%s", *tag ? ":" : "", tag);
    return !model->failed || FAIL_MEMORY(err);
}
