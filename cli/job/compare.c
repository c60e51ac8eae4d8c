/* Under "mpirun A : B" each rank has a command line of its own. Ranks that differ in the length of the run
 * would hang, and ranks that differ in the learning rate would go wrong silently. */
#include "cli/common/flags.h"

#include "cli/job/job.h"

#include <string.h>

/* FNV-1a. */
static uint64_t digest_bytes(uint64_t digest, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        digest = (digest ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return digest;
}

static uint64_t digest_texts(uint64_t digest, const char *const *texts, size_t n)
{
    for (size_t i = 0; i < n && texts[i]; i++)
        digest = digest_bytes(digest, texts[i], strlen(texts[i]) + 1);
    return digest;
}

/* Of the parsed value, so that 1e-3 equals 0.001, and a default equals the same value spelt out. */
static uint64_t digest_flag(const cli_flags *flags, const cli_flag *flag)
{
    const uint64_t start = UINT64_C(0xcbf29ce484222325);
    const void *field = (const char *)flags + flag->offset;
    const cli_texts *texts = field;
    switch (flag->kind) {
    case CLI_SWITCH:
        return digest_bytes(start, field, sizeof(bool));
    case CLI_TEXT:
        return digest_texts(start, field, 1);
    case CLI_REPEATED:
    case CLI_SEVERAL:
        return digest_texts(start, texts->at, texts->n);
    case CLI_COUNT:
    case CLI_WHOLE:
        return digest_bytes(start, field, sizeof(int64_t));
    case CLI_REAL:
    case CLI_FRACTION:
        return digest_bytes(start, field, sizeof(double));

    case CLI_CHOICE:
        break;
    }
    return digest_bytes(start, field, sizeof(int));
}

static sw_status compare(sw_context *context, uint64_t own, const char *what)
{
    uint64_t rank_0s = own;
    SW_TRY(sw_broadcast(context, &rank_0s, sizeof rank_0s));
    sw_status status = SW_OK;
    if (own != rank_0s)
        status =
            sw_fail(SW_ERR_SETTING, "rank %d differs from rank 0 in %s, which must be the same on every rank",
                    sw_context_rank(context), what);
    return sw_agree(context, status);
}

sw_status cli_compare_flags(sw_context *context, const cli_flags *flags)
{
    SW_TRY(compare(context, flags->command ? flags->command->id : 0, "the subcommand"));
    SW_TRY(compare(context, flags->out != NULL, "whether --out is given"));
    SW_TRY(compare(context, flags->checkpoint != NULL, "whether --checkpoint is given"));
    SW_TRY(compare(context, flags->val_data.n > 0, "whether --val-data is given"));
    SW_TRY(compare(context, flags->chat_template != NULL, "whether --chat-template is given"));
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (!flag->per_rank && !flag->setting)
            SW_TRY(compare(context, digest_flag(flags, flag), flag->name));
    return SW_OK;
}
