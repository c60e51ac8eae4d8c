/* Llama and its kin, as transformers computes them: Llama 2 and 3, SmolLM2, Mistral, Qwen2 and Qwen3. */
#include "base/numbers.h"
#include "models/family.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define PREFIX "model."
#define EMBEDDING PREFIX "embed_tokens.weight"
#define HEAD "lm_head.weight"

typedef struct llama {
    int64_t vocabulary, positions, width, inner_width, layers, heads, kv_heads, head_dim;
    int64_t padding_id; /* -1 for none */
    bool qkv_bias, output_bias, mlp_bias, qk_norm, tied;
    double epsilon;
    double deviation; /* of the initial weights */
    double attention_dropout;
    sw_rope_options rope;
    double rope_gain; /* YaRN's factor on both queries and keys */
    int64_t window;   /* of the layers that slide; 0 for none */
    bool slides[SW_MAX_LAYERS];

    sw_net *net;
    sw_graph *graph;
} llama;

/* ---- The network ---- */

static sw_value *linear(const llama *m, const char *module, sw_value *x, int64_t out, bool bias,
                        sw_layer_split split)
{
    return sw_net_linear(m->net, module, x, (sw_linear_options){out, m->deviation, split, .bias = bias});
}

static sw_value *rms_norm(const llama *m, const char *module, sw_value *x, int64_t width)
{
    sw_value *gain = sw_net_parameter(m->net, module, "weight", SW_SHAPE(width), sw_init_constant(1));
    return sw_rms_norm(m->graph, x, gain, m->epsilon);
}

static sw_value *norm_each_head(const llama *m, const char *module, sw_value *x, int64_t heads)
{
    x = rms_norm(m, module, sw_reshape(m->graph, x, SW_SHAPE(-1, heads, m->head_dim)), m->head_dim);
    return sw_reshape(m->graph, x, SW_SHAPE(-1, heads * m->head_dim));
}

static sw_value *attention(const llama *m, int64_t layer, sw_value *x)
{
    const sw_layer_split by_heads = {SW_BY_OUTPUTS, .groups = m->kv_heads};
    sw_value *q = linear(m, "self_attn.q_proj", x, m->heads * m->head_dim, m->qkv_bias, by_heads);
    sw_value *k = linear(m, "self_attn.k_proj", x, m->kv_heads * m->head_dim, m->qkv_bias, by_heads);
    sw_value *v = linear(m, "self_attn.v_proj", x, m->kv_heads * m->head_dim, m->qkv_bias, by_heads);
    if (m->qk_norm) {
        q = norm_each_head(m, "self_attn.q_norm", q, m->heads);
        k = norm_each_head(m, "self_attn.k_norm", k, m->kv_heads);
    }
    q = sw_net_rope(m->net, q, &m->rope);
    k = sw_net_rope(m->net, k, &m->rope);

    const sw_attention_options options = {
        .size = sizeof options,
        .heads = m->heads,
        .kv_heads = m->kv_heads,
        .causal = true,
        .window = m->slides[layer] ? m->window : 0,
        .scale = m->rope_gain * m->rope_gain / sqrt((double)m->head_dim),
        .dropout = sw_net_dropout_rate(m->net, m->attention_dropout),
    };
    return linear(m, "self_attn.o_proj", sw_net_attention(m->net, q, k, v, &options), m->width,
                  m->output_bias, (sw_layer_split){SW_BY_INPUTS, .groups = m->kv_heads});
}

static sw_value *mlp(const llama *m, sw_value *x)
{
    const sw_layer_split by_outputs = {.by = SW_BY_OUTPUTS}, by_inputs = {.by = SW_BY_INPUTS};
    sw_value *gate = linear(m, "mlp.gate_proj", x, m->inner_width, m->mlp_bias, by_outputs);
    sw_value *up = linear(m, "mlp.up_proj", x, m->inner_width, m->mlp_bias, by_outputs);
    return linear(m, "mlp.down_proj", sw_swiglu(m->graph, gate, up), m->width, m->mlp_bias, by_inputs);
}

static sw_value *block(const llama *m, int64_t layer, sw_value *x)
{
    sw_net_enter_block(m->net, PREFIX "layers.", layer);
    x = sw_add(m->graph, x, attention(m, layer, rms_norm(m, "input_layernorm", x, m->width)));
    return sw_add(m->graph, x, mlp(m, rms_norm(m, "post_attention_layernorm", x, m->width)));
}

