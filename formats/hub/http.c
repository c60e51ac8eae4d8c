/* Requests to the Hub. Redirects are followed here and not by libcurl, to choose for each whether it gets the
 * token. libcurl is loaded on first use: linked, it would cost every run about 7 ms and 6 MiB a rank. */
#include "formats/hub/hub.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_REDIRECTS = 10, MOST_RETRIES = 3, MOST_WAITS = 5, LONGEST_WAIT_S = 600 };
static const double FIRST_PAUSE_S = 0.25;

struct sw_hub_client {
    const sw_hub_settings *settings;
    const sw_hub_options *options;
    sw_meter *meter;
    bool has_answered;
    struct curl_slist *credentials; /* NULL without a token */
    CURL *handle;
    char reason[CURL_ERROR_SIZE];
};

/* ---- libcurl ---- */

static struct {
    __typeof__(&curl_global_init) start;
    __typeof__(&curl_easy_init) create;
    __typeof__(&curl_easy_cleanup) destroy;
    __typeof__(&curl_easy_setopt) set;
    __typeof__(&curl_easy_getinfo) get;
    __typeof__(&curl_easy_perform) perform;
    __typeof__(&curl_easy_strerror) explain;
    __typeof__(&curl_slist_append) append;
    __typeof__(&curl_slist_free_all) free_list;
    bool is_ready;
} curl;

static bool find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

