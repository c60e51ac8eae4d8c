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
    if (strncasecmp(line, "ratelimit:", strlen("ratelimit:")) == 0)
        snprintf(seen->rate_limit, sizeof seen->rate_limit, "%.*s", SW_HUB_WORD_BYTES - 1, line);
    keep_header(line, "x-error-code:", seen->error_code);
    keep_header(line, "etag:", seen->etag);
    keep_header(line, "content-length:", seen->size);
    keep_header(line, "x-repo-commit:", seen->commit);
    keep_header(line, "x-linked-etag:", seen->linked_etag);
    keep_header(line, "x-linked-size:", seen->linked_size);
}

sw_status sw_hub_answer_read(const sw_hub_answer *seen, sw_hub_repo *repo, sw_hub_file *file)
{
    file->exists = seen->code != 404;
    file->is_in_doubt = false;
    if (!file->exists) {
        file->is_in_doubt = strcmp(seen->error_code, "EntryNotFound") != 0 ||
                            !sw_hub_is_plain_word(seen->commit) ||
                            (*repo->commit && strcmp(seen->commit, repo->commit) != 0);
        if (!file->is_in_doubt)
            memcpy(repo->commit, seen->commit, sizeof repo->commit);
        return SW_OK;
    }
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

/* The header is like `RateLimit: "resolvers";r=0;t=55`, with the requests and the seconds that remain. */
int64_t sw_hub_answer_wait_s(const sw_hub_answer *seen)
{
    char requests[10], seconds[10];
    int64_t n_requests, wait_s;
    bool is_spent = sscanf(seen->rate_limit, "%*[^;]; r = %9[0-9] ; t = %9[0-9]", requests, seconds) == 2 &&
                    sw_parse_count(requests, &n_requests) && n_requests == 0 &&
                    sw_parse_count(seconds, &wait_s);
    return is_spent ? wait_s : 0;
}
