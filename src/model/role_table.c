#include "model/role_table.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"

#define OWN(field) offsetof(Checkpoint, field)
#define LAYER(field) offsetof(LayerTensors, field)

const Role CHECKPOINT_ROLES[] = {
    {OWN(embedding), IN_MODEL, "token_embd.weight", "embed_tokens.weight", VOCABULARY, WIDTH, PLAIN},
    {OWN(final_norm), IN_MODEL, "output_norm.weight", "norm.weight", ONE, WIDTH, NORM},
    {OWN(head), IN_MODEL, "output.weight", "lm_head.weight", VOCABULARY, WIDTH, OPTIONAL},

    {OWN(fuse), IN_MTP, "nextn.eh_proj.weight", "fc.weight", WIDTH, FUSED, PLAIN},
    {OWN(embedding_norm), IN_MTP, "nextn.enorm.weight", "pre_fc_norm_embedding.weight", ONE, WIDTH, NORM},
    {OWN(hidden_norm), IN_MTP, "nextn.hnorm.weight", "pre_fc_norm_hidden.weight", ONE, WIDTH, NORM},
    {OWN(final_norm), IN_MTP, "nextn.shared_head_norm.weight", "norm.weight", ONE, WIDTH, NORM},
    {OWN(embedding), IN_MTP, "nextn.embed_tokens.weight", "embed_tokens.weight", VOCABULARY, WIDTH, OPTIONAL},
    {OWN(head), IN_MTP, "nextn.shared_head_head.weight", "lm_head.weight", VOCABULARY, WIDTH, OPTIONAL},

    {OWN(fuse), IN_DFLASH, "fc.weight", "fc.weight", WIDTH, FUSED, PLAIN},
    {OWN(hidden_norm), IN_DFLASH, "enc.output_norm.weight", "hidden_norm.weight", ONE, WIDTH, NORM},
    {OWN(final_norm), IN_DFLASH, "output_norm.weight", "norm.weight", ONE, WIDTH, NORM},
    {OWN(embedding), IN_DFLASH, "token_embd.weight", "embed_tokens.weight", VOCABULARY, WIDTH, OPTIONAL},
    {OWN(head), IN_DFLASH, "output.weight", "lm_head.weight", VOCABULARY, WIDTH, OPTIONAL},
    {OWN(selector), IN_DFLASH2, "selector_hidden.weight", "candidate_selector.hidden_projection.weight", SELECTOR_RANK,
     WIDTH, PLAIN},
    {OWN(predecessors), IN_DFLASH2, "selector_predecessor.weight", "candidate_selector.predecessor_codebook",
     VOCABULARY, SELECTOR_RANK, PLAIN},
    {OWN(successors), IN_DFLASH2, "selector_successor.weight", "candidate_selector.successor_codebook", VOCABULARY,
     SELECTOR_RANK, PLAIN},
    {0},
};

