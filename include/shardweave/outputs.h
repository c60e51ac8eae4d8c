/* Checking, before anything is written, that a job's outputs will not destroy any file. */
#ifndef SHARDWEAVE_OUTPUTS_H
#define SHARDWEAVE_OUTPUTS_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef enum sw_path_role {
    /* These are paths that the job reads. */
    SW_PATH_INPUT,      /* a file, or a folder of data files */
    SW_PATH_MODEL,      /* a model's folder; for an adapter, this also covers its base model */
    SW_PATH_CHECKPOINT, /* a path that sw_checkpoint_open() takes */

    /* These are folders in which the job writes. */
    SW_PATH_OUT, /* for a saved model and checkpoints */
    SW_PATH_CACHE,

    /* These are files that the job writes. */
    SW_PATH_TOKENS,
    SW_PATH_TRACE,
    SW_PATH_GRAPH,
    SW_PATH_METRICS, /* the command's --metrics file */
    SW_PATH_REPORT,  /* the command's --report file */
} sw_path_role;

typedef struct sw_path_use {
    sw_path_role role;
    const char *name; /* the name that messages use for the path, such as "--data" */
    const char *path; /* if this is NULL or empty, the entry is ignored */
} sw_path_use;

/* Collective. Compares rank 0's outputs with each other and with the inputs of every rank. It writes nothing.
 * Paths are compared by the file that they lead to, whether or not that file exists yet. If `context` is
 * NULL, the call is local.
 *
 * The call fails with SW_ERR_SETTING if an output is also an input, another output, or one of the files of a
 * model or of an SW_PATH_OUT folder. It also does so if an output is inside a folder of data, a checkpoint or
 * the Hub's cache. It fails with SW_ERR_IO if a file that would be replaced is neither empty nor an earlier
 * output of the same role. Any number of outputs may go to a pipe, a character device, or the process's own
 * standard output or error.
 *
 * The library makes this check itself for the trace, the graph and token files, using the paths that it
 * knows. To check what an SW_PATH_OUT folder already holds, call sw_model_prepare_output(). */
SW_API sw_status sw_check_outputs(sw_context *context, const sw_path_use *uses, size_t n_uses);

SW_END_DECLS

#endif
