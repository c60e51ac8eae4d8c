/* Finding out, before anything is written, whether a job's outputs would destroy a file. */
#ifndef SHARDWEAVE_OUTPUTS_H
#define SHARDWEAVE_OUTPUTS_H

#include <shardweave/context.h>

SW_BEGIN_DECLS

typedef enum sw_path_role {
    /* What the job reads: */
    SW_PATH_INPUT,      /* a file, or a folder of data files */
    SW_PATH_MODEL,      /* a model's folder, and for an adapter that of its base model too */
    SW_PATH_CHECKPOINT, /* as sw_checkpoint_open() takes it */

    /* Folders that it writes in: */
    SW_PATH_OUT, /* for a saved model and checkpoints */
    SW_PATH_CACHE,

    /* Files that it writes: */
    SW_PATH_TOKENS,
    SW_PATH_TRACE,
    SW_PATH_GRAPH,
    SW_PATH_METRICS, /* the command's */
    SW_PATH_REPORT,  /* the command's */
} sw_path_role;

typedef struct sw_path_use {
    sw_path_role role;
    const char *name; /* what messages call it, such as "--data" */
    const char *path; /* a use whose path is NULL or empty is passed over */
} sw_path_use;

/* Collective; with a NULL context this process does it alone. Compares rank 0's outputs with each other and
 * with every rank's inputs, and writes nothing. Paths are compared by what they lead to, whether or not that
 * exists yet.
 *
 * It is SW_ERR_SETTING if an output is an input, another output, or one of the files of a model or of an
 * SW_PATH_OUT, or if it lies in a folder of data, a checkpoint or the Hub's cache. It is SW_ERR_IO if a file
 * that would be replaced is neither empty nor an earlier output of its role. Pipes, character devices and the
 * process's own standard output and error may take any number of outputs.
 *
 * The library makes this check itself for the trace, the graph and token files, with the paths that it knows.
 * sw_model_prepare_output() looks at what an SW_PATH_OUT already holds. */
SW_API sw_status sw_check_outputs(sw_context *context, const sw_path_use *uses, size_t n_uses);

SW_END_DECLS

#endif
