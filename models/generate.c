/* Generation, as forward runs of a graph whose samples are consecutive tokens: a full batch for a part of the
 * prompt, and a batch of one for each new token. */
#include <shardweave/generate.h>

#include "base/guest.h"
#include "base/numbers.h"
#include "base/random.h"
#include "formats/ranks.h"
#include "formats/tokenizer/tokenizer.h"
#include "models/model.h"
#include "models/sample.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Enough for products to be limited by arithmetic and not by memory. Each token has its row of logits. */
enum { MOST_TOKENS_A_RUN = 64 };

struct sw_generator {
    sw_context *context;
    sw_graph *graph;
    sw_trainer *trainer;
    sw_kv_cache cache;
    int64_t vocabulary;
    int64_t batch; /* most tokens in a run */

    /* On rank 0 alone */
    float *logits; /* [batch, vocabulary] */
    const float *next_logits;
    sw_candidate *candidates; /* [vocabulary] */
};

/* ---- Creating ---- */

/* Frozen weights are gathered once and stay, as far as the memory budget allows. */
static sw_status declare(sw_generator *g, sw_model *model)
{
    SW_TRY(sw_graph_create(&g->graph));
    SW_TRY(model->family->declare(&model->config, &(sw_net){.graph = g->graph, .cache = &g->cache}));
    for (size_t i = 0; i < sw_graph_n_parameters(g->graph); i++)
        sw_freeze(g->graph, sw_graph_parameter(g->graph, i));
    return sw_graph_status(g->graph);
}

static sw_status prepare_here(sw_generator *g, sw_model *model, const sw_generator_options *options)
{
    int64_t most = model->info.positions;
    if (options->positions < 0)
        return sw_fail(SW_ERR_ARGUMENT, "sw_generator_options.positions is %" PRId64 "; it must be 0 or more",
                       options->positions);
    g->context = model->context;
    g->vocabulary = model->info.vocabulary;
    g->cache.length = options->positions ? sw_min(options->positions, most) : most;
    g->batch = sw_min(MOST_TOKENS_A_RUN, g->cache.length);
    SW_TRY(declare(g, model));
    if (sw_context_rank(g->context) != 0)
        return SW_OK;
    g->logits = calloc((size_t)(g->batch * g->vocabulary), sizeof *g->logits);
    g->candidates = calloc((size_t)g->vocabulary, sizeof *g->candidates);
    return g->logits && g->candidates ? sw_kv_cache_allocate(&g->cache, options->positions > 0)
                                      : sw_fail_memory("the logits");
}

/* The cache needs a run's tokens in one tile of one rank, whatever layout the settings ask for. `shares` is
 * zeroed, with one for each rank. */
static sw_status load(sw_generator *g, sw_model *model, const sw_generator_options *options, double *shares)
{
    sw_mesh *mesh = NULL;
    sw_status status = sw_agree(g->context, sw_mesh_create(g->context, "shard", &mesh));
    shares[0] = 1;
    const sw_trainer_options trainer = {.size = sizeof trainer,
                                        .batch = g->batch,
                                        .micro_batch = g->batch,
                                        .tiles = 1,
                                        .precision = options->precision,
                                        .seed = options->seed,
                                        .mesh = mesh,
                                        .shares = shares,
                                        .n_shares = (size_t)sw_context_n_ranks(g->context),
                                        .forward_only = true};
    if (status == SW_OK)
        status = sw_trainer_create(g->context, g->graph, &trainer, &g->trainer);
    sw_mesh_destroy(mesh);
    return status == SW_OK ? sw_model_load(model, g->trainer) : status;
}

