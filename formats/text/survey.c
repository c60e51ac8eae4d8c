/* sw_data_has_records() */
#include <shardweave/data.h>

#include "base/error.h"
#include "formats/text/inputs.h"

sw_status sw_data_has_records(const sw_dataset_options *options, bool *has_records)
{
    sw_dataset_options chosen;
    SW_TRY(sw_struct_import(&chosen, sizeof chosen, options, "sw_dataset_options"));
    bool is_complete = has_records && chosen.files && chosen.n_files > 0;
    for (size_t i = 0; is_complete && i < chosen.n_files; i++)
        is_complete = chosen.files[i];
    if (!is_complete)
        return sw_fail(SW_ERR_ARGUMENT, "sw_data_has_records needs files and has_records, none of them NULL");

    sw_inputs inputs;
    sw_status status = sw_inputs_open(&inputs, chosen.files, chosen.n_files, chosen.format, chosen.fields);
    *has_records = false;
    for (size_t i = 0; status == SW_OK && i < inputs.all.n; i++)
        *has_records |= inputs.all.kinds[i] > SW_DATA_TEXT;
    sw_inputs_close(&inputs);
    return status;
}
