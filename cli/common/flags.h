/* The command line: subcommands and flags, each declared once for the parser and the help. */
#ifndef SW_CLI_COMMON_FLAGS_H
#define SW_CLI_COMMON_FLAGS_H

#include <shardweave.h>

#include <stdio.h>

enum { CLI_MOST_RANKS = 1 << 16 };

/* Bits, so that a flag can list the subcommands that take it. */
typedef enum cli_command_id {
    CLI_TRAIN = 1 << 0,
    CLI_EVAL = 1 << 1,
    CLI_PLAN = 1 << 2,
    CLI_ENV = 1 << 3,
    CLI_GENERATE = 1 << 4,
    CLI_TOKENIZE = 1 << 5,
    CLI_TOPOLOGY = 1 << 6,
    CLI_INSPECT = 1 << 7,
    CLI_EXPORT = 1 << 8,
    CLI_DATA = 1 << 9,
    CLI_LAUNCH = 1 << 10,
    CLI_PROBE = 1 << 11
} cli_command_id;

typedef struct cli_command {
    const char *name;
    cli_command_id id;
    const char *summary; /* NULL for one that only launch uses */
    bool needs_context;
    bool runs_alone; /* it is no rank of a job */
} cli_command;

/* Ends with a row whose name is NULL. */
extern const cli_command cli_commands[];

typedef struct cli_texts {
    const char **at;
    size_t n;
} cli_texts;

/* Where a flag with no fixed default was left out, a text is NULL, an integer 0 and a real NaN. Texts point
 * into argv. */
typedef struct cli_flags {
    const cli_command *command; /* NULL if only --help or --version was given */
    bool help, version, json;

    const char *model, *out, *metrics, *report;
    cli_texts data;
    const char *cache, *format, *fields, *chat_template;
    int64_t limit;
    cli_texts files; /* tokenize's arguments */
    bool no_separator;
    int save_dtype; /* sw_dtype */

    const char *checkpoint;
    int64_t save_every, keep_checkpoints;
    double save_minutes;
    bool no_autosave, resume, accept_changes;

    int64_t steps, epochs, batch, micro_batch, seq_len;
    bool no_shuffle;
    cli_texts val_data;
    int64_t val_every;

    const char *optimizer;
    double lr, weight_decay, clip_norm, dropout;
    int schedule; /* sw_schedule */
    int64_t warmup, seed;
    cli_texts freeze, unfreeze;
    int64_t lora_rank;
    double lora_alpha;
    const char *lora_targets;

    const char *prompt;
    bool chat;
    int64_t max_tokens, top_k;
    double temperature, top_p;

    int precision; /* sw_precision */
    const char *mesh, *shares, *device, *workers;

    int64_t ranks, hosts;
    double gflops;
    const char *link, *cluster, *dump;
    int64_t dump_rank;

    const char *host_list;
    int64_t launch_ranks, max_restarts;
    char **job_words; /* launch's subcommand and its flags, which end with NULL */

    cli_texts given; /* the names of the flags on the command line */
} cli_flags;

static inline bool cli_saves_regularly(const cli_flags *flags)
{
    return flags->save_every > 0 || flags->save_minutes > 0;
}

/* Whether the user has asked for checkpoints, which then outlast the run. */
static inline bool cli_keeps_checkpoints(const cli_flags *flags)
{
    return cli_saves_regularly(flags) || flags->keep_checkpoints > 0;
}

typedef struct cli_choice {
    const char *name;
    int value;
} cli_choice;

typedef enum cli_flag_kind {
    CLI_SWITCH,   /* bool */
    CLI_TEXT,     /* const char * */
    CLI_REPEATED, /* cli_texts: one more each time that the flag is given */
    CLI_SEVERAL,  /* cli_texts: all the arguments up to the next flag */
    CLI_COUNT,    /* int64_t, from 1 to INT32_MAX */
    CLI_WHOLE,    /* int64_t, from 0 */
    CLI_REAL,     /* double, from 0 */
    CLI_FRACTION, /* double, from 0 and below 1 */
    CLI_CHOICE,   /* int */
} cli_flag_kind;

typedef struct cli_flag {
    const char *name, *placeholder;
    size_t offset; /* into cli_flags */
    cli_flag_kind kind;
    unsigned commands;
    const char *help;
    const char *fallback;      /* the default, as it would be typed */
    const cli_choice *choices; /* ends with a NULL name */
    const char *setting;       /* that a text sets; ranks then compare it as they do settings */
    unsigned required;         /* the subcommands that cannot do without it */
    int64_t most;              /* of a count, if that is less than INT32_MAX */
    bool per_rank;             /* its value may differ between ranks */
} cli_flag;

/* The name of the row that takes the arguments that follow no flag. */
#define CLI_ARGUMENTS "FILE..."

/* Ends with a row whose name is NULL. A name may have several rows, for different subcommands. */
extern const cli_flag cli_flag_table[];

/* Returns the subcommand of this name, or NULL. */
const cli_command *cli_command_named(const char *name);

/* A wrong command line is SW_ERR_SETTING. Free the flags whatever the result. */
sw_status cli_parse(int argc, char **argv, cli_flags *flags);
void cli_flags_free(cli_flags *flags);

/* Makes the settings of the environment, with those that the flags set. Destroy them whatever the result. */
sw_status cli_flags_make_settings(const cli_flags *flags, sw_settings **settings);

/* Returns the value of a setting, or NULL if `settings` is NULL. */
const char *cli_setting(const sw_settings *settings, const char *name);

/* Returns the first row of a name in the table, or NULL. */
const cli_flag *cli_flag_named(const char *name);

bool cli_flag_is_given(const cli_flags *flags, const char *name);

/* Sets a flag as if it had been typed with this value, which is "true" for a switch. It keeps the pointer. */
sw_status cli_flags_set(cli_flags *flags, const cli_flag *flag, const char *text);

/* Collective. Fails if the ranks were given different subcommands, or differ in a flag that is not per rank.
 */
sw_status cli_compare_flags(sw_context *context, const cli_flags *flags);

/* Answers --help, for the subcommand or else for the program, or --version. */
void cli_print_about(const cli_flags *flags);

#endif