sw_status sw_generator_create(sw_model *model, const sw_generator_options *options, sw_generator **generator)
{
    SW_AS_GUEST;
    if (generator)
        *generator = NULL;
    SW_TRY(sw_model_check_context(model));
    if (!generator)
        return sw_agree(model->context, sw_fail(SW_ERR_ARGUMENT, "sw_generator_create: generator is NULL"));
    sw_generator_options chosen;
    sw_generator *g = calloc(1, sizeof *g);
    double *shares = calloc((size_t)sw_context_n_ranks(model->context), sizeof *shares);
    sw_status status = sw_struct_import(&chosen, sizeof chosen, options, "sw_generator_options");
    if (status == SW_OK)
        status = g && shares ? prepare_here(g, model, &chosen) : sw_fail_memory("a generator");
    status = sw_agree(model->context, status);
    if (status == SW_OK && g && shares)
        status = load(g, model, &chosen, shares);
    free(shares);
    if (status == SW_OK)
        *generator = g;
    else
        sw_generator_destroy(g);
    return status;
}

void sw_generator_destroy(sw_generator *generator)
{
    if (!generator)
        return;
    sw_trainer_destroy(generator->trainer);
    sw_graph_destroy(generator->graph);
    sw_kv_cache_free(&generator->cache);
    free(generator->logits);
    free(generator->candidates);
    free(generator);
}

/* ---- Prompts ---- */

sw_status sw_prompt_encode(sw_tokenizer *tokenizer, const char *text, size_t bytes, const int32_t **ids,
                           size_t *n_ids)
{
    SW_TRY(sw_tokenizer_encode(tokenizer, text, bytes, true, ids, n_ids));
    size_t n_start = tokenizer->before.n;
    *n_ids -= tokenizer->after.n;
    if (n_start > 0 && *n_ids >= 2 * n_start && memcmp(*ids, *ids + n_start, n_start * sizeof **ids) == 0) {
        *ids += n_start;
        *n_ids -= n_start;
    }
    if (*n_ids == 0) {
        *ids = tokenizer->end != SW_NO_TOKEN ? &tokenizer->end : &tokenizer->special.separator;
        *n_ids = **ids != SW_NO_TOKEN;
    }
    return SW_OK;
}

/* ---- Checking a request ---- */

static sw_status check_prompt(const sw_generator *g, const sw_text_options *text)
{
    if (!text->prompt || text->n_prompt == 0)
        return sw_fail(SW_ERR_ARGUMENT, "the prompt is empty; it needs at least one token");
    if (text->n_prompt > (size_t)g->cache.length)
        return sw_fail(SW_ERR_ARGUMENT,
                       "the prompt has %zu tokens, but there are only %" PRId64 " positions; shorten it",
                       text->n_prompt, g->cache.length);
    for (size_t i = 0; i < text->n_prompt; i++)
        if (text->prompt[i] < 0 || text->prompt[i] >= g->vocabulary)
            return sw_fail(SW_ERR_ARGUMENT,
                           "token %zu of the prompt is %" PRId32 ", but the model's vocabulary has %" PRId64
                           "; use the model's own tokenizer",
                           i, text->prompt[i], g->vocabulary);
    return SW_OK;
}

static sw_status import_request(const sw_generator *g, const sw_text_options *theirs, sw_text_options *text)
{
    SW_TRY(sw_struct_import(text, sizeof *text, theirs, "sw_text_options"));
    if (!(text->temperature >= 0 && isfinite(text->temperature) && text->top_p >= 0 && text->top_p <= 1) ||
        text->top_k < 0 || text->max_tokens < 0)
        return sw_fail(SW_ERR_ARGUMENT,
                       "temperature is %g, top_k %" PRId64 ", top_p %g and max_tokens %" PRId64
                       "; each must be 0 or more, and top_p at most 1",
                       text->temperature, text->top_k, text->top_p, text->max_tokens);
    if (text->n_end_ids && !text->end_ids)
        return sw_fail(SW_ERR_ARGUMENT, "n_end_ids is %zu, but end_ids is NULL", text->n_end_ids);
    return check_prompt(g, text);
}

