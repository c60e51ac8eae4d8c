/* What several layers ask of a file system. */
#ifndef SW_BASE_DISK_H
#define SW_BASE_DISK_H

/* The bytes that are free for a folder. They are infinite where its file system does not say. */
double sw_free_bytes(const char *folder);

/* Removes a folder with all that it holds, as far as it can. */
void sw_remove_tree(const char *path);

#endif
