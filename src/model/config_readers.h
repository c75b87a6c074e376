// Reading a ModelConfig from each kind of file, and what the two readers share.
#pragma once

#include "format/settings.h"
#include "model/config.h"
#include "model/overrides.h"

typedef struct {
    const ConfigOverrides *overrides;
    ModelConfig *config;
    RecommendedSampling *sampling;
    DflashConfig *dflash; // is filled only for such a drafter, whose block size is never 0
    int mtp_blocks;       // GGUF: blocks that follow the model's own layers
    bool tied;            // whether the embedding may stand in for an absent head
    bool keeps_leftovers; // tensors without a role will be copied, not run
    Rope *rope;           // receives the file's own
} ConfigReading;

// Both fill a zeroed config. The folder's reader names the faulty file in its errors.
bool config_from_gguf(const Gguf *gguf, ConfigReading *out, Error *err);
bool config_from_folder(const char *folder, ConfigReading *out, Error *err);

// The model's pooling, or the override of it.
bool config_read_gguf_pooling(const Settings *settings, const ConfigReading *out, Error *err);
bool config_read_folder_pooling(const char *folder, const ConfigReading *out, Error *err);

// A DFlash drafter's own settings, once its dimensions are read. `settings` looks in a folder's dflash_config first.
bool config_read_dflash(const Settings *settings, const ConfigReading *out, Error *err);
// Refuses formats that only look like DFlash, by their settings.
bool config_refuse_dflash_variants(const Settings *settings, Error *err);

// The error for an architecture, by either kind of file's name for it, that no Family has.
bool config_refuse_architecture(Slice name, Error *err);
bool config_refuse_experts(const Settings *settings, const char *count_key, Error *err);

// Makes every `interval`th layer attention, and the others GDN.
void config_alternate_mixers(ModelConfig *config, int interval);

// Sets the config's RoPE from the file's and the overrides.
bool config_set_rope(const Rope *trained, const ConfigReading *out, Error *err);

bool config_read_sampling(const Settings *settings, RecommendedSampling *out, Error *err);

// Checks that dimensions which are each in range agree with one another.
bool config_check(const ModelConfig *config, Error *err);

// Of a config.json, which may be NULL.
bool config_folder_is_dflash(json_object *root);
