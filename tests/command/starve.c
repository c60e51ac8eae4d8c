/* Linked into a copy of the command. Once the file $SW_TEST_FAMINE/RANK-THREAD exists, that thread of that
 * rank gets no more memory from calloc(). */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_calloc(size_t n, size_t bytes);
void *__wrap_calloc(size_t n, size_t bytes);

void *__wrap_calloc(size_t n, size_t bytes)
{
    const char *folder = getenv("SW_TEST_FAMINE"), *rank = getenv("OMPI_COMM_WORLD_RANK");
    rank = rank ? rank : getenv("PMI_RANK");
    char thread[16] = "", path[PATH_MAX];
    prctl(PR_GET_NAME, thread);
    if (!folder || !rank || snprintf(path, sizeof path, "%s/%s-%s", folder, rank, thread) >= PATH_MAX ||
        access(path, F_OK) != 0)
        return __real_calloc(n, bytes);
    errno = ENOMEM;
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
