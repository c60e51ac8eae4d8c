/* libFuzzer's entry point. SW_FUZZ_TARGET names the target; tests/fuzz/run builds and starts it. */
#include "tests/fuzz/targets.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *name = getenv("SW_FUZZ_TARGET");
    for (const fuzz_target *target = fuzz_targets; name && target->name; target++)
        if (strcmp(target->name, name) == 0) {
            target->run((sw_string_view){(const char *)data, size});
            return 0;
        }
    abort();
}
