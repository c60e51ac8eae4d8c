#include "cli/report/html.h"

#include "cli/common/terminal.h"

#include <string.h>

void cli_html_text(FILE *out, const char *text)
{
    for (const char *end = text + strlen(text); text < end;) {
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
