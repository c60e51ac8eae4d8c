/* Each parser behind one entry point, for libFuzzer and for the seeded run of `make check`. A target takes
 * any bytes, keeps its files in the working directory, and finds tests/data through SW_TEST_DATA. */
#ifndef SW_TESTS_FUZZ_TARGETS_H
#define SW_TESTS_FUZZ_TARGETS_H

#include "formats/utf8.h"

typedef struct fuzz_target {
    const char *name; /* also the folder of its seeds, in tests/data/fuzz */

    /* Whether the parser took the input. It aborts if a result breaks the parser's contract. */
    sw_status (*run)(sw_string_view input);
} fuzz_target;

/* Ends with a row whose name is NULL. */
extern const fuzz_target fuzz_targets[];

#endif