const Role LAYER_ROLES[] = {
    {LAYER(mixer_norm), IN_ALL, "attn_norm.weight", "input_layernorm.weight", ONE, WIDTH, NORM},
    {LAYER(ffn_norm), IN_OLDER, "ffn_norm.weight", "post_attention_layernorm.weight", ONE, WIDTH, NORM},
    {LAYER(ffn_norm), IN_QWEN35, "post_attention_norm.weight", "post_attention_layernorm.weight", ONE, WIDTH, NORM},

    {LAYER(query), IN_ATTENTION, "attn_q.weight", "self_attn.q_proj.weight", QUERIES, WIDTH, ROTATED},
    {LAYER(key), IN_ATTENTION, "attn_k.weight", "self_attn.k_proj.weight", KEYS, WIDTH, ROTATED},
    {LAYER(value), IN_ATTENTION, "attn_v.weight", "self_attn.v_proj.weight", KEYS, WIDTH, PLAIN},
    {LAYER(query_bias), IN_BIASED_ATTENTION, "attn_q.bias", "self_attn.q_proj.bias", ONE, QUERIES, PLAIN},
    {LAYER(key_bias), IN_BIASED_ATTENTION, "attn_k.bias", "self_attn.k_proj.bias", ONE, KEYS, PLAIN},
    {LAYER(value_bias), IN_BIASED_ATTENTION, "attn_v.bias", "self_attn.v_proj.bias", ONE, KEYS, PLAIN},
    {LAYER(query_norm), IN_NORMED_ATTENTION, "attn_q_norm.weight", "self_attn.q_norm.weight", ONE, HEAD_DIM, NORM},
    {LAYER(key_norm), IN_NORMED_ATTENTION, "attn_k_norm.weight", "self_attn.k_norm.weight", ONE, HEAD_DIM, NORM},
    {LAYER(attention_out), IN_ATTENTION, "attn_output.weight", "self_attn.o_proj.weight", WIDTH, ATTENDED, PLAIN},

    {LAYER(gdn_qkv), IN_GDN, "attn_qkv.weight", "linear_attn.in_proj_qkv.weight", GDN_CHANNELS, WIDTH, PLAIN},
    {LAYER(gdn_gate), IN_GDN, "attn_gate.weight", "linear_attn.in_proj_z.weight", GDN_VALUES, WIDTH, PLAIN},
    {LAYER(gdn_alpha), IN_GDN, "ssm_alpha.weight", "linear_attn.in_proj_a.weight", GDN_HEADS, WIDTH, PLAIN},
    {LAYER(gdn_beta), IN_GDN, "ssm_beta.weight", "linear_attn.in_proj_b.weight", GDN_HEADS, WIDTH, PLAIN},
    {LAYER(gdn_conv), IN_GDN, "ssm_conv1d.weight", "linear_attn.conv1d.weight", GDN_CHANNELS, GDN_TAPS, UNQUANTISED},
    {LAYER(gdn_decay_rate), IN_GDN, "ssm_a", "linear_attn.A_log", ONE, GDN_HEADS, DECAY_RATE},
    {LAYER(gdn_dt_bias), IN_GDN, "ssm_dt.bias", "linear_attn.dt_bias", ONE, GDN_HEADS, PLAIN},
    {LAYER(gdn_norm), IN_GDN, "ssm_norm.weight", "linear_attn.norm.weight", ONE, GDN_VALUE_DIM, PLAIN},
    {LAYER(gdn_out), IN_GDN, "ssm_out.weight", "linear_attn.out_proj.weight", WIDTH, GDN_VALUES, PLAIN},

    {LAYER(ffn_gate), IN_DENSE, "ffn_gate.weight", "mlp.gate_proj.weight", FFN_WIDTH, WIDTH, PLAIN},
    {LAYER(ffn_up), IN_DENSE, "ffn_up.weight", "mlp.up_proj.weight", FFN_WIDTH, WIDTH, PLAIN},
    {LAYER(ffn_down), IN_DENSE, "ffn_down.weight", "mlp.down_proj.weight", WIDTH, FFN_WIDTH, PLAIN},

    {LAYER(router), IN_MIXTURE, "ffn_gate_inp.weight", "mlp.gate.weight", EXPERTS, WIDTH, UNQUANTISED},
    {LAYER(experts_gate), IN_MIXTURE, "ffn_gate_exps.weight", "gate_proj.weight", EXPERT_WIDTH, WIDTH, STACKED},
    {LAYER(experts_up), IN_MIXTURE, "ffn_up_exps.weight", "up_proj.weight", EXPERT_WIDTH, WIDTH, STACKED},
    {LAYER(experts_down), IN_MIXTURE, "ffn_down_exps.weight", "down_proj.weight", WIDTH, EXPERT_WIDTH, STACKED},
    {LAYER(shared_router), IN_SHARING_MIXTURE, "ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight", ONE, WIDTH,
     PLAIN},
    {LAYER(ffn_gate), IN_SHARING_MIXTURE, "ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight", FFN_WIDTH,
     WIDTH, PLAIN},
    {LAYER(ffn_up), IN_SHARING_MIXTURE, "ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight", FFN_WIDTH, WIDTH,
     PLAIN},
    {LAYER(ffn_down), IN_SHARING_MIXTURE, "ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight", WIDTH,
     FFN_WIDTH, PLAIN},

    {LAYER(mixer_convolution.base), IN_DFLASH2, "attn_conv_base", "attention_conv.base_kernel", CONVOLUTION_TAPS, WIDTH,
     UNQUANTISED},
    {LAYER(mixer_convolution.projection), IN_DFLASH2, "attn_conv_proj.weight",
     "attention_conv.kernel_projection.weight", CONVOLUTION_WEIGHTS, WIDTH, PLAIN},
    {LAYER(ffn_convolution.base), IN_DFLASH2, "ffn_conv_base", "mlp_conv.base_kernel", CONVOLUTION_TAPS, WIDTH,
     UNQUANTISED},
    {LAYER(ffn_convolution.projection), IN_DFLASH2, "ffn_conv_proj.weight", "mlp_conv.kernel_projection.weight",
     CONVOLUTION_WEIGHTS, WIDTH, PLAIN},
    {0},
};

const Join JOINS[] = {
    {"attn_qkv.weight", IN_ATTENTION, false, 3, {LAYER(query), LAYER(key), LAYER(value)}},
    {"attn_qkv.bias", IN_BIASED_ATTENTION, true, 3, {LAYER(query_bias), LAYER(key_bias), LAYER(value_bias)}},
    {"attn_qkv_gate.weight", IN_GDN, false, 2, {LAYER(gdn_qkv), LAYER(gdn_gate)}},
    {"ssm_beta_alpha.weight", IN_GDN, false, 2, {LAYER(gdn_beta), LAYER(gdn_alpha)}},
    {0},
};