/* It stays loaded, as the TLS libraries under it do not survive unloading. */
static void load_curl(void)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    curl.is_ready =
        library && find(library, "curl_global_init", &curl.start) &&
        find(library, "curl_easy_init", &curl.create) && find(library, "curl_easy_cleanup", &curl.destroy) &&
        find(library, "curl_easy_setopt", &curl.set) && find(library, "curl_easy_getinfo", &curl.get) &&
        find(library, "curl_easy_perform", &curl.perform) &&
        find(library, "curl_easy_strerror", &curl.explain) &&
        find(library, "curl_slist_append", &curl.append) &&
        find(library, "curl_slist_free_all", &curl.free_list) && curl.start(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

/* ---- One request ---- */

typedef struct request {
    sw_hub_client *client;
    const sw_hub_repo *repo;
    const sw_hub_file *file;
    sw_hub_answer answer;
    bool may_retry; /* the failure may pass */

    /* For a download: */
    const char *path;
    int descriptor;
    int64_t position, earlier_bytes; /* in this file, and of the files before it */
    sw_error failure;
} request;

static size_t on_header(const char *data, size_t size, size_t n, void *answer)
{
    sw_hub_answer_add(answer, data, size * n);
    return size * n;
}

static sw_status store(request *r, const char *data, size_t bytes)
{
    if ((int64_t)bytes > r->file->bytes - r->position)
        return sw_fail(SW_ERR_FORMAT, "%s is longer than the %" PRId64 " bytes that the Hub announced",
                       r->file->name, r->file->bytes);
    for (size_t done = 0; done < bytes;) {
        ssize_t put = pwrite(r->descriptor, data + done, bytes - done, r->position);
        if (put < 0 && errno != EINTR)
            return sw_fail(SW_ERR_IO, "cannot write '%s': %s; HF_HOME chooses another place for the cache",
                           r->path, strerror(errno));
        done += (size_t)sw_max(put, 0);
        r->position += sw_max(put, 0);
    }
    r->client->meter->done_bytes = r->earlier_bytes + r->position;
    return SW_OK;
}

static size_t on_body(const char *data, size_t size, size_t n, void *user)
{
    request *r = user;
    bool is_first = r->answer.code == 0;
    curl.get(r->client->handle, CURLINFO_RESPONSE_CODE, &r->answer.code);
    if (is_first && r->answer.code == 200) /* the whole file, even if only its rest was asked for */
        r->position = 0;
    if (r->answer.code == 200 || r->answer.code == 206)
        sw_error_keep(&r->failure, store(r, data, size * n));
    return r->failure.status == SW_OK ? size * n : 0;
}

/* libcurl calls it about once a second even while nothing arrives. That counts as progress, since the
 * transfer has a time limit of its own. The meter stays short of its end until the files have been checked.
 */
static int on_progress(void *user, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    const sw_meter *meter = user;
    sw_note_progress();
    if (meter->done_bytes < meter->total_bytes)
        sw_meter_show(meter);
    return 0;
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* The same scheme, host and port, spelt alike. */
static bool is_at_endpoint(const char *url, const char *endpoint)
{
    const char *host = strstr(endpoint, "://") + strlen("://");
    size_t length = (size_t)(host - endpoint) + strcspn(host, "/");
    return strncasecmp(url, endpoint, length) == 0 && url[length] == '/';
}

static sw_status send_once(request *r, const char *url)
{
    sw_hub_client *client = r->client;
    const char *endpoint = client->settings->endpoint;
    if (!starts_with(url, "https://") && !(starts_with(url, "http://") && starts_with(endpoint, "http://")))
        return sw_fail(SW_ERR_IO, "the Hub redirects %s to '%.100s', which is not an https address",
                       r->file->name, url);
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", r->position);
    curl.set(client->handle, CURLOPT_URL, url);
    curl.set(client->handle, CURLOPT_HTTPHEADER, is_at_endpoint(url, endpoint) ? client->credentials : NULL);
    curl.set(client->handle, r->path ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl.set(client->handle, CURLOPT_RANGE, r->position > 0 ? range : NULL);
    curl.set(client->handle, CURLOPT_HEADERDATA, &r->answer);
    curl.set(client->handle, CURLOPT_WRITEDATA, r);
    r->answer.code = 0;
    *client->reason = '\0';
    CURLcode code = curl.perform(client->handle);
    curl.get(client->handle, CURLINFO_RESPONSE_CODE, &r->answer.code);
    SW_TRY(sw_error_raise(&r->failure));
    client->has_answered |= r->answer.code != 0;
    if (code == CURLE_OK)
        return SW_OK;
    /* Without a network, the first request should fail at once. */
    r->may_retry = client->has_answered;
    return sw_fail(SW_ERR_IO, "the request for %s failed: %s", r->file->name,
                   *client->reason ? client->reason : curl.explain(code));
}

/* ---- A request, its redirects and its retries ---- */

static sw_status judge(request *r)
{
    long code = r->answer.code;
    if (code == 401 || code == 403)
        return sw_fail(
            SW_ERR_IO,
            "the Hub answers %ld for %s, as it does for a model that does not exist, or is private "
            "or gated; for those, %s",
            code, r->file->name,
            r->client->credentials                 ? "check that your token has access"
            : r->client->settings->withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
                                                   : "set HF_TOKEN");
    r->may_retry = code == 200 || code == 206 || code == 408 || code >= 500;
    if (code != 200 && code != 206 && (code != 404 || r->path))
        return sw_fail(SW_ERR_IO, "the Hub answers %ld for %s", code, r->file->name);
    if (r->path && r->position < r->file->bytes)
        return sw_fail(SW_ERR_IO, "%s ended after %" PRId64 " of its %" PRId64 " bytes", r->file->name,
                       r->position, r->file->bytes);
    return SW_OK;
}

static sw_status follow(request *r)
{
    char url[SW_HUB_URL_BYTES];
    snprintf(url, sizeof url, "%s/%s/resolve/%s/%s", r->client->settings->endpoint, r->repo->name,
             *r->repo->commit ? r->repo->commit : "main", r->file->name);
    r->answer = (sw_hub_answer){0};
    r->may_retry = false;
    for (int hop = 0; hop <= MOST_REDIRECTS; hop++) {
        SW_TRY(send_once(r, url));
        const char *next = NULL;
        curl.get(r->client->handle, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return judge(r);
        if (!r->path && *r->answer.linked_etag && *r->answer.linked_size) /* all that a HEAD is for */
            return SW_OK;
        snprintf(url, sizeof url, "%s", next);
    }
    return sw_fail(SW_ERR_IO, "the Hub redirects %s more than %d times", r->file->name, MOST_REDIRECTS);
}

/* How long the latest answer asks the client to stay away, or 0. */
static int64_t asked_wait_s(const request *r)
{
    curl_off_t retry_after_s = 0;
    curl.get(r->client->handle, CURLINFO_RETRY_AFTER, &retry_after_s);
    return sw_max(r->answer.code == 429 ? sw_hub_answer_wait_s(&r->answer) : 0, retry_after_s);
}

/* The headers count whole seconds, so one more is added. Without them the waits double. */
static sw_status wait_out(const request *r, int n_waits)
{
    int64_t asked_s = asked_wait_s(r), wait_s = asked_s > 0 ? asked_s : 1 << n_waits;
    if (n_waits == MOST_WAITS || wait_s > LONGEST_WAIT_S)
        return sw_fail(SW_ERR_IO, "the Hub answers %ld for %s; try again in %" PRId64 " seconds%s",
                       r->answer.code, r->file->name, wait_s,
                       r->client->credentials ? "" : ", or set HF_TOKEN for a higher rate limit");
    wait_s += asked_s > 0;
    const sw_hub_options *options = r->client->options;
    if (options->waiting)
        options->waiting(options->user, (double)wait_s);
    for (int64_t tenths = 10 * wait_s; tenths > 0; tenths--) {
        sw_note_progress(); /* so that the other ranks do not take this one for lost */
        sw_sleep_s(0.1);
    }
    return SW_OK;
}

/* Only tries that get no further than any before count against the limits. */
static sw_status persist(request *r)
{
    int64_t furthest = r->position;
    for (int n_retries = 0, n_waits = 0;;) {
        sw_status status = follow(r);
        if (r->position > furthest) {
            furthest = r->position;
            n_retries = n_waits = 0;
        }
        if (status != SW_OK && (r->answer.code == 429 || (r->answer.code >= 500 && asked_wait_s(r) > 0)))
            SW_TRY(wait_out(r, n_waits++));
        else if (status != SW_OK && r->may_retry && n_retries < MOST_RETRIES)
            sw_sleep_s(FIRST_PAUSE_S * (1 << n_retries++));
        else
            return status;
    }
}

sw_status sw_hub_ask(sw_hub_client *client, sw_hub_repo *repo, sw_hub_file *file)
{
    request r = {.client = client, .repo = repo, .file = file};
    SW_TRY(persist(&r));
    return sw_hub_answer_read(&r.answer, repo, file);
}

sw_status sw_hub_download(sw_hub_client *client, const sw_hub_repo *repo, const sw_hub_file *file,
                          const char *path)
{
    request r = {.client = client, .repo = repo, .file = file, .path = path};
    r.descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (r.descriptor < 0)
        return sw_fail_errno("write", path);
    r.position = lseek(r.descriptor, 0, SEEK_END);
    r.position = r.position > 0 && r.position <= file->bytes ? r.position : 0;
    r.earlier_bytes = client->meter->done_bytes;
    sw_status status = r.position < file->bytes ? persist(&r) : SW_OK;
    if (status == SW_OK)
        status = ftruncate(r.descriptor, file->bytes) == 0 ? sw_sync_file(r.descriptor, path)
                                                           : sw_fail_errno("write", path);
    close(r.descriptor);
    client->meter->done_bytes = r.earlier_bytes + r.position;
    return status;
}

/* ---- The client ---- */

static sw_status make_credentials(sw_hub_client *client)
{
    char header[SW_HUB_URL_BYTES] = "Authorization: Bearer ", *token = header + strlen(header);
    SW_TRY(sw_hub_settings_token(client->settings, token, sizeof header - strlen(header)));
    if (*token && !(client->credentials = curl.append(NULL, header)))
        return sw_fail_memory("a request");
    return SW_OK;
}

sw_status sw_hub_client_create(const sw_hub_settings *settings, const sw_hub_options *options,
                               sw_meter *meter, sw_hub_client **client)
{
    *client = NULL;
    if (!starts_with(settings->endpoint, "https://") && !starts_with(settings->endpoint, "http://"))
        return sw_fail(SW_ERR_SETTING, "HF_ENDPOINT must start with https:// or http://");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_curl);
    if (!curl.is_ready)
        return sw_fail(SW_ERR_UNSUPPORTED, "libcurl.so.4 cannot be loaded; install it (Debian: libcurl4)");

    sw_hub_client *made = *client = calloc(1, sizeof *made);
    if (!made || !(made->handle = curl.create()))
        return sw_fail_memory("a connection");
    made->settings = settings;
    made->options = options;
    made->meter = meter;
    char agent[64];
    snprintf(agent, sizeof agent, "shardweave/%s", sw_version());
    curl.set(made->handle, CURLOPT_USERAGENT, agent);
    curl.set(made->handle, CURLOPT_ERRORBUFFER, made->reason);
    curl.set(made->handle, CURLOPT_NOSIGNAL, 1L);
    curl.set(made->handle, CURLOPT_BUFFERSIZE, 256L * 1024);
    curl.set(made->handle, CURLOPT_CONNECTTIMEOUT, settings->stall_s);
    curl.set(made->handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.set(made->handle, CURLOPT_LOW_SPEED_TIME, settings->stall_s);
    curl.set(made->handle, CURLOPT_HEADERFUNCTION, on_header);
    curl.set(made->handle, CURLOPT_WRITEFUNCTION, on_body);
    curl.set(made->handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl.set(made->handle, CURLOPT_XFERINFODATA, meter);
    curl.set(made->handle, CURLOPT_NOPROGRESS, 0L);
    if (settings->certificates)
        curl.set(made->handle, CURLOPT_CAINFO, settings->certificates);
    return settings->withholds_token ? SW_OK : make_credentials(made);
}

void sw_hub_client_destroy(sw_hub_client *client)
{
    if (!client)
        return;
    curl.destroy(client->handle);
    curl.free_list(client->credentials);
    free(client);
}
