/* From argv to cli_flags, as the table of flags directs. */
#include "cli/common/flags.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void *field_of(cli_flags *flags, const cli_flag *flag)
{
    return (char *)flags + flag->offset;
}

static bool holds_texts(const cli_flag *flag)
{
    return flag->kind == CLI_REPEATED || flag->kind == CLI_SEVERAL;
}

/* ---- Names ---- */

enum { MAX_NAME = 64 };

const cli_command *cli_command_named(const char *name)
{
    for (const cli_command *command = cli_commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

static sw_status find_command(const char *name, const cli_command **found)
{
    if ((*found = cli_command_named(name)))
        return SW_OK;
    sw_nearest nearest = {.word = name};
    for (const cli_command *command = cli_commands; command->name; command++)
        if (command->summary)
            sw_nearest_offer(&nearest, command->name);
    if (name[0] == '-')
        return sw_fail(SW_ERR_SETTING, "a subcommand must come before '%s'; 'shardweave --help' lists them",
                       name);
    if (!sw_nearest_is_close(&nearest))
        return sw_fail(SW_ERR_SETTING, "unknown subcommand '%s'; 'shardweave --help' lists all", name);
    return sw_fail(SW_ERR_SETTING,
                   "unknown subcommand '%s'; the nearest is '%s', and 'shardweave --help' lists all", name,
                   nearest.best);
}

static const cli_flag *row_of(const cli_command *command, const char *name)
{
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (flag->commands & command->id && strcmp(flag->name, name) == 0)
            return flag;
    return NULL;
}

const cli_flag *cli_flag_named(const char *name)
{
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (strcmp(flag->name, name) == 0)
            return flag;
    return NULL;
}

/* NULL, with the message set, if the subcommand has none such. */
static const cli_flag *find_flag(const cli_command *command, const char *name)
{
    if (row_of(command, name))
        return row_of(command, name);
    sw_nearest nearest = {.word = name};
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++) {
        bool taken = flag->commands & command->id;
        if (strcmp(flag->name, name) == 0) {
            sw_fail(SW_ERR_SETTING, "%s does not take %s; 'shardweave %s --help' lists its flags",
                    command->name, name, command->name);
            return NULL;
        }
        if (taken)
            sw_nearest_offer(&nearest, flag->name);
    }
    if (!sw_nearest_is_close(&nearest))
        sw_fail(SW_ERR_SETTING, "unknown flag '%s'; 'shardweave %s --help' lists all", name, command->name);
    else
        sw_fail(SW_ERR_SETTING, "unknown flag '%s'; the nearest is %s, and 'shardweave %s --help' lists all",
                name, nearest.best, command->name);
    return NULL;
}

/* ---- Values ---- */

static sw_status fail_value(const cli_flag *flag, const char *text, const char *wanted)
{
    return sw_fail(SW_ERR_SETTING, "%s is '%s'; it must be %s", flag->name, text, wanted);
}

static sw_status parse_integer(const cli_flag *flag, const char *text, int64_t low, int64_t high,
                               int64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !*end && errno == 0 && *value >= low && *value <= high)
        return SW_OK;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, low, high);
    return fail_value(flag, text, wanted);
}

/* A number in [0, limit). */
static bool parse_real(const char *text, double limit, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end != text && !*end && *value >= 0 && *value < limit;
}

static sw_status parse_choice(const cli_flag *flag, const char *text, int *value)
{
    char wanted[128] = "one of";
    for (const cli_choice *choice = flag->choices; choice->name; choice++) {
        if (strcmp(choice->name, text) == 0) {
            *value = choice->value;
            return SW_OK;
        }
        sw_append(wanted, sizeof wanted, "%s %s", choice == flag->choices ? "" : ",", choice->name);
    }
    return fail_value(flag, text, wanted);
}

static sw_status append_text(const cli_flag *flag, const char *text, cli_texts *texts)
{
    const char **longer = reallocarray(texts->at, texts->n + 1, sizeof *longer);
    if (!longer)
        return sw_fail_memory(flag->name);
    longer[texts->n++] = text;
    texts->at = longer;
    return SW_OK;
}

static sw_status set_value(cli_flags *flags, const cli_flag *flag, const char *text)
{
    void *field = field_of(flags, flag);
    switch (flag->kind) {
    case CLI_SWITCH:
        return sw_fail(SW_ERR_SETTING, "%s takes no value, but was given '%s'", flag->name, text);
    case CLI_TEXT:
        *(const char **)field = text;
        return SW_OK;
    case CLI_REPEATED:
    case CLI_SEVERAL:
        return append_text(flag, text, field);
    case CLI_COUNT:
        return parse_integer(flag, text, 1, flag->most ? flag->most : INT32_MAX, field);
    case CLI_WHOLE:
        return parse_integer(flag, text, 0, INT64_MAX, field);
    case CLI_REAL:
        return parse_real(text, INFINITY, field) ? SW_OK : fail_value(flag, text, "a number of 0 or more");
    case CLI_FRACTION:
        return parse_real(text, 1, field) ? SW_OK : fail_value(flag, text, "at least 0 and below 1");
    case CLI_CHOICE:
        break;
    }
    return parse_choice(flag, text, field);
}

sw_status cli_flags_set(cli_flags *flags, const cli_flag *flag, const char *text)
{
    if (flag->kind != CLI_SWITCH || strcmp(text, "true") != 0)
        return set_value(flags, flag, text);
    *(bool *)field_of(flags, flag) = true;
    return SW_OK;
}

/* ---- The command line ---- */

bool cli_flag_is_given(const cli_flags *flags, const char *name)
{
    for (size_t i = 0; i < flags->given.n; i++)
        if (strcmp(flags->given.at[i], name) == 0)
            return true;
    return false;
}

