/* sw_tokenize_files() */
#include <shardweave/data.h>
#include <shardweave/outputs.h>

#include "base/error.h"
#include "base/guest.h"
#include "formats/ranks.h"
#include "formats/text/steady.h"
#include "formats/tokens.h"

static sw_status check_output(const sw_tokenize_options *options)
{
    sw_path_use uses[] = {{SW_PATH_TOKENS, "the output", options->out},
                          {SW_PATH_MODEL, "the model", options->model}};
    SW_TRY(sw_check_outputs(NULL, uses, 2));
    for (size_t i = 0; i < options->n_files; i++) {
        uses[1] = (sw_path_use){SW_PATH_INPUT, "the text", options->files[i]};
        SW_TRY(sw_check_outputs(NULL, uses, 2));
    }
    return SW_OK;
}

typedef struct output {
    const char *path;
    sw_corpus *corpus;
} output;

/* An sw_corpus_opener. */
static sw_status open_output(void *state, sw_entry_keys keys)
{
    (void)keys;
    const output *out = state;
    sw_sink *sink = &out->corpus->sinks[SW_SECTION_STREAM];
    sw_path folder;
    const char *name;
    SW_TRY(sw_corpus_start(out->corpus));
    SW_TRY(sw_path_split(out->path, &folder, &name));
    SW_TRY(sw_make_folder(folder.text));
    sw_remove_abandoned_drafts(folder.text);
    SW_TRY(sw_draft_open(&sink->draft, folder.text, name));
    return sw_sink_write(sink, (char[SW_TOKEN_HEADER_BYTES]){0}, SW_TOKEN_HEADER_BYTES);
}

static sw_status write_token_file(sw_corpus *corpus, const sw_input_run *run, const char *out,
                                  sw_tokenize_result *result)
{
    sw_sink *stream = &corpus->sinks[SW_SECTION_STREAM];
    SW_TRY(sw_corpus_add_steady_files(corpus, run, open_output, &(output){out, corpus}, &(sw_entry_keys){0}));
    if (corpus->n_documents == 0)
        return sw_fail(SW_ERR_FORMAT, "there is no record in '%s'%s", run->files[0],
                       run->n > 1 ? " or the files after it" : "");
    SW_TRY(sw_sink_flush(stream));
    result->n_tokens = corpus->n_tokens;
    result->n_documents = corpus->n_documents;
    sw_unused_format(&corpus->reader.unused, result->unused_fields, sizeof result->unused_fields);
    SW_TRY(sw_token_file_put_header(&stream->draft, result->n_tokens, corpus->id_bytes));
    return sw_draft_publish(&stream->draft);
}

static sw_status tokenize(const sw_tokenize_options *options, sw_tokenize_result *result)
{
    bool complete = options->model && options->out && options->files && options->n_files > 0;
    for (size_t i = 0; complete && i < options->n_files; i++)
        complete = options->files[i];
    if (!complete)
        return sw_fail(SW_ERR_ARGUMENT, "sw_tokenize_options needs model, out and files, none of them NULL");
    SW_TRY(check_output(options));

    sw_corpus corpus = {{.folder = options->model},
                        (int64_t)INT32_MAX + 1,
                        options->no_separator,
                        .meter = {options->progress, .user = options->user}};
    sw_inputs inputs;
    sw_status status =
        sw_inputs_open(&inputs, options->files, options->n_files, options->format, options->fields);
    if (status == SW_OK)
        status = write_token_file(&corpus, &inputs.all, options->out, result);
    sw_inputs_close(&inputs);
    sw_corpus_close(&corpus);
    return status;
}

sw_status sw_tokenize_files(sw_context *context, const sw_tokenize_options *options,
                            sw_tokenize_result *result)
{
    SW_AS_GUEST;
    sw_tokenize_options chosen;
    sw_tokenize_result ours = {0};
    SW_TRY(sw_ranks_agree(context, sw_struct_import(&chosen, sizeof chosen, options, "sw_tokenize_options")));
    SW_TRY(sw_ranks_agree(context, sw_ranks_own(context) == 0 ? tokenize(&chosen, &ours) : SW_OK));
    SW_TRY(sw_ranks_broadcast(context, &ours, sizeof ours));
    return sw_ranks_agree(context, result ? sw_struct_export(result, &ours, sizeof ours, "sw_tokenize_result")
                                          : SW_OK);
}
