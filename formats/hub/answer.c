/* What the headers of the Hub's answers say about a file. */
#include "formats/hub/hub.h"

#include "base/error.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static void keep_header(const char *line, const char *name, char *value)
{
    if (*value || strncasecmp(line, name, strlen(name)) != 0)
        return;
    const char *text = line + strlen(name);
    text += strspn(text, " \t");
    text += strncmp(text, "W/", 2) == 0 ? 2 : 0;
    text += *text == '"';
    snprintf(value, SW_HUB_WORD_BYTES, "%.*s", (int)strcspn(text, "\"\r\n"), text);
}

void sw_hub_answer_add(sw_hub_answer *seen, const char *header, size_t bytes)
{
    char line[2 * SW_HUB_WORD_BYTES];
    snprintf(line, sizeof line, "%.*s", (int)bytes, header);
    if (strncmp(line, "HTTP/", strlen("HTTP/")) == 0) /* these two describe the last answer alone */
        *seen->etag = *seen->size = '\0';
    keep_header(line, "etag:", seen->etag);
    keep_header(line, "content-length:", seen->size);
    keep_header(line, "x-repo-commit:", seen->commit);
    keep_header(line, "x-linked-etag:", seen->linked_etag);
    keep_header(line, "x-linked-size:", seen->linked_size);
}

sw_status sw_hub_answer_read(const sw_hub_answer *seen, sw_hub_repo *repo, sw_hub_file *file)
{
    file->exists = seen->code != 404;
    if (!file->exists)
        return SW_OK;
    memcpy(file->etag, *seen->linked_etag ? seen->linked_etag : seen->etag, sizeof file->etag);
    const char *commit = *repo->commit ? repo->commit : seen->commit;
    if (!sw_hub_is_plain_word(commit) || !sw_hub_is_plain_word(file->etag) ||
        !sw_parse_count(*seen->linked_size ? seen->linked_size : seen->size, &file->bytes))
        return sw_fail(SW_ERR_FORMAT,
                       "the answer for %s lacks a valid commit, ETag or size, so it is not a Hub's; check "
                       "HF_ENDPOINT and any proxy",
                       file->name);
    memmove(repo->commit, commit, sizeof repo->commit);
    return SW_OK;
}
