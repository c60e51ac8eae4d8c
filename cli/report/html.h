/* Other people's text in a page. */
#ifndef SW_CLI_REPORT_HTML_H
#define SW_CLI_REPORT_HTML_H

#include <stdio.h>

/* Writes text that stays text, in an element or a quoted attribute. Control characters, marks that turn the
 * direction of writing and bytes that are not UTF-8 each come out as U+FFFD. */
void cli_html_text(FILE *out, const char *text);

#endif
