/* The answers to --help and --version, written from the tables of subcommands and flags. */
#include "cli/common/flags.h"
#include "cli/common/print.h"

enum { HELP_INDENT = 28 };

static void print_flag(FILE *out, const cli_flag *flag)
{
    int column = fprintf(out, "  %s", flag->name);
    if (flag->placeholder)
        column += fprintf(out, " %s", flag->placeholder);
    for (const cli_choice *choice = flag->choices; choice && choice->name; choice++)
        column += fprintf(out, "%c%s", choice == flag->choices ? ' ' : '|', choice->name);

    char text[512];
    if (flag->fallback)
        snprintf(text, sizeof text, "%s (default: %s)", flag->help, flag->fallback);
    else
        snprintf(text, sizeof text, "%s%s%s", flag->help, flag->setting ? "; sets " : "",
                 flag->setting ? flag->setting : "");
    cli_print_wrapped(out, text, column, HELP_INDENT);
}

static void print_overview(FILE *out)
{
    fputs("Usage: shardweave [launch --] SUBCOMMAND [FLAG...]\n\n"
          "Trains neural networks with their weights, gradients and optimizer state sharded over ranks.\n\n",
          out);
    for (const cli_command *command = cli_commands; command->name; command++)
        if (command->summary)
            fprintf(out, "  %-10s%s\n", command->name, command->summary);
    fputs("\n'shardweave SUBCOMMAND --help' lists its flags, and 'shardweave --version' shows the release.\n"
          "Exit status: 0 done, 1 failed, 2 wrong flag or variable, 75 stopped on request and saved.\n",
          out);
}

static void print_help(FILE *out, const cli_command *command)
{
    if (!command || !command->summary) {
        print_overview(out);
        return;
    }
    fprintf(out, "Usage: shardweave %s%s", command->needs_context ? "[launch --] " : "", command->name);
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (flag->required & command->id)
            fprintf(out, " %s%s%s", flag->name, flag->placeholder ? " " : "",
                    flag->placeholder ? flag->placeholder : "");
    fprintf(out, " [FLAG...]%s\n\n%s.\n\n", command->id == CLI_LAUNCH ? " -- SUBCOMMAND [FLAG...]" : "",
            command->summary);
    for (const cli_flag *flag = cli_flag_table; flag->name; flag++)
        if (flag->commands & command->id)
            print_flag(out, flag);
}

void cli_print_about(const cli_flags *flags)
{
    if (flags->help)
        print_help(stdout, flags->command);
    else
        printf("shardweave %s\n", sw_version());
}
