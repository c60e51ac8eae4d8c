#include "codelets/accelerator/library.h"

#include <dlfcn.h>
#include <string.h>

sw_status sw_library_load(const sw_library *library)
{
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return sw_fail(SW_ERR_UNSUPPORTED, "cannot load %s", dlerror());
    for (size_t i = 0; library->names[i]; i++) {
        void *function = dlsym(handle, library->names[i]);
        if (!function)
            return sw_fail(SW_ERR_UNSUPPORTED, "%s is too old: it has no %s", library->file,
                           library->names[i]);
        memcpy((void **)library->pointers + i, &function, sizeof function);
    }
    return SW_OK;
}