static sw_status network(const llama *m)
{
    sw_shape table = SW_SHAPE(m->vocabulary, m->width);
    sw_init normal = sw_init_normal(0, m->deviation);

    sw_value *ids = sw_net_begin(m->net);
    sw_value *embedding = sw_net_vocabulary(m->net, EMBEDDING, table, normal);
    sw_value *x = sw_net_embedding(m->net, embedding, ids, m->padding_id);

    for (int64_t layer = 0; layer < m->layers; layer++)
        x = block(m, layer, x);

    sw_net_enter_head(m->net, PREFIX);
    x = rms_norm(m, "norm", x, m->width);
    return sw_net_end(m->net, x, m->tied ? embedding : sw_net_vocabulary(m->net, HEAD, table, normal));
}

/* ---- The config: rotary embedding ---- */

static double required_real(sw_config_file *config, const char *field, double low)
{
    if (!sw_config_has(config, field))
        sw_config_refuse(config, SW_ERR_FORMAT, field, "this rope_type needs it");
    return sw_config_real(config, field, 1, low, FLT_MAX);
}

/* For fields that may be null. */
static double optional_real(sw_config_file *config, const char *field, double fallback, double low)
{
    return sw_config_has(config, field) ? sw_config_real(config, field, fallback, low, FLT_MAX) : fallback;
}

static void read_llama3_scaling(sw_config_file *scaling, int64_t original_length, llama *m)
{
    m->rope.factor = required_real(scaling, "factor", 1);
    m->rope.original_length = original_length;
    m->rope.low_turns = required_real(scaling, "low_freq_factor", 0);
    m->rope.high_turns = required_real(scaling, "high_freq_factor", 0);
    if (m->rope.high_turns <= m->rope.low_turns)
        sw_config_refuse(scaling, SW_ERR_FORMAT, "high_freq_factor", "it must be above low_freq_factor");
}

/* The pair, as a real number, that turns so many times in `length` positions. */
static double pair_that_turns(const llama *m, double turns, int64_t length)
{
    return (double)m->head_dim / 2 * log((double)length / (2 * M_PI * turns)) / log(m->rope.theta);
}

static void read_yarn_scaling(sw_config_file *scaling, int64_t original_length, llama *m)
{
    m->rope.factor = optional_real(scaling, "factor", (double)m->positions / (double)original_length, 1);
    double first = pair_that_turns(m, optional_real(scaling, "beta_fast", 32, FLT_MIN), original_length);
    double last = pair_that_turns(m, optional_real(scaling, "beta_slow", 1, FLT_MIN), original_length);
    bool whole_pairs = sw_config_boolean(scaling, "truncate", true);
    m->rope.ramp_begin = fmax(whole_pairs ? floor(first) : first, 0);
    m->rope.ramp_end = fmin(whole_pairs ? ceil(last) : last, (double)m->head_dim - 1);
    if (m->rope.ramp_end == m->rope.ramp_begin)
        m->rope.ramp_end += 0.001;
    if (!(m->rope.ramp_begin < m->rope.ramp_end))
        sw_config_refuse(scaling, SW_ERR_FORMAT, "beta_fast",
                         "with beta_slow and original_max_position_embeddings it leaves YaRN no range");

    double growth = 0.1 * log(m->rope.factor);
    double over = optional_real(scaling, "mscale", 0, 0),
           under = optional_real(scaling, "mscale_all_dim", 0, 0);
    double gain = over > 0 && under > 0 ? (1 + over * growth) / (1 + under * growth) : 1 + growth;
    m->rope_gain = optional_real(scaling, "attention_factor", gain, FLT_MIN);
}

static void refuse_partial_rotation(sw_config_file *config)
{
    if (optional_real(config, "partial_rotary_factor", 1, 0) != 1)
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "partial_rotary_factor", "only whole heads are rotated");
}

