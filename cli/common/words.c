#include "cli/common/words.h"

#include "cli/common/flags.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define ENCODED "--encoded"

static void take(cli_words *words, char *word)
{
    if (word && sw_list_reserve(&words->list.at, &words->list.capacity, words->list.n + 2, sizeof word)) {
        words->list.at[words->list.n++] = word;
        words->list.at[words->list.n] = NULL;
        return;
    }
    free(word);
    words->lacks_memory = true;
}

void cli_words_add(cli_words *words, const char *format, ...)
{
    char *word;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&word, format, arguments);
    va_end(arguments);
    take(words, length < 0 ? NULL : word);
}

void cli_words_add_joined(cli_words *words, const cli_words *others)
{
    char *joined = NULL;
    size_t length;
    FILE *text = open_memstream(&joined, &length);
    for (size_t i = 0; text && i < others->list.n; i++)
        fprintf(text, "%s%s", i > 0 ? "," : "", others->list.at[i]);
    words->lacks_memory |= !text || fclose(text) != 0 || others->lacks_memory;
    take(words, joined);
}

void cli_words_free(cli_words *words)
{
    SW_EACH (word, words->list)
        free(*word);
    free(words->list.at);
    *words = (cli_words){0};
}

/* ---- Percent-encoding ---- */

static bool is_at_risk(char byte)
{
    return iscntrl((unsigned char)byte) || strchr(" \"'\\", byte);
}

void cli_percent_encode(const char *bytes, size_t n, char *text)
{
    for (const char *at = bytes; at < bytes + n; at++)
        text += sprintf(text, *at == '%' || is_at_risk(*at) ? "%%%02X" : "%c", (unsigned char)*at);
    *text = '\0';
}

size_t cli_percent_decode(char *text)
{
    char *end = text;
    for (const char *at = text; *at; at++)
        if (*at != '%') {
            *end++ = *at;
        } else if (isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            *end++ = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
    *end = '\0';
    return (size_t)(end - text);
}

/* ---- Arguments. An empty one is encoded as a lone percent sign. ---- */

static bool is_our_flag(const char *word)
{
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    return cli_flag_named(name) != NULL;
}

static bool looks_like_launchers_own(const char *word)
{
    return (*word == '-' && !is_our_flag(word)) || strcmp(word, ":") == 0;
}

static bool needs_encoding(const char *word)
{
    for (const char *at = word; *at; at++)
        if (is_at_risk(*at))
            return true;
    return !*word || looks_like_launchers_own(word);
}

static char *encode(const char *word)
{
    char *encoded = malloc(3 * strlen(word) + 2);
    if (encoded && !*word)
        memcpy(encoded, "%", sizeof "%");
    else if (encoded && looks_like_launchers_own(word))
        cli_percent_encode(word + 1, strlen(word + 1), encoded + sprintf(encoded, "%%%02X", *word));
    else if (encoded)
        cli_percent_encode(word, strlen(word), encoded);
    return encoded;
}

void cli_words_add_arguments(cli_words *words, char *const *arguments)
{
    bool encodes = false;
    for (char *const *word = arguments; *word; word++)
        encodes |= needs_encoding(*word);
    if (encodes)
        cli_words_add(words, ENCODED);
    for (char *const *word = arguments; *word; word++)
        take(words, encodes ? encode(*word) : strdup(*word));
}

void cli_words_decode(int *argc, char ***argv)
{
    char **words = *argv;
    if (*argc < 2 || strcmp(words[1], ENCODED) != 0)
        return;
    for (int i = 2; i < *argc; i++)
        cli_percent_decode(words[i]);
    words[1] = words[0];
    ++*argv;
    --*argc;
}
