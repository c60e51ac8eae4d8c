/* shardweave generate */
#include "base/clock.h"
#include "base/list.h"
#include "cli/common/print.h"
#include "cli/common/terminal.h"
#include "cli/job/job.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINE_BYTES = 1 << 20, DIALOGUE_POSITIONS = 4096 };

typedef struct generation {
    cli_job *job;
    bool prints; /* only rank 0 does */
    bool is_on_terminal;

    sw_generator *generator;
    int64_t positions; /* that the generator has */
    sw_text_options text;
    double first_token_s; /* 0 until there is one */

    sw_tokenizer *tokenizer; /* without --chat */
    sw_dialogue *dialogue;   /* with it */
    SW_LIST(char) line;
} generation;

/* ---- Output ---- */

/* A terminal would obey the control characters that a model writes, so it is shown '?' for them. */
static sw_status print(void *user, const char *text, size_t bytes)
{
    const generation *g = user;
    for (size_t at = 0; g->prints && at < bytes;) {
        cli_character character = cli_first_character(text + at, bytes - at);
        if (character.is_printable || !g->is_on_terminal || text[at] == '\n' || text[at] == '\t')
            fwrite(text + at, 1, character.bytes, stdout);
        else
            putchar('?');
        at += character.bytes;
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return sw_fail(SW_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    return SW_OK;
}

static sw_status print_new_text(void *user, const char *text, size_t bytes)
{
    generation *g = user;
    if (g->first_token_s == 0)
        g->first_token_s = sw_now_s();
    return print(g, text, bytes);
}

static void summarise(const generation *g, const sw_text_result *result, double start_s)
{
    if (result->end == SW_AT_LAST_POSITION)
        cli_say("note: the text ends here because the model has only %" PRId64 " positions",
                g->job->model_info.positions);
    if (result->end == SW_AT_MAX_TOKENS && g->dialogue)
        cli_say("note: the answer is cut off at --max-tokens %" PRId64, g->text.max_tokens);
    int64_t n_timed = result->n_tokens - (result->end != SW_AT_END_TOKEN); /* runs since the first token */
    bool is_in_dialogue = g->dialogue && !g->job->flags.prompt;
    if (n_timed > 0 && g->first_token_s > 0 && !is_in_dialogue)
        cli_say("read %zu tokens in %.2f s, and generated %" PRId64 " at %.1f tokens/s", g->text.n_prompt,
                g->first_token_s - start_s, result->n_tokens,
                (double)n_timed / (sw_now_s() - g->first_token_s));
}

/* ---- Generating one text ---- */

static sw_status check_prompt(const generation *g)
{
    const cli_job *job = g->job;
    const sw_text_options *text = &g->text;
    const sw_model_info *model = &job->model_info;
    if (text->n_prompt > (size_t)model->positions)
        return sw_fail(SW_ERR_SETTING,
                       "%s has %zu tokens, but the model '%s' has only %" PRId64 " positions; %s",
                       job->flags.prompt ? "--prompt" : "the dialogue", text->n_prompt, job->flags.model,
                       model->positions, job->flags.prompt ? "shorten it" : "start a new one");
    for (size_t i = 0; i < text->n_prompt; i++)
        if (text->prompt[i] >= model->vocabulary)
            return sw_fail(SW_ERR_FORMAT,
                           "the tokenizer of '%s' gives the id %" PRId32
                           ", but its config.json has a vocabulary of %" PRId64
                           "; they belong to different models",
                           job->flags.model, text->prompt[i], model->vocabulary);
    return SW_OK;
}

/* Makes a generator with positions for the prompt and what may follow it. A dialogue gets more than it needs,
 * because a larger generator has to load the weights again. */
static sw_status make_room(generation *g)
{
    const cli_job *job = g->job;
    const cli_flags *flags = &job->flags;
    SW_TRY(sw_agree(job->context, check_prompt(g)));
    int64_t n_prompt = (int64_t)g->text.n_prompt, most = job->model_info.positions;
    int64_t needed = n_prompt + sw_min(flags->max_tokens, most - n_prompt);
    if (g->generator && needed <= g->positions)
        return SW_OK;
    if (g->prints && !g->generator && !job->model_info.has_weights)
        cli_say("note: '%s' has no weights, so the model has random weights", flags->model);
    g->positions =
        g->dialogue && !flags->prompt ? sw_min(sw_max(2 * needed, DIALOGUE_POSITIONS), most) : needed;
    const sw_generator_options options = {.size = sizeof options,
                                          .positions = g->positions,
                                          .precision = (sw_precision)flags->precision,
                                          .seed = (uint64_t)flags->seed};
    sw_generator_destroy(g->generator);
    return sw_generator_create(job->model, &options, &g->generator);
}

/* `finish` prints what is left of the text when the tokens end. */
static sw_status generate(generation *g, sw_status (*finish)(generation *g))
{
    double start_s = sw_now_s();
    sw_text_result result = {.size = sizeof result};
    g->first_token_s = 0;
    if (g->text.max_tokens > 0)
        SW_TRY(sw_generate(g->generator, &g->text, &result));
    sw_status status = finish(g);
    SW_TRY(sw_agree(g->job->context, status == SW_OK ? print(g, "\n", 1) : status));
    if (g->prints)
        summarise(g, &result, start_s);
    return SW_OK;
}

/* ---- Continuing a prompt ---- */

static sw_status print_token(void *user, int32_t id)
{
    generation *g = user;
    const char *text;
    size_t bytes;
    SW_TRY(sw_tokenizer_decode(g->tokenizer, id, &text, &bytes));
    return print_new_text(g, text, bytes);
}

static sw_status finish_text(generation *g)
{
    return print_token(g, SW_END_OF_TEXT);
}

/* The prompt appears as it was typed, but the decoder must see it too, to know that the text has begun. */
static sw_status print_prompt(generation *g, const char *prompt)
{
    const char *text;
    size_t bytes;
    for (size_t i = 0; *prompt && i < g->text.n_prompt; i++)
        SW_TRY(sw_tokenizer_decode(g->tokenizer, g->text.prompt[i], &text, &bytes));
    return print(g, prompt, strlen(prompt));
}

static sw_status read_prompt(generation *g, const char *prompt)
{
    const char *model = g->job->flags.model;
    sw_tokenizer_info tokens = {.size = sizeof tokens};
    SW_TRY(sw_tokenizer_open(model, &g->tokenizer));
    SW_TRY(sw_tokenizer_describe(g->tokenizer, &tokens));
    g->text.end_ids = tokens.end_ids;
    g->text.n_end_ids = tokens.n_end_ids;
    g->text.on_token = print_token;
    g->text.user = g;
    if (sw_prompt_encode(g->tokenizer, prompt, strlen(prompt), &g->text.prompt, &g->text.n_prompt) != SW_OK)
        return sw_fail(SW_ERR_SETTING, "--prompt: %s", sw_last_error());
    if (g->text.n_prompt == 0)
        return sw_fail(SW_ERR_SETTING, "the model '%s' has no start or end token, so it needs a --prompt",
                       model);
    return SW_OK;
}

static sw_status continue_prompt(generation *g)
{
    const char *prompt = g->job->flags.prompt ? g->job->flags.prompt : "";
    SW_TRY(sw_agree(g->job->context, read_prompt(g, prompt)));
    SW_TRY(make_room(g));
    SW_TRY(sw_agree(g->job->context, print_prompt(g, prompt)));
    return generate(g, finish_text);
}

/* ---- Chatting ---- */

static sw_status finish_answer(generation *g)
{
    return sw_dialogue_end_answer(g->dialogue, NULL, NULL);
}

static sw_status answer(generation *g, const char *question, size_t bytes)
{
    sw_status status = sw_dialogue_add(g->dialogue, "user", question, bytes);
    if (status == SW_ERR_FORMAT && g->job->flags.prompt)
        status = sw_fail(SW_ERR_SETTING, "--prompt: %s", sw_last_error());
    SW_TRY(sw_agree(g->job->context,
                    status == SW_OK ? sw_dialogue_start_answer(g->dialogue, &g->text) : status));
    SW_TRY(make_room(g));
    return generate(g, finish_answer);
}

/* Reads the next line that is not empty. It leaves none at the end of the input. */
static sw_status read_line(generation *g)
{
    bool is_typed = cli_is_terminal(STDIN_FILENO);
    for (int c = 0; g->line.n == 0 && c != EOF;) {
        if (is_typed)
            cli_prompt("> ");
        while ((c = getchar()) != EOF && c != '\n') {
            if (g->line.n == MAX_LINE_BYTES)
                return sw_fail(SW_ERR_FORMAT, "a line of standard input is longer than the limit of 1 MiB");
            if (!SW_PUSH(g->line, (char)c))
                return sw_fail_memory("a line");
        }
        g->line.n -= g->line.n > 0 && g->line.at[g->line.n - 1] == '\r';
        if (is_typed && c == EOF)
            fputc('\n', stderr);
    }
    return ferror(stdin) ? sw_fail(SW_ERR_IO, "cannot read standard input: %s", strerror(errno)) : SW_OK;
}

/* Gives every rank the next line that rank 0 reads. */
static sw_status share_line(generation *g)
{
    sw_context *context = g->job->context;
    g->line.n = 0;
    SW_TRY(sw_agree(context, g->prints ? read_line(g) : SW_OK));
    SW_TRY(sw_broadcast(context, &g->line.n, sizeof g->line.n));
    bool has_room = sw_list_reserve(&g->line.at, &g->line.capacity, g->line.n + 1, 1);
    SW_TRY(sw_agree(context, has_room ? SW_OK : sw_fail_memory("a line")));
    return sw_broadcast(context, g->line.at, g->line.n);
}

static sw_status chat(generation *g)
{
    cli_job *job = g->job;
    const cli_flags *flags = &job->flags;
    const sw_dialogue_options options = {.size = sizeof options,
                                         .chat_template = flags->chat_template,
                                         .today = job->today,
                                         .on_text = print_new_text,
                                         .user = g};
    SW_TRY(sw_agree(job->context, sw_dialogue_create(flags->model, &options, &g->dialogue)));
    if (flags->prompt)
        return answer(g, flags->prompt, strlen(flags->prompt));
    if (g->prints && cli_is_terminal(STDIN_FILENO))
        cli_say("Each line is a message to the model. Ctrl-D ends the dialogue.");
    for (;;) {
        SW_TRY(share_line(g));
        if (g->line.n == 0)
            return SW_OK;
        SW_TRY(answer(g, g->line.at, g->line.n));
    }
}

/* ---- The subcommand ---- */

static sw_status check_flags(const cli_flags *flags)
{
    if (!(flags->top_p > 0 && flags->top_p <= 1))
        return sw_fail(SW_ERR_SETTING, "--top-p is %g; it must be above 0 and at most 1", flags->top_p);
    if (flags->chat_template && !flags->chat)
        return sw_fail(SW_ERR_SETTING, "--chat-template has no effect without --chat");
    return SW_OK;
}

sw_status cli_generate(cli_job *job)
{
    const cli_flags *flags = &job->flags;
    SW_TRY(sw_agree(job->context, check_flags(flags)));
    SW_TRY(cli_job_open_model(job));
    if (job->rank == 0)
        cli_note_stranded_cores(job->context);
    generation g = {.job = job,
                    .prints = job->rank == 0,
                    .is_on_terminal = cli_output_may_reach_terminal(),
                    .text = {.size = sizeof g.text,
                             .max_tokens = flags->max_tokens,
                             .temperature = flags->temperature,
                             .top_k = flags->top_k,
                             .top_p = flags->top_p,
                             .seed = (uint64_t)flags->seed}};
    sw_status status = flags->chat ? chat(&g) : continue_prompt(&g);
    if (status == SW_ERR_PEER_LOST) /* the job is about to be aborted */
        return status;
    sw_generator_destroy(g.generator);
    sw_tokenizer_destroy(g.tokenizer);
    sw_dialogue_destroy(g.dialogue);
    free(g.line.at);
    return status;
}