/* Older configs have rope_theta and rope_scaling, newer ones rope_parameters. */
static void read_rope(sw_config_file *config, llama *m)
{
    const char *field = sw_config_enables(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    sw_config_file scaling = {.path = config->path, .fields = json_object_get(config->fields, field)};
    if (sw_config_enables(config, field) && !json_is_object(scaling.fields))
        sw_config_refuse(config, SW_ERR_FORMAT, field, "it must be an object");
    if (sw_config_has(&scaling, "full_attention") || sw_config_has(&scaling, "sliding_attention"))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, field, "all layers must rotate alike");
    if (sw_config_enables(config, "rope_interleaved"))
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "rope_interleaved", "element i pairs with i + d/2 only");
    refuse_partial_rotation(config);
    refuse_partial_rotation(&scaling);

    sw_config_file *has_theta = sw_config_has(&scaling, "rope_theta") ? &scaling : config;
    m->rope = (sw_rope_options){.size = sizeof m->rope,
                                .head_dim = m->head_dim,
                                .theta = sw_config_real(has_theta, "rope_theta", 10000, 1, FLT_MAX)};
    m->rope_gain = 1;

    const char *original = "original_max_position_embeddings";
    int64_t length = sw_config_integer(sw_config_has(config, original) ? config : &scaling, original,
                                       m->positions, 1, SW_MAX_ROWS);
    const char *type_field = sw_config_has(&scaling, "rope_type") ? "rope_type" : "type";
    const char *type = sw_config_string(&scaling, type_field, "default");
    if (strcmp(type, "linear") == 0)
        m->rope.factor = required_real(&scaling, "factor", 1);
    else if (strcmp(type, "llama3") == 0)
        read_llama3_scaling(&scaling, length, m);
    else if (strcmp(type, "yarn") == 0)
        read_yarn_scaling(&scaling, length, m);
    /* Dynamic scaling sets in past max_position_embeddings, where no sequence goes. */
    else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0)
        sw_config_refuse(&scaling, SW_ERR_UNSUPPORTED, type_field,
                         "RoPE's scaling must be one of: default, linear, dynamic, llama3, yarn");
    sw_error_keep(&config->error, sw_config_status(&scaling));
}

/* ---- The config: sliding windows ---- */

/* The layers from `first` on slide, unless layer_types says which. */
static void read_window(sw_config_file *config, bool enabled, int64_t first, llama *m)
{
    if (enabled && !json_is_null(json_object_get(config->fields, "sliding_window")))
        m->window = sw_config_integer(config, "sliding_window", 4096, 1, INT32_MAX);
    const json_t *types = json_object_get(config->fields, "layer_types");
    bool listed = sw_config_has(config, "layer_types");
    if (listed && (int64_t)json_array_size(types) != m->layers)
        sw_config_refuse(config, SW_ERR_FORMAT, "layer_types", "it must list %" PRId64 " layers", m->layers);
    for (int64_t layer = 0; layer < m->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, (size_t)layer));
        m->slides[layer] =
            m->window && (listed ? type && !strcmp(type, "sliding_attention") : layer >= first);
        if (listed && !m->slides[layer] && (!type || strcmp(type, "full_attention") != 0))
            sw_config_refuse(
                config, SW_ERR_UNSUPPORTED, "layer_types",
                "each must be full_attention or, if a sliding window is in use, sliding_attention");
    }
}

static void read_qwen_window(sw_config_file *config, llama *m)
{
    read_window(config, sw_config_boolean(config, "use_sliding_window", false),
                sw_config_integer(config, "max_window_layers", 28, 0, INT32_MAX), m);
}

/* ---- The config: what all share ---- */

/* `fallback` stands for a field that is absent, and `derived` for one that is null or has no fallback. */
static int64_t read_size(sw_config_file *config, const char *field, int64_t fallback, int64_t derived)
{
    if (json_is_null(json_object_get(config->fields, field)))
        return derived;
    return sw_config_integer(config, field, fallback ? fallback : derived, 1, SW_MAX_WIDTH);
}

/* `m` comes with the sizes that its model_type has by default. */
static void read_sizes(sw_config_file *config, llama *m)
{
    m->vocabulary = sw_config_integer(config, "vocab_size", m->vocabulary, 1, SW_MAX_ROWS);
    m->positions = sw_config_integer(config, "max_position_embeddings", m->positions, 1, SW_MAX_ROWS);
    m->width = sw_config_integer(config, "hidden_size", 4096, 1, SW_MAX_WIDTH);
    m->inner_width = sw_config_integer(config, "intermediate_size", m->inner_width, 1, SW_MAX_WIDTH);
    m->layers = sw_config_integer(config, "num_hidden_layers", 32, 1, SW_MAX_LAYERS);
    m->heads = sw_config_integer(config, "num_attention_heads", 32, 1, SW_MAX_WIDTH);
    m->kv_heads = read_size(config, "num_key_value_heads", m->kv_heads, m->heads);
    m->head_dim = read_size(config, "head_dim", m->head_dim, m->width / m->heads);
    if (m->heads % m->kv_heads != 0)
        sw_config_refuse(config, SW_ERR_FORMAT, "num_key_value_heads",
                         "the number of key heads, %" PRId64
                         ", must divide num_attention_heads, which is %" PRId64,
                         m->kv_heads, m->heads);
    if (m->head_dim == 0 || m->head_dim % 2 != 0 || m->heads * m->head_dim > SW_MAX_WIDTH)
        sw_config_refuse(config, SW_ERR_FORMAT, "head_dim",
                         "a head has %" PRId64
                         " elements, which must be even, positive, and at most %d in all",
                         m->head_dim, SW_MAX_WIDTH);
}

