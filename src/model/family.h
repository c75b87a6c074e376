// A family of models: how its files spell its settings, and its forward pass. Each is one file in families/ or
// drafters/, and a line in families/list.c.
#pragma once

#include "model/blocks/blocks.h"
#include "model/config/sections.h"

// A released model's dimensions, from which a model with random weights is made.
typedef struct ReleasedSize {
    const char *name;
    int layers;
    bool tied;
    const char *config; // the rest of its config.json
} ReleasedSize;

#define JSON_TEXT(...) #__VA_ARGS__

// The two halves of the layer that a family's MTP head has.
typedef struct {
    AttentionSpec (*attention)(const ModelConfig *config);
    void (*add_feed_forward)(Builder *b, Value x);
} MtpLayer;

// A weight that stays on the host, as it is stored.
typedef struct {
    WeightType type;
    uint8_t *rows;
} HostTable;

// What a drafter's family has beside a model's.
typedef struct {
    bool (*claims_folder)(json_object *config); // whose model_type is its backbone's

    // Refuses other designs that go by the same name.
    bool (*check_tensors)(const TensorTable *table, Error *err);

    // Scores an output row's candidates given the token before, and sorts them again. `query` is that row's output of
    // Graph.query_head, and `tables` are the graph's host tables, in order.
    void (*rescore)(const void *own, const HostTable *tables, const float *query, int32_t previous,
                    TopLogits *candidates);
} DrafterFamily;

typedef struct Family {
    const char *architecture;   // a GGUF's general.architecture
    const char *model_types[2]; // a config.json's model_type

    // `own` is `own_size` zeroed bytes for the settings that only this family has. They hold no pointer, since they are
    // copied, and are part of a cache's key.
    size_t own_size;
    void (*read)(Keys *keys, ModelConfig *config, void *own);
    void (*build)(Builder *b, const void *own);

    // Of folders. Zeroed, they are as transformers' decoders have them.
    bool centred_norms;            // each RMSNorm's weights are stored less 1
    const char *folder_anchor;     // a tensor outside the layers, by which the names' prefix is found
    const char *folder_layers;     // the module that lists the layers
    const char *unused_tensors[6]; // patterns for those that play no part

    const MtpLayer *mtp;          // NULL if its models have no MTP head
    const DrafterFamily *drafter; // NULL for a family of models
    const ReleasedSize *sizes;    // ends with a zeroed one; or NULL
} Family;

// Ends with NULL.
extern const Family *const FAMILIES[];

// Each refuses a file that no family runs.
const Family *family_of_gguf(const Gguf *gguf, Error *err);
const Family *family_of_folder(json_object *config, Error *err);
