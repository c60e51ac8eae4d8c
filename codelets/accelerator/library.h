/* A device's libraries are loaded when it is opened. Linked, they would cost every process their start-up and
 * their memory, whatever its device. */
#ifndef SW_CODELETS_ACCELERATOR_LIBRARY_H
#define SW_CODELETS_ACCELERATOR_LIBRARY_H

#include "base/error.h"

typedef struct sw_library {
    const char *file;
    const char *const *names; /* of its functions, up to a NULL */
    void *pointers;           /* one for each */
} sw_library;

/* It stays loaded. */
sw_status sw_library_load(const sw_library *library);

/* Defines `library`, and `table` with a pointer of the header's own type for each function in LIST(X). */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SW_LIBRARY(library, file, table, LIST)                                                               \
    static struct {                                                                                          \
        LIST(SW_POINTER_TO)                                                                                  \
    } table;                                                                                                 \
    const sw_library library = {file, (const char *const[]){LIST(SW_NAME_OF) NULL}, &table}
#define SW_POINTER_TO(function) __typeof__(function) *function;
#define SW_NAME_OF(function) #function,
/* NOLINTEND(bugprone-macro-parentheses) */

/* A macro's value, as a string. */
#define SW_TEXT_OF(macro) SW_QUOTE(macro)
#define SW_QUOTE(text) #text

#endif
