/* shardweave generate */
#include "base/clock.h"
#include "cli/job.h"
#include "cli/print.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef struct generation {
    sw_tokenizer *tokenizer;
    sw_generator *generator;
    const char *prompt;
    sw_text_options text;
    int32_t separator;
    double first_token_s; /* 0 until there is one */
} generation;

static sw_status print(const char *text, size_t bytes)
{
    if (fwrite(text, 1, bytes, stdout) != bytes || fflush(stdout) != 0)
        return sw_fail(SW_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return SW_OK;
}

static sw_status print_token(void *user, int32_t id)
{
    generation *g = user;
    const char *text;
    size_t bytes;
    if (g->first_token_s == 0)
        g->first_token_s = sw_now_s();
    SW_TRY(sw_tokenizer_decode(g->tokenizer, id, &text, &bytes));
    return print(text, bytes);
}

/* The prompt appears as it was typed, but the decoder must see it too, to know that the text has begun. */
static sw_status print_prompt(generation *g)
{
    const char *text;
    size_t bytes;
    for (size_t i = 0; *g->prompt && i < g->text.n_prompt; i++)
        SW_TRY(sw_tokenizer_decode(g->tokenizer, g->text.prompt[i], &text, &bytes));
    return print(g->prompt, strlen(g->prompt));
}

static sw_status print_end(generation *g)
{
    SW_TRY(print_token(g, SW_END_OF_TEXT));
    return print("\n", 1);
}

static sw_status check_prompt(const cli_job *job, const sw_text_options *text)
{
    const sw_model_info *model = &job->model_info;
    if (text->n_prompt > (size_t)model->positions)
        return sw_fail(SW_ERR_SETTING,
                       "--prompt has %zu tokens, but the model '%s' has only %" PRId64
                       " positions; shorten it",
                       text->n_prompt, job->flags.model, model->positions);
    for (size_t i = 0; i < text->n_prompt; i++)
        if (text->prompt[i] >= model->vocabulary)
            return sw_fail(SW_ERR_FORMAT,
                           "the tokenizer of '%s' gives the id %" PRId32
                           ", but its config.json has a vocabulary of %" PRId64
                           "; they belong to different models",
                           job->flags.model, text->prompt[i], model->vocabulary);
    return SW_OK;
}

static sw_status read_request(cli_job *job, generation *g)
{
    const cli_flags *flags = &job->flags;
    if (!(flags->top_p > 0 && flags->top_p <= 1))
        return sw_fail(SW_ERR_SETTING, "--top-p is %g; it must be above 0 and at most 1", flags->top_p);
    sw_tokenizer_info tokens = {.size = sizeof tokens};
    SW_TRY(sw_tokenizer_open(flags->model, &g->tokenizer));
    SW_TRY(sw_tokenizer_describe(g->tokenizer, &tokens));
    sw_text_options *text = &g->text;
    *text = (sw_text_options){.size = sizeof *text,
                              .max_tokens = flags->max_tokens,
                              .end_ids = tokens.end_ids,
                              .n_end_ids = tokens.n_end_ids,
                              .temperature = flags->temperature,
                              .top_k = flags->top_k,
                              .top_p = flags->top_p,
                              .seed = (uint64_t)flags->seed,
                              .on_token = job->rank == 0 ? print_token : NULL,
                              .user = g};
    g->prompt = flags->prompt ? flags->prompt : "";
    if (sw_tokenizer_encode(g->tokenizer, g->prompt, strlen(g->prompt), true, &text->prompt,
                            &text->n_prompt) != SW_OK)
        return sw_fail(SW_ERR_SETTING, "--prompt: %s", sw_last_error());
    if (text->n_prompt == 0 && tokens.separator < 0)
        return sw_fail(SW_ERR_SETTING, "the model '%s' has no start token, so it needs a --prompt",
                       flags->model);
    if (text->n_prompt == 0) { /* as a document starts in training */
        g->separator = tokens.separator;
        text->prompt = &g->separator;
        text->n_prompt = 1;
    }
    return check_prompt(job, text);
}

static void summarise(const cli_job *job, const generation *g, const sw_text_result *result, double start_s)
{
    if (result->end == SW_AT_LAST_POSITION)
        cli_say("note: the text ends here because the model has only %" PRId64 " positions",
                job->model_info.positions);
    int64_t n_timed = result->n_tokens - (result->end != SW_AT_END_TOKEN); /* runs since the first token */
    if (n_timed > 0)
        cli_say("read %zu tokens in %.2f s, and generated %" PRId64 " at %.1f tokens/s", g->text.n_prompt,
                g->first_token_s - start_s, result->n_tokens,
                (double)n_timed / (sw_now_s() - g->first_token_s));
}

static sw_status generate(cli_job *job, generation *g)
{
    const cli_flags *flags = &job->flags;
    bool prints = job->rank == 0;
    SW_TRY(cli_job_open_model(job));
    SW_TRY(sw_agree(job->context, read_request(job, g)));
    int64_t n_prompt = (int64_t)g->text.n_prompt, room = job->model_info.positions - n_prompt;
    const sw_generator_options options = {
        .size = sizeof options,
        .positions = n_prompt + (flags->max_tokens < room ? flags->max_tokens : room),
        .precision = (sw_precision)flags->precision,
        .seed = (uint64_t)flags->seed,
    };
    SW_TRY(sw_generator_create(job->model, &options, &g->generator));
    if (prints && !job->model_info.has_weights)
        cli_say("note: '%s' has no weights, so the model has random weights", flags->model);

    double start_s = sw_now_s();
    sw_text_result result = {.size = sizeof result};
    SW_TRY(sw_agree(job->context, prints ? print_prompt(g) : SW_OK));
    if (flags->max_tokens > 0)
        SW_TRY(sw_generate(g->generator, &g->text, &result));
    SW_TRY(sw_agree(job->context, prints ? print_end(g) : SW_OK));
    if (prints)
        summarise(job, g, &result, start_s);
    return SW_OK;
}

sw_status cli_generate(cli_job *job)
{
    generation g = {0};
    sw_status status = generate(job, &g);
    if (status == SW_ERR_PEER_LOST) /* the job is about to be aborted */
        return status;
    sw_generator_destroy(g.generator);
    sw_tokenizer_destroy(g.tokenizer);
    return status;
}
