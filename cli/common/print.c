#include "cli/common/print.h"

#include "cli/common/terminal.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { RIGHT_MARGIN = 100 };

void cli_print_line(const char *format, ...)
{
    char line[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    cli_make_printable(line);
    puts(line);
}

void cli_print_wrapped(FILE *out, const char *text, int column, int indent)
{
    for (bool first = true; *text; first = false) {
        int length = (int)strcspn(text, " ");
        if (first ? column >= indent - 1 : column + 1 + length > RIGHT_MARGIN) {
            fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", column < indent ? indent - column : 1, "", length, text);
        text += length;
        text += strspn(text, " ");
    }
    fputc('\n', out);
}

static void write_shell_word(FILE *out, const char *word)
{
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%";
    const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
    fputs(quote, out);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    fputs(quote, out);
}

char *cli_shell_line(char *const *words, size_t n)
{
    char *line = NULL;
    size_t length;
    FILE *out = open_memstream(&line, &length);
    if (!out)
        return NULL;
    for (size_t i = 0; i < n; i++) {
        fputs(i > 0 ? " " : "", out);
        write_shell_word(out, words[i]);
    }
    fclose(out);
    return line;
}

cli_word cli_quantity(double count)
{
    static const char *const units[] = {"", "k", "M", "B", "T", NULL};
    const char *const *unit = units;
    for (; count >= 999.5 && unit[1]; unit++)
        count /= 1000;
    cli_word word;
    snprintf(word.text, sizeof word.text, "%.3g%s", count, *unit);
    return word;
}

cli_word cli_duration(double seconds)
{
    cli_word word;
    int whole = (int)lround(fmin(seconds, 1e9));
    if (whole < 60)
        snprintf(word.text, sizeof word.text, "%ds", whole);
    else if (whole < 3600)
        snprintf(word.text, sizeof word.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(word.text, sizeof word.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return word;
}

cli_word cli_json_real(double value)
{
    cli_word word = {"null"};
    if (!isfinite(value))
        return word;
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(word.text, sizeof word.text, "%.*g", digits, value);
        if (strtod(word.text, NULL) == value)
            break;
    }
    if (!strpbrk(word.text, ".e")) /* so that readers see one type in a field */
        memcpy(word.text + strlen(word.text), ".0", sizeof ".0");
    return word;
}
