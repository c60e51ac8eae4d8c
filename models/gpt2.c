/* GPT-2, as transformers' GPT2LMHeadModel computes it. */
#include "base/numbers.h"
#include "models/family.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define PREFIX "transformer."
#define EMBEDDING PREFIX "wte.weight"
#define HEAD "lm_head.weight"

typedef sw_value *activation_fn(sw_graph *graph, sw_value *x);

typedef struct gpt2 {
    int64_t vocabulary, positions, width, inner_width, layers, heads;
    activation_fn *activation;
    double epsilon;
    double deviation; /* of the initial weights */
    double embedding_dropout, attention_dropout, residual_dropout;
    bool scale_by_head_size, scale_by_layer, tied;

    sw_net *net;
    sw_graph *graph;
} gpt2;

/* ---- The config ---- */

static activation_fn *read_activation(sw_config_file *config)
{
    static const struct {
        const char *name;
        activation_fn *apply;
    } activations[] = {
        {"gelu_new", sw_gelu_tanh},         {"gelu_fast", sw_gelu_tanh},
        {"gelu_accurate", sw_gelu_tanh},    {"gelu_pytorch_tanh", sw_gelu_tanh},
        {"gelu_python_tanh", sw_gelu_tanh}, {"gelu", sw_gelu},
        {"gelu_python", sw_gelu},
    };
    const char *name = sw_config_string(config, "activation_function", "gelu_new");
    for (size_t i = 0; i < SW_COUNT(activations); i++)
        if (strcmp(activations[i].name, name) == 0)
            return activations[i].apply;
    sw_config_refuse(config, SW_ERR_UNSUPPORTED, "activation_function",
                     "only GELU is supported, such as \"gelu_new\" or \"gelu\"");
    return NULL;
}

/* transformers takes four sizes under the names that other families use too, and then prefers those. */
static const char *either(const sw_config_file *config, const char *field, const char *alias)
{
    return sw_config_has(config, alias) ? alias : field;
}

/* reorder_and_upcast_attn needs nothing: it asks for attention scores in fp32, which they always are. */
static sw_status read_config(sw_config_file *config, gpt2 *m)
{
    const char *heads = either(config, "n_head", "num_attention_heads");
    const char *width = either(config, "n_embd", "hidden_size");
    const char *layers = either(config, "n_layer", "num_hidden_layers");
    const char *positions = either(config, "n_positions", "max_position_embeddings");

    m->vocabulary = sw_config_integer(config, "vocab_size", 50257, 1, SW_MAX_ROWS);
    m->positions = sw_config_integer(config, positions, 1024, 1, SW_MAX_ROWS);
    m->width = sw_config_integer(config, width, 768, 1, SW_MAX_WIDTH);
    m->layers = sw_config_integer(config, layers, 12, 1, SW_MAX_LAYERS);
    m->heads = sw_config_integer(config, heads, 12, 1, SW_MAX_WIDTH);
    m->inner_width = 4 * m->width;
    if (sw_config_has(config, "n_inner"))
        m->inner_width = sw_config_integer(config, "n_inner", m->inner_width, 1, SW_MAX_WIDTH);
    if (m->width % m->heads != 0)
        sw_config_refuse(config, SW_ERR_FORMAT, heads,
                         "the number of heads, %" PRId64 ", must divide %s, which is %" PRId64, m->heads,
                         width, m->width);

    m->activation = read_activation(config);
    m->epsilon = sw_config_real(config, "layer_norm_epsilon", 1e-5, FLT_MIN, 1);
    m->deviation = sw_config_real(config, "initializer_range", 0.02, 0, FLT_MAX);
    m->embedding_dropout = sw_family_dropout(config, "embd_pdrop", 0.1);
    m->attention_dropout = sw_family_dropout(config, "attn_pdrop", 0.1);
    m->residual_dropout = sw_family_dropout(config, "resid_pdrop", 0.1);
    m->scale_by_head_size = sw_config_boolean(config, "scale_attn_weights", true);
    m->scale_by_layer = sw_config_boolean(config, "scale_attn_by_inverse_layer_idx", false);
    m->tied = sw_config_boolean(config, "tie_word_embeddings", true);
    return sw_config_status(config);
}

static sw_status describe(sw_config_file *config, sw_model_info *info)
{
    gpt2 m = {0};
    SW_TRY(read_config(config, &m));
    info->vocabulary = m.vocabulary;
    info->positions = m.positions;
    return SW_OK;
}

/* ---- The layers ---- */

