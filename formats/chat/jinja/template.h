/* Jinja templates, run as transformers runs chat templates: in Jinja's immutable sandbox, with trim_blocks,
 * lstrip_blocks, loop controls, the `generation` tag, and transformers' own functions and tojson.
 *
 * A template either gives the text that Jinja gives or fails with a message that names the line and the
 * cause. What is not implemented fails in the same way. */
#ifndef SW_FORMATS_CHAT_JINJA_TEMPLATE_H
#define SW_FORMATS_CHAT_JINJA_TEMPLATE_H

#include "formats/json.h"

enum { SW_MAX_TEMPLATE_BYTES = 256 * 1024 };

typedef struct sw_template sw_template;

/* Parses UTF-8 text, of which the template keeps a copy. */
sw_status sw_template_parse(sw_string_view source, sw_template **template);
void sw_template_destroy(sw_template *template); /* may be NULL */

bool sw_template_has_generation_tags(const sw_template *template);

/* Whether any part of the template reads a variable of this name. */
bool sw_template_reads(const sw_template *template, const char *name);

/* What renderings may cost. A step is about one operation of the template, or 16 bytes that it reads or
 * writes. */
typedef struct sw_template_budget {
    int64_t steps; /* each rendering takes its own away */
    int64_t bytes; /* of memory, for each rendering */
} sw_template_budget;

/* A zeroed one is empty. */
typedef struct sw_rendering {
    sw_bytes text;
    sw_byte_ranges generated; /* what the `generation` tags enclose, in order */
} sw_rendering;

/* Replaces the rendering's contents. `variables` is an object, and `date` is the time_t that strftime_now()
 * formats. */
sw_status sw_template_render(const sw_template *template, const json_t *variables, int64_t date,
                             sw_template_budget *budget, sw_rendering *rendering);

void sw_rendering_free(sw_rendering *rendering);

#endif