bool role_is_in(const Checkpoint *checkpoint, int layer, Place place) {
    const Family family = checkpoint->config.family;
    const bool attends = checkpoint->config.mixers[layer] == MIXER_ATTENTION;
    const bool here[PLACE_LIMIT] = {
        [IN_ALL] = true,
        [IN_QWEN35] = family == FAMILY_QWEN35,
        [IN_OLDER] = family != FAMILY_QWEN35,
        [IN_ATTENTION] = attends,
        [IN_BIASED_ATTENTION] = attends && family == FAMILY_QWEN2,
        [IN_NORMED_ATTENTION] = attends && (family == FAMILY_QWEN3 || family == FAMILY_QWEN35),
        [IN_GDN] = !attends,
        [IN_DENSE] = !checkpoint->config.experts.count,
        [IN_MIXTURE] = checkpoint->config.experts.count,
        [IN_SHARING_MIXTURE] = checkpoint->config.experts.count && checkpoint->config.ffn_width,
        [IN_MODEL] = checkpoint->kind == CHECKPOINT_MODEL,
        [IN_MTP] = checkpoint->kind == CHECKPOINT_MTP,
        [IN_DFLASH] = checkpoint->kind == CHECKPOINT_DFLASH,
        [IN_DFLASH2] = checkpoint->dflash.selector_candidates > 0,
    };
    return here[place];
}

Tensor role_describe(const Checkpoint *checkpoint, const Role *role) {
    const ModelConfig *config = &checkpoint->config;
    const AttentionConfig *attention = &config->attention;
    const DflashConfig *dflash = &checkpoint->dflash;
    const int extents[EXTENT_LIMIT] = {
        [ONE] = 1,
        [WIDTH] = config->width,
        [FFN_WIDTH] = config->ffn_width,
        [EXPERTS] = config->experts.count,
        [EXPERT_WIDTH] = config->experts.width,
        [VOCABULARY] = config->vocabulary,
        [HEAD_DIM] = attention->head_dim,
        [QUERIES] = (attention->gated ? 2 : 1) * attention->heads * attention->head_dim,
        [KEYS] = attention->kv_heads * attention->head_dim,
        [ATTENDED] = attention->heads * attention->head_dim,
        [GDN_CHANNELS] = gdn_channels(&config->gdn),
        [GDN_VALUES] = config->gdn.value_heads * config->gdn.value_dim,
        [GDN_HEADS] = config->gdn.value_heads,
        [GDN_VALUE_DIM] = config->gdn.value_dim,
        [GDN_TAPS] = config->gdn.conv_taps,
        [FUSED] = (checkpoint->kind == CHECKPOINT_MTP ? 2 : dflash->tap_count) * config->width,
        [CONVOLUTION_TAPS] = 2 * dflash->conv_taps,
        [CONVOLUTION_WEIGHTS] = dflash_convolution_weights(dflash, config->width),
        [SELECTOR_RANK] = dflash->selector_rank,
    };
    const bool in_gguf = checkpoint->gguf != NULL;
    Tensor tensor = {.rows = extents[role->rows], .columns = extents[role->columns]};
    if (role->quirk == STACKED) {
        tensor.stack.rows = tensor.rows;
        tensor.rows *= config->experts.count;
    }
    if (role->quirk == NORM && !in_gguf && config->family == FAMILY_QWEN35)
        tensor.transform = VALUES_PLUS_ONE;
    if (role->quirk == DECAY_RATE && !in_gguf)
        tensor.transform = VALUES_NEGATIVE_EXP;
    if (role->quirk == ROTATED && in_gguf && config->family == FAMILY_LLAMA)
        tensor.interleaved_head = config->attention.head_dim;
    return tensor;
}

static bool lists_matrix(const Role *roles, const char *name) {
    for (const Role *role = roles; role->gguf_name; role++)
        if (strcmp(name, role->gguf_name) == 0)
            return role->rows != ONE && role->quirk != UNQUANTISED;
    return false;
}

bool role_names_matrix(const char *gguf_name) {
    int prefix = 0;
    sscanf(gguf_name, "blk.%*[0-9].%n", &prefix);
    const char *name = gguf_name + prefix;
    for (const Join *join = JOINS; prefix && join->name; join++)
        if (strcmp(name, join->name) == 0)
            return !join->vectors;
    return lists_matrix(CHECKPOINT_ROLES, name) ||
           (prefix && (lists_matrix(LAYER_ROLES, name) || strcmp(name, JOINED_EXPERTS) == 0));
}

bool role_walk_next(const Checkpoint *checkpoint, RoleWalk *walk) {
    do {
        walk->layer = walk->role ? walk->layer : -1;
        walk->role = walk->role ? walk->role + 1 : CHECKPOINT_ROLES;
        if (!walk->role->gguf_name) {
            walk->role = LAYER_ROLES;
            if (++walk->layer == checkpoint->config.layers)
                return false;
        }
        walk->tensor = role_tensor(walk->layer < 0 ? (const void *)checkpoint : &checkpoint->layers[walk->layer],
                                   walk->role->field);
    } while (!role_is_in(checkpoint, MAX(walk->layer, 0), walk->role->place) || !walk->tensor->file);
    if (walk->layer < 0 && checkpoint->kind != CHECKPOINT_MTP)
        snprintf(walk->gguf_name, sizeof walk->gguf_name, "%s", walk->role->gguf_name);
    else
        snprintf(walk->gguf_name, sizeof walk->gguf_name, "blk.%d.%s", checkpoint->first_block + MAX(walk->layer, 0),
                 walk->role->gguf_name);
    return true;
}
