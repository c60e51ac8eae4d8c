/* Files read by range, and files that appear whole or not at all. Every failure names the path. */
#ifndef SW_FORMATS_FILE_H
#define SW_FORMATS_FILE_H

#include <shardweave/status.h>

#include <limits.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the formats' numbers are copied without swapping");

/* SW_ERR_IO: "cannot VERB 'PATH'", and errno's reason. */
sw_status sw_fail_errno(const char *verb, const char *path);

typedef struct sw_path {
    char text[PATH_MAX];
} sw_path;

sw_status sw_path_join(sw_path *path, const char *folder, const char *name);

/* The folder that a file is in, and its name, which points into `path`. Fails if that has none, as "a/". */
sw_status sw_path_split(const char *path, sw_path *folder, const char **name);

/* Copies a path into a caller's buffer, or fails if it does not fit. `what` names it in the message. */
sw_status sw_path_export(const sw_path *path, const char *what, char *buffer, size_t capacity);

/* Also true of a broken symbolic link, which is then reported and not taken for a file left out. */
bool sw_path_exists(const char *path);

/* Makes a folder and any missing parents. */
sw_status sw_make_folder(const char *folder);

/* They wait until a file's bytes, or the names in a folder, are on disk. */
sw_status sw_sync_file(int descriptor, const char *path);
sw_status sw_sync_folder(const char *folder);

/* ---- Reading ----
 * Nothing is mapped: mapped pages count as resident memory, and a file cut meanwhile raises SIGBUS. */

/* A zeroed one is closed. */
typedef struct sw_file {
    char *path;
    int64_t bytes;
    int descriptor; /* negative while parked */

    uint32_t *checksums; /* of a guarded file, one for each block; 0 until that is known */
    int64_t n_blocks, block_bytes;
} sw_file;

/* Fails as sw_file_open() would. */
sw_status sw_file_size(const char *path, int64_t *bytes);

sw_status sw_file_open(sw_file *file, const char *path);
void sw_file_close(sw_file *file);

/* Gives up the descriptor, of which a process has few. Each read then opens the file anew. */
void sw_file_park(sw_file *file);

sw_status sw_file_read(const sw_file *file, int64_t offset, int64_t bytes, void *out);

/* From now on, the first read of each block notes its checksum, and a later read that finds other bytes there
 * fails. Dates are not relied on: they miss writes through a mapping, and change where the bytes do not. */
sw_status sw_file_guard(sw_file *file);

/* Gives the CRC-32 of the first `bytes`. */
sw_status sw_file_checksum(const sw_file *file, int64_t bytes, uint32_t *checksum);

/* A digest of which file this is and of when it was last changed, or 0 if that is unknown. */
uint64_t sw_file_stamp(const sw_file *file);

/* The same of the file at a path. It opens that, which makes NFS ask its server. */
uint64_t sw_path_stamp(const char *path);

/* Makes a second handle of a file that is not parked. It has the same checksums. */
sw_status sw_file_duplicate(sw_file *copy, const sw_file *file);

/* ---- Writing ---- */

/* A file written under a hidden name beside its final one. A zeroed one is closed. */
typedef struct sw_draft {
    char *path, *hidden_path;
    int descriptor;
} sw_draft;

sw_status sw_draft_open(sw_draft *draft, const char *folder, const char *name);
sw_status sw_draft_write(sw_draft *draft, const void *data, size_t bytes);
sw_status sw_draft_append(sw_draft *draft, const sw_file *source);
sw_status sw_draft_append_file(sw_draft *draft, const char *path);

/* What has been written so far, for reading. It borrows from the draft, so do not close it. */
sw_file sw_draft_view(const sw_draft *draft);

/* Overwrites the first bytes. Nothing more can be appended afterwards. */
sw_status sw_draft_write_start(sw_draft *draft, const void *data, size_t bytes);

/* Waits until all that was written is on disk. */
sw_status sw_draft_sync(sw_draft *draft);

/* Syncs the draft and renames it over any file of its final name. */
sw_status sw_draft_publish(sw_draft *draft);

/* Lets the kernel drop what it has synced, for a file that will not be read soon. */
void sw_draft_uncache(sw_draft *draft);

/* Removes the file unless it was published. */
void sw_draft_close(sw_draft *draft);

/* As sw_draft_open(), but it goes on at the end of a draft of this name that a process on this host has left,
 * if there is one. Nothing vouches for that draft's bytes. */
sw_status sw_draft_resume(sw_draft *draft, const char *folder, const char *name);

/* Closes a draft and leaves its file for sw_draft_resume(), unless that is empty. */
void sw_draft_suspend(sw_draft *draft);

/* Removes the drafts that dead processes have left in a folder, and never one that is being written. */
void sw_remove_abandoned_drafts(const char *folder);

/* They publish a file with these bytes, or with another's. */
sw_status sw_file_put(const char *folder, const char *name, const void *data, size_t bytes);
sw_status sw_file_copy(const char *from, const char *folder, const char *name);

#endif
