/* --fields, where there is nothing for it to name. */
#include "cli/job/job.h"

/* Files that cannot be read count as records, and are reported when they are opened. */
static bool may_have_records(const cli_flags *flags, cli_texts files)
{
    const sw_dataset_options options = {.size = sizeof options,
                                        .files = files.at,
                                        .n_files = files.n,
                                        .format = flags->format,
                                        .fields = flags->fields};
    bool has_records = false;
    return files.n > 0 && (sw_data_has_records(&options, &has_records) != SW_OK || has_records);
}

sw_status cli_check_fields(const cli_job *job)
{
    const cli_flags *flags = &job->flags;
    if (!flags->fields || !*flags->fields || job->rank != 0 || may_have_records(flags, flags->data) ||
        may_have_records(flags, flags->val_data) || may_have_records(flags, flags->files))
        return SW_OK;
    return sw_fail(
        SW_ERR_SETTING,
        "--fields '%s' has no effect, as none of the data is read as records; leave it out, or give "
        "--format for files whose names do not say what they hold",
        flags->fields);
}