/* A single dash does not make a flag, so that "--lr -1" is reported as a wrong value. */
static bool is_value(const char *argument)
{
    return argument && strncmp(argument, "--", 2) != 0 && strcmp(argument, "-h") != 0;
}

/* Takes one flag and its values, and moves `*rest` past them. */
static sw_status parse_flag(cli_flags *flags, char ***rest)
{
    const char *argument = *(*rest)++, *equals = strchrnul(argument, '=');
    if (argument[0] != '-' && row_of(flags->command, CLI_ARGUMENTS))
        return set_value(flags, row_of(flags->command, CLI_ARGUMENTS), argument);
    if (argument[0] != '-')
        return sw_fail(
            SW_ERR_SETTING,
            "'%s' belongs to no flag; quote a value that has spaces or that the shell would expand",
            argument);
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*s", (int)(equals - argument), argument);
    const cli_flag *flag = find_flag(flags->command, strcmp(name, "-h") == 0 ? "--help" : name);
    if (!flag)
        return SW_ERR_SETTING;
    SW_TRY(append_text(flag, flag->name, &flags->given));
    if (flag->kind == CLI_SWITCH && !*equals)
        return cli_flags_set(flags, flag, "true");

    const char *value = *equals ? equals + 1 : "";
    if (!*equals && is_value(**rest))
        value = *(*rest)++;
    if (!*value && flag->kind != CLI_SWITCH)
        return sw_fail(SW_ERR_SETTING, "%s needs a value", flag->name);
    SW_TRY(set_value(flags, flag, value));
    while (flag->kind == CLI_SEVERAL && is_value(**rest))
        SW_TRY(set_value(flags, flag, *(*rest)++));
    return SW_OK;
}

/* Whether launch's own flags end at this argument. */
static bool starts_job(const cli_flags *flags, const char *argument)
{
    return flags->command->id == CLI_LAUNCH && (argument[0] != '-' || strcmp(argument, "--") == 0);
}

static sw_status set_defaults(cli_flags *flags)
{
    *flags = (cli_flags){0};
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (flag->fallback)
            SW_TRY(set_value(flags, flag, flag->fallback));
        else if (flag->kind == CLI_REAL || flag->kind == CLI_FRACTION)
            *(double *)field_of(flags, flag) = NAN;
    return SW_OK;
}

static sw_status check_complete(cli_flags *flags)
{
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++) {
        if (!(flag->required & flags->command->id))
            continue;
        const void *field = field_of(flags, flag);
        if (holds_texts(flag) ? ((const cli_texts *)field)->n == 0 : !*(const char *const *)field)
            return sw_fail(SW_ERR_SETTING, "%s needs %s %s", flags->command->name, flag->name,
                           flag->placeholder ? flag->placeholder : "after its flags");
    }
    if (flags->command->id == CLI_LAUNCH && !*flags->job_words)
        return sw_fail(SW_ERR_SETTING,
                       "launch needs a subcommand to run, as in 'shardweave launch -- train ...'");
    if (flags->steps && flags->epochs)
        return sw_fail(SW_ERR_SETTING, "--steps and --epochs both give the length of the run; keep one");
    if (flags->val_every && flags->val_data.n == 0)
        return sw_fail(SW_ERR_SETTING, "--val-every needs --val-data FILE...");
    if (flags->accept_changes && !flags->resume)
        return sw_fail(SW_ERR_SETTING, "--accept-changes needs --resume");
    if (flags->save_minutes == 0)
        return sw_fail(SW_ERR_SETTING, "--save-minutes is 0; it must be more, or be left out");
    if (flags->command->id == CLI_TRAIN && !flags->out && (flags->resume || cli_saves_regularly(flags)))
        return sw_fail(SW_ERR_SETTING, "%s needs --out DIR, which holds the checkpoints",
                       flags->resume       ? "--resume"
                       : flags->save_every ? "--save-every"
                                           : "--save-minutes");
    return SW_OK;
}

sw_status cli_parse(int argc, char **argv, cli_flags *flags)
{
    SW_TRY(set_defaults(flags));
    if (argc < 2)
        return sw_fail(SW_ERR_SETTING,
                       "a subcommand is missing, such as train; 'shardweave --help' lists them");
    flags->help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    flags->version = strcmp(argv[1], "--version") == 0;
    if (flags->help || flags->version)
        return SW_OK;

    SW_TRY(find_command(argv[1], &flags->command));
    char **rest = argv + 2;
    while (*rest && !starts_job(flags, *rest))
        SW_TRY(parse_flag(flags, &rest));
    flags->job_words = rest + (*rest && strcmp(*rest, "--") == 0);
    return flags->help || flags->version ? SW_OK : check_complete(flags);
}

sw_status cli_flags_make_settings(const cli_flags *flags, sw_settings **settings)
{
    SW_TRY(sw_settings_create(settings));
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++) {
        const char *text = flag->setting ? *(const char *const *)((const char *)flags + flag->offset) : NULL;
        if (text && sw_settings_set(*settings, flag->setting, text) != SW_OK)
            return sw_fail(SW_ERR_SETTING, "%s: %s", flag->name, sw_last_error());
    }
    return SW_OK;
}

const char *cli_setting(const sw_settings *settings, const char *name)
{
    sw_setting_info info = {.size = sizeof info};
    for (size_t i = 0; i < sw_settings_count(); i++)
        if (sw_settings_describe(settings, i, &info) == SW_OK && strcmp(info.name, name) == 0)
            return info.value;
    return NULL;
}

void cli_flags_free(cli_flags *flags)
{
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (holds_texts(flag))
            free(((cli_texts *)field_of(flags, flag))->at);
    free(flags->given.at);
    *flags = (cli_flags){0};
}
