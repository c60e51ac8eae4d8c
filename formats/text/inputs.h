/* The files that a caller has named, with folders opened, and how each is to be read. */
#ifndef SW_FORMATS_TEXT_INPUTS_H
#define SW_FORMATS_TEXT_INPUTS_H

#include "formats/files/folder.h"
#include "formats/text/fields.h"

/* Files that follow each other among the inputs. It borrows all that it points to. */
typedef struct sw_input_run {
    const char *const *files;
    const sw_data_kind *kinds;
    size_t n;
    const sw_fields *fields;
    sw_read_options read_options;
} sw_input_run;

/* It points into itself, so it stays where it was opened. A zeroed one is closed. */
typedef struct sw_inputs {
    sw_input_run all;
    sw_fields fields;
    sw_file_list files;
    sw_data_kind *kinds;
    SW_LIST(size_t) path_indices; /* for each file, which of the caller's paths it came from */
} sw_inputs;

/* `format` and `fields` are as in sw_dataset_options. Close it whatever the result. */
sw_status sw_inputs_open(sw_inputs *inputs, const char *const *paths, size_t n_paths, const char *format,
                         const char *fields);

/* Opens inputs whose `files` the caller has listed, without reading them. The caller then sets the kinds. */
sw_status sw_inputs_open_listed(sw_inputs *inputs, const char *format, const char *fields);
void sw_inputs_close(sw_inputs *inputs);

/* The text files from `first` up to the next token file. There are none if `first` is one. */
sw_input_run sw_inputs_text_from(const sw_inputs *inputs, size_t first);

#endif
