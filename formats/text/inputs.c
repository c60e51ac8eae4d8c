#include "formats/text/inputs.h"

#include "base/error.h"

#include <stdlib.h>

static sw_status parse_fields(sw_inputs *inputs, const char *format, const char *fields)
{
    SW_TRY(sw_fields_parse(&inputs->fields, fields));
    inputs->all.fields = &inputs->fields;
    inputs->all.read_options = (sw_read_options){format, inputs->fields.names, inputs->fields.n_names};
    return SW_OK;
}

static sw_status take_list(sw_inputs *inputs)
{
    inputs->all.kinds = inputs->kinds = calloc(inputs->files.n + 1, sizeof *inputs->kinds);
    if (!inputs->kinds)
        return sw_fail_memory("a list of files");
    inputs->all.files = (const char *const *)inputs->files.at;
    inputs->all.n = inputs->files.n;
    return SW_OK;
}

sw_status sw_inputs_open(sw_inputs *inputs, const char *const *paths, size_t n_paths, const char *format,
                         const char *fields)
{
    *inputs = (sw_inputs){0};
    SW_TRY(parse_fields(inputs, format, fields));
    for (size_t i = 0; i < n_paths; i++) {
        SW_TRY(sw_list_data_files(&paths[i], 1, &inputs->all.read_options, &inputs->files));
        while (inputs->path_indices.n < inputs->files.n)
            if (!SW_PUSH(inputs->path_indices, i))
                return sw_fail_memory("a list of files");
    }
    SW_TRY(take_list(inputs));
    for (size_t i = 0; i < inputs->files.n; i++)
        SW_TRY(sw_data_kind_of(inputs->files.at[i], &inputs->all.read_options, &inputs->kinds[i]));
    return SW_OK;
}

sw_status sw_inputs_open_listed(sw_inputs *inputs, const char *format, const char *fields)
{
    SW_TRY(parse_fields(inputs, format, fields));
    return take_list(inputs);
}

void sw_inputs_close(sw_inputs *inputs)
{
    sw_fields_free(&inputs->fields);
    sw_file_list_free(&inputs->files);
    free(inputs->kinds);
    free(inputs->path_indices.at);
}

sw_input_run sw_inputs_text_from(const sw_inputs *inputs, size_t first)
{
    sw_input_run run = inputs->all;
    run.files += first;
    run.kinds += first;
    run.n = 0;
    while (first + run.n < inputs->all.n && run.kinds[run.n] != SW_DATA_TOKENS)
        run.n++;
    return run;
}
