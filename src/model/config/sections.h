// The groups of settings that many families spell alike. Each takes what `config` already holds as its defaults.
#pragma once

#include "model/config/keys.h"

// Layers, width, vocabulary and whether the head is tied.
void read_dimensions(Keys *keys, ModelConfig *config);

// The query heads, the KV heads and their width. A family whose files list KV heads by layer passes their count.
void read_heads(Keys *keys, ModelConfig *config, int listed_kv_heads);

// What every causal decoder with RMSNorm has: the dimensions, the trained context and the norms' epsilon. Refuses the
// options of transformers' classes that no family here runs.
void read_decoder(Keys *keys, ModelConfig *config);

// Refuses a mixture of experts.
void read_dense_ffn(Keys *keys, ModelConfig *config);

// The routed experts. With `has_shared_expert`, `ffn_width` becomes that expert's.
void read_experts(Keys *keys, ModelConfig *config, bool has_shared_expert);

// All the settings of a dense decoder with SwiGLU, but for RoPE and for any that tell its layers apart.
void read_swiglu_decoder(Keys *keys, ModelConfig *config);

// Refuses a folder whose layers do not all see the whole context.
void refuse_sliding_layers(Keys *keys, const ModelConfig *config);

// The sliding layers' window, or 0 if it spans the whole context. Call it after read_rope, which may lengthen that.
int read_window(Keys *keys, const ModelConfig *config, int fallback);

// Flags all layers but every `interval`th.
void flag_all_but_every(int interval, int layers, bool *flags);

typedef struct {
    float theta;        // 0 for the usual 10,000
    float rotary_share; // of a head's entries; 0 if the family always rotates them all
    float gguf_factor;  // of the linear scaling that a GGUF has if it names no factor; 0 for none
    bool has_mscale;    // YaRN's amplitude may be a ratio, as in DeepSeek's form
} RopeDefaults;

// Fills `config->rope`, after the heads. YaRN also lengthens the trained context.
void read_rope(Keys *keys, ModelConfig *config, RopeDefaults defaults);

// Makes a folder's keys be looked for in its RoPE objects first. Returns what to put back into `keys->settings`.
Settings look_in_rope_objects(Keys *keys);

// Writes which pairs rotate with time, height and width. Text gives all three one position, so any split is plain RoPE.
void put_rope_sections(Keys *keys, ModelConfig *config);

// How the model makes an embedding: a GGUF's pooling_type, the modules in `folder`, or the user's override.
bool read_pooling(Keys *keys, const char *folder, ModelConfig *config);
