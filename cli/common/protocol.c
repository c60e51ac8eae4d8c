#include "cli/common/protocol.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

char *cli_briefing_write(const cli_briefing *b)
{
    json_t *list =
        json_pack("[IffbbbbbIIO]", b->id, b->heartbeat_s, b->lock_s, b->takes_orders, b->is_typed,
                  b->is_shown, b->lacks_hosts, b->has_begun, b->saved_step, b->folder_hash, b->restarts);
    char *text = json_dumps(list, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(list);
    return text;
}

bool cli_briefing_read(const char *text, cli_briefing *b)
{
    json_t *list = json_loads(text, 0, NULL);
    int code = json_unpack(list, "[IFFbbbbbIIO]", &b->id, &b->heartbeat_s, &b->lock_s, &b->takes_orders,
                           &b->is_typed, &b->is_shown, &b->lacks_hosts, &b->has_begun, &b->saved_step,
                           &b->folder_hash, &b->restarts);
    json_decref(list);
    return code == 0;
}

json_int_t cli_hash_working_folder(void)
{
    char folder[PATH_MAX];
    return getcwd(folder, sizeof folder) ? (json_int_t)crc32_z(0, (const Bytef *)folder, strlen(folder)) : 0;
}
