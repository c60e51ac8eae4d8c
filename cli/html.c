#include "cli/html.h"

#include "cli/terminal.h"

#include <string.h>

static void write_text(FILE *out, const char *text, size_t bytes)
{
    for (const char *end = text + bytes; text < end;) {
        cli_character character = cli_first_character(text, (size_t)(end - text));
        if (!character.is_printable)
            fputs("\xef\xbf\xbd", out);
        else if (strchr("&<>\"'", *text))
            fprintf(out, "&#%d;", character.code);
        else
            fwrite(text, 1, character.bytes, out);
        text += character.bytes;
    }
}

void cli_html_text(FILE *out, const char *text)
{
    write_text(out, text, strlen(text));
}

void cli_html_shell_word(FILE *out, const char *word)
{
    if (*word &&
        !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%")]) {
        fputs(word, out);
        return;
    }
    cli_html_text(out, "'");
    for (const char *quote; (quote = strchr(word, '\'')); word = quote + 1) {
        write_text(out, word, (size_t)(quote - word));
        cli_html_text(out, "'\\''");
    }
    cli_html_text(out, word);
    cli_html_text(out, "'");
}
