/* Linked into a copy of the command, which is killed as soon as it has given a file the name
 * $SW_TEST_LAST_FILE. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);

int __wrap_rename(const char *from, const char *to)
{
    int result = __real_rename(from, to);
    const char *last = getenv("SW_TEST_LAST_FILE");
    if (last && strcmp(to, last) == 0)
        raise(SIGKILL);
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