static uint64_t digest_request(const sw_text_options *text)
{
    uint64_t digest = sw_digest(text->stop != NULL, &text->max_tokens, sizeof text->max_tokens);
    digest = sw_digest(digest, text->prompt, text->n_prompt * sizeof *text->prompt);
    return text->n_end_ids ? sw_digest(digest, text->end_ids, text->n_end_ids * sizeof *text->end_ids)
                           : digest;
}

/* ---- Generating ---- */

/* Reads n tokens, of which the first is at `position`. */
static sw_status feed(sw_generator *g, const int32_t *ids, int64_t n, int64_t position)
{
    for (int64_t done = 0, count; done < n; done += count) {
        int32_t positions[MOST_TOKENS_A_RUN];
        count = sw_min(g->batch, n - done);
        for (int64_t i = 0; i < count; i++)
            positions[i] = (int32_t)(position + done + i);
        SW_TRY(sw_trainer_forward(g->trainer, count, (const void *[]){ids + done, positions},
                                  (void *[]){done + count == n ? g->logits : NULL}));
        g->next_logits = g->logits ? g->logits + (count - 1) * g->vocabulary : NULL;
    }
    return SW_OK;
}

static sw_status choose(sw_generator *g, const sw_text_options *text, int64_t position, int32_t *id)
{
    double draw = sw_random_unit(sw_random_named(text->seed, "sample"), (uint64_t)position);
    sw_status status =
        g->logits ? sw_sample(g->next_logits, g->vocabulary, text, draw, g->candidates, id) : SW_OK;
    SW_TRY(sw_agree(g->context, status));
    return sw_broadcast(g->context, id, sizeof *id);
}

static bool is_end(const sw_text_options *text, int32_t id)
{
    for (size_t i = 0; i < text->n_end_ids; i++)
        if (text->end_ids[i] == id)
            return true;
    return false;
}

/* Gives the caller a new token, and learns whether the caller ends the text there. */
static sw_status hand_over(sw_generator *g, const sw_text_options *text, int32_t id, bool *ends)
{
    SW_TRY(sw_agree(g->context, text->on_token ? text->on_token(text->user, id) : SW_OK));
    *ends = text->stop && *text->stop;
    return text->stop ? sw_broadcast(g->context, ends, sizeof *ends) : SW_OK;
}

static sw_status continue_prompt(sw_generator *g, const sw_text_options *text, sw_text_result *result)
{
    SW_TRY(feed(g, text->prompt, (int64_t)text->n_prompt, 0));
    for (int64_t position = (int64_t)text->n_prompt;; position++) {
        int32_t id = 0;
        SW_TRY(choose(g, text, position, &id));
        bool ends = is_end(text, id);
        if (!ends)
            SW_TRY(hand_over(g, text, id, &ends));
        if (ends) {
            result->end = SW_AT_END_TOKEN;
            return SW_OK;
        }
        if (++result->n_tokens == text->max_tokens || position == g->cache.length) {
            result->end = result->n_tokens == text->max_tokens ? SW_AT_MAX_TOKENS : SW_AT_LAST_POSITION;
            return SW_OK;
        }
        SW_TRY(feed(g, &id, 1, position));
    }
}

sw_status sw_generate(sw_generator *generator, const sw_text_options *options, sw_text_result *result)
{
    SW_AS_GUEST;
    if (!generator)
        return sw_fail(SW_ERR_ARGUMENT, "sw_generate: the generator is NULL");
    sw_text_options text;
    sw_text_result ours = {.size = sizeof ours};
    SW_TRY(sw_agree(generator->context, import_request(generator, options, &text)));
    SW_TRY(sw_ranks_compare(generator->context, digest_request(&text), "its prompt, max_tokens or end ids"));
    SW_TRY(continue_prompt(generator, &text, &ours));
    return result ? sw_struct_export(result, &ours, sizeof ours, "sw_text_result") : SW_OK;
}
