// How a model makes an embedding: a GGUF's pooling_type, or the modules that sentence-transformers lists in a folder.
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/sizes.h"
#include "model/config/sections.h"

enum { MAX_MODULES_BYTES = 1 << 20 };

static const char *const NAMES[] = {[POOLING_NONE] = "none",
                                    [POOLING_MEAN] = "mean",
                                    [POOLING_FIRST] = "cls",
                                    [POOLING_LAST] = "last",
                                    [POOLING_RANK] = "rank"};

const char *pooling_name(Pooling pooling) {
    return NAMES[pooling];
}

bool overrides_set_pooling(ConfigOverrides *overrides, const char *name, Error *err) {
    for (Pooling pooling = 0; pooling < COUNT_OF(NAMES); pooling++)
        if (pooling != POOLING_RANK && strcasecmp(name, NAMES[pooling]) == 0) {
            overrides->has_pooling = true;
            overrides->pooling = pooling;
            return true;
        }
    return FAIL(err, ERROR_INVALID, "expected last, mean, cls or none, not '%s'", name);
}

// An encoder that names no pooling gets the mean, as in sentence-transformers.
static bool choose(Pooling own, const ConfigOverrides *overrides, ModelConfig *config, Error *err) {
    if (own == POOLING_RANK)
        return FAIL(err, ERROR_UNSUPPORTED, "rerankers are not supported");
    own = own ?: config->bidirectional ? POOLING_MEAN : POOLING_NONE;
    config->pooling = overrides->has_pooling ? overrides->pooling : own;
    config->only_embeds = own && config->pooling;
    if (config->bidirectional)
        return config->pooling ||
               FAIL(err, ERROR_UNSUPPORTED, "an encoder only makes embeddings, so its --pooling cannot be none");
    return config->pooling != POOLING_FIRST ||
           FAIL(err, ERROR_UNSUPPORTED,
                "pooling by the first token (cls) is not supported, since in a causal model it sees no other; "
                "--pooling names another");
}

// The vectors of several modes would be joined end to end.
static bool add_mode(const char *mode, Pooling *out, Error *err) {
    static const struct {
        const char *mode;
        Pooling pooling;
    } MODES[] = {{"lasttoken", POOLING_LAST},
                 {"mean", POOLING_MEAN},
                 {"mean_tokens", POOLING_MEAN},
                 {"cls", POOLING_FIRST},
                 {"cls_token", POOLING_FIRST}};
    if (*out)
        return FAIL(err, ERROR_UNSUPPORTED, "several pooling modes at once are not supported");
    for (size_t i = 0; i < COUNT_OF(MODES); i++)
        if (strcmp(mode, MODES[i].mode) == 0)
            *out = MODES[i].pooling;
    return *out ||
           FAIL(err, ERROR_UNSUPPORTED, "pooling mode '%s' is not supported, only lasttoken, mean and cls", mode);
}

// pooling_mode names one or lists some. Older files have a switch for each.
static bool read_modes(json_object *root, Pooling *out, Error *err) {
    static const char SWITCH[] = "pooling_mode_";
    json_object *named = json_member(root, "pooling_mode");
    if (json_object_is_type(named, json_type_string))
        return add_mode(json_slice(named).data, out, err);
    for (size_t i = 0; i < json_length(named); i++)
        if (!add_mode(json_slice(json_object_array_get_idx(named, i)).data, out, err))
            return false;
    json_object_object_foreach (root, key, value) {
        const bool is_on = !named && strncmp(key, SWITCH, strlen(SWITCH)) == 0 && json_object_get_boolean(value);
        if (is_on && !add_mode(key + strlen(SWITCH), out, err))
            return false;
    }
    return *out || FAIL(err, ERROR_BAD_FILE, "no pooling mode is set");
}

static bool read_pooling_module(const char *folder, json_object *module, Pooling *out, Error *err) {
    char own_folder[PATH_MAX], path[PATH_MAX];
    if (!path_join(own_folder, folder, json_slice(json_member(module, "path")).data, err) ||
        !path_join(path, own_folder, "config.json", err))
        return false;
    json_object *root = json_read_file(path, err);
    const bool ok = root && (read_modes(root, out, err) || FAIL_IN(err, "%s", path));
    json_object_put(root);
    return ok;
}

// Any other module, such as a Dense projection, would change the vector.
static bool read_module(const char *folder, json_object *module, Pooling *out, Error *err) {
    const char *type = json_slice(json_member(module, "type")).data;
    if (fnmatch("*.Pooling", type, 0) == 0) // which is not read if the user has named one
        return *out || read_pooling_module(folder, module, out, err);
    return fnmatch("*.Transformer", type, 0) == 0 || fnmatch("*.Normalize", type, 0) == 0 ||
           FAIL(err, ERROR_UNSUPPORTED, "%s: modules.json lists '%s', which is not supported", folder, type);
}

static bool read_modules(const char *folder, const char *path, Pooling *out, Error *err) {
    Buffer text = {0};
    json_object *modules = NULL;
    bool ok = file_read_text(path, MAX_MODULES_BYTES, &text, err) &&
              (json_parse(text.data, text.length, &modules, err) || FAIL_IN(err, "%s", path)) &&
              (json_length(modules) || FAIL(err, ERROR_BAD_FILE, "%s does not hold a list of modules", path));
    for (size_t i = 0; ok && i < json_length(modules); i++)
        ok = read_module(folder, json_object_array_get_idx(modules, i), out, err);
    json_object_put(modules);
    buffer_free(&text);
    return ok;
}

static bool read_folder_pooling(const char *folder, const ConfigOverrides *overrides, ModelConfig *config, Error *err) {
    char path[PATH_MAX];
    if (!path_join(path, folder, "modules.json", err))
        return false;
    const bool is_read = path_exists(path) && !(overrides->has_pooling && overrides->pooling == POOLING_NONE);
    Pooling own = is_read && overrides->has_pooling ? overrides->pooling : POOLING_NONE;
    return (!is_read || read_modules(folder, path, &own, err)) &&
           (choose(own, overrides, config, err) || FAIL_IN(err, "%s", folder));
}

bool read_pooling(Keys *keys, const char *folder, ModelConfig *config) {
    const Pooling own = (Pooling)key_integer(keys, "pooling_type", NULL, POOLING_NONE, POOLING_NONE, POOLING_RANK);
    keys->failed = keys->failed || !(folder ? read_folder_pooling(folder, keys->overrides, config, keys->err)
                                            : choose(own, keys->overrides, config, keys->err));
    if (config->pooling)
        put_integer(keys, "pooling_type", config->pooling);
    return !keys->failed;
}
