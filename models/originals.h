/* A model's tokenizer, template and generation files as they were when it was opened. Its folder may be
 * moved, changed or deleted long before the model is saved. */
#ifndef SW_MODELS_ORIGINALS_H
#define SW_MODELS_ORIGINALS_H

#include "base/error.h"
#include "base/list.h"
#include "formats/file.h"

#define SW_NAMED_TEMPLATES "additional_chat_templates"

typedef struct sw_original {
    char name[sizeof SW_NAMED_TEMPLATES + NAME_MAX + 1]; /* its path within the model's folder */
    sw_file file;
    bool is_copy;
} sw_original;

typedef struct sw_originals {
    SW_LIST(sw_original) list;
    sw_error failure; /* it is raised only when the model is to be saved */
} sw_originals;

/* Copies the files to nameless temporary ones, which take none of the budget and end with the process. Where
 * there is no room for that, the file itself stays open, and so outlasts all but a rewrite in place. */
void sw_originals_keep(sw_originals *originals, const char *folder);

/* Tries again in `folder` for the files that could not be copied so far. */
void sw_originals_copy_to(sw_originals *originals, const char *folder);
void sw_originals_close(sw_originals *originals);

/* NULL if the model had no such file. */
const sw_file *sw_originals_find(const sw_originals *originals, const char *name);

/* Calls `visit` on each chat template in the SW_NAMED_TEMPLATES of some folder, whose path is `templates`.
 * The names that it gives start with SW_NAMED_TEMPLATES. */
typedef sw_status sw_template_visitor(void *user, const char *name, const char *path);
sw_status sw_visit_named_templates(const char *templates, sw_template_visitor *visit, void *user);

#endif