static sw_value *layer_norm(const gpt2 *m, const char *module, sw_value *x)
{
    sw_value *gain = sw_net_parameter(m->net, module, "weight", SW_SHAPE(m->width), sw_init_constant(1));
    sw_value *bias = sw_net_parameter(m->net, module, "bias", SW_SHAPE(m->width), sw_init_constant(0));
    return sw_layer_norm(m->graph, x, gain, bias, m->epsilon);
}

/* transformers' Conv1D: a linear layer whose weight is stored as [in, out]. */
static sw_value *dense(const gpt2 *m, const char *module, sw_value *x, int64_t out, double deviation,
                       sw_layer_split split)
{
    return sw_net_linear(m->net, module, x,
                         (sw_linear_options){out, deviation, split, .bias = true, .transposed = true});
}

/* The way back into the residual stream. Each layer has two, which start small so that their sum does not
 * grow with depth. */
static sw_value *project(const gpt2 *m, const char *module, sw_value *x, int64_t groups)
{
    x = dense(m, module, x, m->width, m->deviation / sqrt(2 * (double)m->layers),
              (sw_layer_split){SW_BY_INPUTS, .groups = groups});
    return sw_dropout(m->graph, x, sw_net_dropout_rate(m->net, m->residual_dropout));
}

static sw_value *attention(const gpt2 *m, int64_t layer, sw_value *x)
{
    double scale = m->scale_by_head_size ? 1 / sqrt((double)m->width / (double)m->heads) : 1;
    const sw_attention_options options = {
        .size = sizeof options,
        .heads = m->heads,
        .kv_heads = m->heads,
        .causal = true,
        .scale = m->scale_by_layer ? scale / (double)(layer + 1) : scale,
        .dropout = sw_net_dropout_rate(m->net, m->attention_dropout),
    };
    sw_value *qkv = dense(m, "attn.c_attn", x, 3 * m->width, m->deviation,
                          (sw_layer_split){SW_BY_OUTPUTS, m->heads, .sections = 3});
    return project(m, "attn.c_proj", sw_net_packed_attention(m->net, qkv, &options), m->heads);
}

static sw_value *mlp(const gpt2 *m, sw_value *x)
{
    x = dense(m, "mlp.c_fc", x, m->inner_width, m->deviation, (sw_layer_split){.by = SW_BY_OUTPUTS});
    return project(m, "mlp.c_proj", m->activation(m->graph, x), m->inner_width);
}

static sw_value *block(const gpt2 *m, int64_t layer, sw_value *x)
{
    sw_net_enter_block(m->net, PREFIX "h.", layer);
    x = sw_add(m->graph, x, attention(m, layer, layer_norm(m, "ln_1", x)));
    return sw_add(m->graph, x, mlp(m, layer_norm(m, "ln_2", x)));
}

/* ---- The model ---- */

static sw_status declare(sw_config_file *config, sw_net *net)
{
    sw_graph *graph = net->graph;
    gpt2 m = {.net = net, .graph = graph};
    SW_TRY(read_config(config, &m));
    sw_init normal = sw_init_normal(0, m.deviation);

    sw_value *ids = sw_net_begin(net);
    sw_value *wte = sw_net_vocabulary(net, EMBEDDING, SW_SHAPE(m.vocabulary, m.width), normal);
    sw_value *wpe = sw_parameter(graph, PREFIX "wpe.weight", SW_SHAPE(m.positions, m.width), normal);
    sw_value *x = sw_embedding(graph, wte, ids);
    x = sw_add(graph, x, sw_embedding(graph, wpe, sw_net_positions(net)));
    x = sw_dropout(graph, x, sw_net_dropout_rate(net, m.embedding_dropout));

    for (int64_t layer = 0; layer < m.layers; layer++)
        x = block(&m, layer, x);

    sw_net_enter_head(net, PREFIX);
    x = layer_norm(&m, "ln_f", x);
    sw_value *head = m.tied ? wte : sw_net_vocabulary(net, HEAD, SW_SHAPE(m.vocabulary, m.width), normal);
    return sw_net_end(net, x, head);
}

/* Older files hold each layer's causal mask as h.N.attn.bias and h.N.attn.masked_bias. */
static bool is_buffer(const char *name)
{
    if (strncmp(name, "h.", 2) != 0)
        return false;
    const char *rest = name + 2 + strspn(name + 2, "0123456789");
    return strcmp(rest, ".attn.bias") == 0 || strcmp(rest, ".attn.masked_bias") == 0;
}

const sw_family sw_gpt2_family = {
    .model_type = "gpt2",
    .architecture = "GPT2LMHeadModel",
    .prefix = PREFIX,
    .embedding = EMBEDDING,
    .head = HEAD,
    .describe = describe,
    .declare = declare,
    .is_buffer = is_buffer,
};
