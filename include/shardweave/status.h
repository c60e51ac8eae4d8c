/* Failures. Each failure has a status for the program and a message for its user. */
#ifndef SHARDWEAVE_STATUS_H
#define SHARDWEAVE_STATUS_H

#include <shardweave/types.h>

SW_BEGIN_DECLS

typedef enum sw_status {
    SW_OK,
    SW_ERR_ARGUMENT,    /* a null, foreign or out-of-range argument */
    SW_ERR_SHAPE,       /* operands or tensors whose shapes or types do not fit */
    SW_ERR_STATE,       /* a call out of order */
    SW_ERR_SETTING,     /* a setting or an optimizer description that is unknown or malformed */
    SW_ERR_FORMAT,      /* a file whose contents are wrong */
    SW_ERR_IO,          /* a file that cannot be read or written */
    SW_ERR_MEMORY,      /* an allocation failed, or the job does not fit its budget */
    SW_ERR_UNSUPPORTED, /* a valid request that this build does not support */
    SW_ERR_MISMATCH,    /* the ranks disagree about what to run */
    SW_ERR_NUMERIC,     /* gradients that stay infinite or NaN */
    SW_ERR_RUNTIME,     /* StarPU, MPI, hwloc or a kernel failed */
    SW_ERR_PEER_LOST,   /* another rank stopped answering; the only status that ranks do not agree on */
} sw_status;

/* Returns the message of this thread's latest failure. The text is valid until the thread's next failure. */
SW_API const char *sw_last_error(void);

/* Sets this thread's error message and returns `status`. It is meant for callbacks and for code that builds
 * on the library. To add context to an earlier message, pass sw_last_error() as one of the arguments. */
SW_API sw_status sw_fail(sw_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns the library's release, as "major.minor.patch". */
SW_API const char *sw_version(void);

SW_END_DECLS

#endif
