/* Text for people, and numbers for JSON. */
#ifndef SW_CLI_COMMON_PRINT_H
#define SW_CLI_COMMON_PRINT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* One line on standard error, of printable characters. */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The start of a line on standard error, after which the user types. */
void cli_prompt(const char *text);

/* One line on standard output, of printable characters. */
void cli_print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Progress on standard error, with `done` from 0 to 1. On a terminal it is a bar that replaces the one
 * before, followed by as many of the text's fields as fit, which two spaces part. Elsewhere it is a plain
 * line. Most are dropped when they come fast, but never the first, nor the one that reaches 1. */
void cli_progress(double done, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints words from column `indent` to the right margin, on a line that already reaches `column`. */
void cli_print_wrapped(FILE *out, const char *text, int column, int indent);

/* Returns the words as one command, quoted where a shell would need that, to be freed. NULL without memory.
 */
char *cli_shell_line(char *const *words, size_t n);

typedef struct cli_word {
    char text[32];
} cli_word;

cli_word cli_quantity(double count);   /* 124M */
cli_word cli_duration(double seconds); /* 3m05s */

/* A JSON number that reads back as the same double, or null if it is not finite. */
cli_word cli_json_real(double value);

/* Returns the ending of a noun that follows this number. */
static inline const char *cli_plural(int64_t n)
{
    return n == 1 ? "" : "s";
}

#endif
