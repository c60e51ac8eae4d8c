/* The words of a command line, and how users' arguments get past a launcher.
 *
 * Launchers take some arguments for their own even after the program's name, such as ":" and "-mca", and drop
 * or unquote others. So if any word is of such a kind, all are percent-encoded and follow `--encoded`. */
#ifndef SW_CLI_COMMON_WORDS_H
#define SW_CLI_COMMON_WORDS_H

#include "base/list.h"

/* It owns its words, which end with NULL once there is one. A zeroed one is empty. */
typedef struct cli_words {
    SW_LIST(char *) list;
    bool lacks_memory; /* for some word, so it must not be run */
} cli_words;

void cli_words_add(cli_words *words, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds one word that holds the others, parted by commas. */
void cli_words_add_joined(cli_words *words, const cli_words *others);

/* Adds the command's own arguments, which end with NULL, encoded if they need that. */
void cli_words_add_arguments(cli_words *words, char *const *arguments);

void cli_words_free(cli_words *words);

/* Writes the bytes as one word without quotes or control characters. `text` needs room for 3 n + 1. */
void cli_percent_encode(const char *bytes, size_t n, char *text);

/* Undoes that in place, and returns the number of bytes. */
size_t cli_percent_decode(char *text);

/* Undoes the encoding of a process's own arguments, in place. */
void cli_words_decode(int *argc, char ***argv);

#endif
