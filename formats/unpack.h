/* A file's bytes as a stream, unpacked if it is in gzip or Zstandard. Its first bytes say so, not its name.
 */
#ifndef SW_FORMATS_UNPACK_H
#define SW_FORMATS_UNPACK_H

#include "formats/file.h"
#include "formats/meter.h"

enum { SW_RUN_BYTES = 256 * 1024 };

typedef struct sw_unpacker sw_unpacker;

/* `meter` counts the file's bytes. It and the file must outlive the unpacker. Destroy that whatever the
 * result. */
sw_status sw_unpacker_create(const sw_file *file, sw_meter *meter, sw_unpacker **unpacker);
void sw_unpacker_destroy(sw_unpacker *unpacker);

/* Writes the next SW_RUN_BYTES to `out`, and fewer only at the end. */
sw_status sw_unpacker_read(sw_unpacker *unpacker, void *out, size_t *n);

#endif
