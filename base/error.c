#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[SW_MESSAGE_BYTES];

const char *sw_last_error(void)
{
    return last_message;
}

sw_status sw_fail(sw_status status, const char *format, ...)
{
    char message[SW_MESSAGE_BYTES]; /* the arguments may point into last_message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
    return status;
}

const char *sw_version(void)
{
    return PACKAGE_VERSION;
}

void sw_error_keep(sw_error *error, sw_status status)
{
    if (status == SW_OK || error->status != SW_OK)
        return;
    error->status = status;
    memcpy(error->message, last_message, sizeof last_message);
}

sw_status sw_error_raise(const sw_error *error)
{
    return error->status == SW_OK ? SW_OK : sw_fail(error->status, "%s", error->message);
}

sw_status sw_fail_memory(const char *what)
{
    return sw_fail(SW_ERR_MEMORY, "out of memory for %s", what);
}

static sw_status declared_size(const void *theirs, const char *type_name, size_t *size)
{
    enum { LARGEST_STRUCT = 16384 };
    memcpy(size, theirs, sizeof *size);
    if (*size <= sizeof *size || *size > LARGEST_STRUCT)
        return sw_fail(SW_ERR_ARGUMENT, "%s.size is %zu; set it to sizeof(%s)", type_name, *size, type_name);
    return SW_OK;
}

sw_status sw_struct_import(void *ours, size_t our_size, const void *theirs, const char *type_name)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return SW_OK;
    size_t size;
    SW_TRY(declared_size(theirs, type_name, &size));
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return sw_fail(SW_ERR_UNSUPPORTED, "%s sets a field that Shardweave %s does not have", type_name,
                           sw_version());
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return SW_OK;
}

sw_status sw_struct_export(void *theirs, const void *ours, size_t our_size, const char *type_name)
{
    if (!theirs)
        return sw_fail(SW_ERR_ARGUMENT, "the %s to fill is NULL", type_name);
    size_t size;
    SW_TRY(declared_size(theirs, type_name, &size));
    size_t shared = size < our_size ? size : our_size;
    memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size, shared - sizeof size);
    return SW_OK;
}
