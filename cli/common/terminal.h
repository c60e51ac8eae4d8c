/* Finding the terminal behind a stream, and keeping it from obeying text that came from files or models. */
#ifndef SW_CLI_COMMON_TERMINAL_H
#define SW_CLI_COMMON_TERMINAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns a descriptor of the terminal that shows a standard stream, also through mpirun, or -1. */
int cli_find_terminal(int stream);

/* As isatty(), for standard input or output. Under launch it tells of launch's own. */
bool cli_is_terminal(int stream);

/* False only if standard output is known to go to a file or a pipe. A launcher may pass it on from afar. */
bool cli_output_may_reach_terminal(void);

typedef struct cli_character {
    int32_t code; /* negative for a byte that is not UTF-8 */
    size_t bytes;
    bool is_printable; /* it is UTF-8, no control character, and does not change the direction of text */
} cli_character;

/* Reads the first character of a text that is not empty. */
cli_character cli_first_character(const char *text, size_t bytes);

/* Puts '?' in place of each character that is not printable. */
void cli_make_printable(char *text);

#endif
