#include "formats/text/inputs.h"

#include "base/error.h"

#include <stdlib.h>

sw_status sw_inputs_open(sw_inputs *inputs, const char *const *paths, size_t n_paths, const char *format,
                         const char *fields)
{
    *inputs = (sw_inputs){0};
    SW_TRY(sw_fields_parse(&inputs->fields, fields));
    const sw_read_options reading = {format, inputs->fields.names, inputs->fields.n_names};
    SW_TRY(sw_list_data_files(paths, n_paths, &reading, &inputs->files));
    inputs->kinds = calloc(inputs->files.n, sizeof *inputs->kinds);
    if (!inputs->kinds)
        return sw_fail_memory("a list of files");
    for (size_t i = 0; i < inputs->files.n; i++)
        SW_TRY(sw_data_kind_of(inputs->files.at[i], &reading, &inputs->kinds[i]));
    inputs->all = (sw_input_run){(const char *const *)inputs->files.at, inputs->kinds, inputs->files.n,
                                 &inputs->fields, reading};
    return SW_OK;
}

void sw_inputs_close(sw_inputs *inputs)
{
    sw_fields_free(&inputs->fields);
    sw_file_list_free(&inputs->files);
    free(inputs->kinds);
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