/* pretraining_tp needs nothing: it only ever changed the order of sums. */
static void read_common(sw_config_file *config, llama *m)
{
    read_sizes(config, m);
    read_rope(config, m);
    const char *activation = sw_config_string(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "hidden_act", "only \"silu\" is supported");
    m->epsilon = sw_config_real(config, "rms_norm_eps", 1e-6, FLT_MIN, 1);
    m->deviation = sw_config_real(config, "initializer_range", 0.02, 0, FLT_MAX);
    m->tied = sw_config_boolean(config, "tie_word_embeddings", false);
    if (sw_config_has(config, "attention_dropout"))
        m->attention_dropout = sw_family_dropout(config, "attention_dropout", 0);

    m->padding_id = -1;
    if (sw_config_has(config, "pad_token_id")) { /* a negative one counts from the end */
        int64_t id = sw_config_integer(config, "pad_token_id", 0, -m->vocabulary, m->vocabulary - 1);
        m->padding_id = id < 0 ? id + m->vocabulary : id;
    }
}

/* ---- The config: where the kin differ ---- */

static void read_llama(sw_config_file *config, llama *m)
{
    *m = (llama){.vocabulary = 32000, .positions = 2048, .inner_width = 11008};
    read_common(config, m);
    m->qkv_bias = m->output_bias = sw_config_boolean(config, "attention_bias", false);
    m->mlp_bias = sw_config_boolean(config, "mlp_bias", false);
    read_window(config, false, 0, m);
    /* transformers would train without this window and generate with it. */
    if (optional_real(config, "sliding_window", INFINITY, 0) < (double)m->positions)
        sw_config_refuse(config, SW_ERR_UNSUPPORTED, "sliding_window",
                         "a llama has none; remove it, or make the model_type mistral");
}

static void read_mistral(sw_config_file *config, llama *m)
{
    *m = (llama){.vocabulary = 32000, .positions = 131072, .inner_width = 14336, .kv_heads = 8};
    read_common(config, m);
    read_window(config, true, 0, m);
}

static void read_qwen2(sw_config_file *config, llama *m)
{
    *m = (llama){.vocabulary = 151936, .positions = 32768, .inner_width = 22016, .kv_heads = 32};
    read_common(config, m);
    m->qkv_bias = true;
    read_qwen_window(config, m);
}

static void read_qwen3(sw_config_file *config, llama *m)
{
    *m = (llama){
        .vocabulary = 151936, .positions = 32768, .inner_width = 22016, .kv_heads = 32, .head_dim = 128};
    read_common(config, m);
    m->qkv_bias = m->output_bias = sw_config_boolean(config, "attention_bias", false);
    m->qk_norm = true;
    read_qwen_window(config, m);
}

/* ---- The families ---- */

static sw_status read_config(sw_config_file *config, llama *m)
{
    const char *type = sw_config_string(config, "model_type", "");
    if (strcmp(type, sw_mistral_family.model_type) == 0)
        read_mistral(config, m);
    else if (strcmp(type, sw_qwen2_family.model_type) == 0)
        read_qwen2(config, m);
    else if (strcmp(type, sw_qwen3_family.model_type) == 0)
        read_qwen3(config, m);
    else
        read_llama(config, m);
    return sw_config_status(config);
}

static sw_status describe(sw_config_file *config, sw_model_info *info)
{
    llama m;
    SW_TRY(read_config(config, &m));
    info->vocabulary = m.vocabulary;
    info->positions = m.positions;
    return SW_OK;
}

static sw_status declare(sw_config_file *config, sw_net *net)
{
    llama m;
    SW_TRY(read_config(config, &m));
    m.net = net;
    m.graph = net->graph;
    return network(&m);
}

/* Older files hold RoPE's frequencies, for each layer or once. */
static bool is_buffer(const char *name)
{
    const char *found = strstr(name, "rotary_emb.");
    return found && strcmp(found, "rotary_emb.inv_freq") == 0;
}

#define KIN(type, class)                                                                                     \
    {                                                                                                        \
        type, class, PREFIX, EMBEDDING, HEAD, describe, declare, is_buffer                                   \
    }

const sw_family sw_llama_family = KIN("llama", "LlamaForCausalLM");
const sw_family sw_mistral_family = KIN("mistral", "MistralForCausalLM");
const sw_family sw_qwen2_family = KIN("qwen2", "Qwen2ForCausalLM");
const sw_family sw_qwen3_family = KIN("qwen3", "Qwen3ForCausalLM");
