#include "cli/subcommands/cluster_file.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <strings.h>

enum { MOST_RANKS = 1 << 20, MOST_WORKERS = 1024, LARGEST_FILE_MIB = 16, PLACE_BYTES = 96 };

bool cli_parse_link(const char *text, double *bytes_per_s)
{
    static const struct {
        const char *name;
        double bits;
    } units[] = {{"bit", 1}, {"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}, {"tbit", 1e12}};
    char *unit;
    double number = strtod(text, &unit);
    unit += *unit == ' ';
    *bytes_per_s = 0;
    for (size_t i = 0; i < SW_COUNT(units); i++) {
        size_t length = strlen(units[i].name);
        if (strncasecmp(unit, units[i].name, length) == 0 &&
            (!unit[length] || strcmp(unit + length, "/s") == 0))
            *bytes_per_s = number * units[i].bits / 8;
    }
    return *bytes_per_s >= 1 && isfinite(*bytes_per_s);
}

/* ---- The keys ---- */

typedef enum value_kind {
    COUNT,
    WORKERS,
    NUMBER,
    LINK,
    SIZE,
    DEVICE,
    FLAG,
    RATES,
    SECONDS,
    LIST,
    REPORTED
} value_kind;

static const char *const wanted[] = {
    [COUNT] = "a whole number from 1 to 1048576",
    [WORKERS] = "a whole number from 1 to 1024",
    [NUMBER] = "a number from 1e-6 to 1e9",
    [LINK] = "a rate such as \"400mbit\" or \"25gbit\"",
    [SIZE] = "a size such as \"1500M\" or \"30G\"",
    [DEVICE] = "\"cpu\", \"cuda\" or \"opencl\"",
    [FLAG] = "true or false",
    [RATES] = "an object",
    [SECONDS] = "a number of seconds from 0 to 10",
    [LIST] = "a list of objects such as {\"count\": 2, \"ranks\": 4}",
    [REPORTED] = "as topology prints it; a host's own keys belong in \"hosts\"",
};

/* Each table ends with a NULL name. */
typedef struct key {
    const char *name;
    value_kind kind;
    size_t offset;
} key;

static const key cluster_keys[] = {{"link", LINK, offsetof(sw_cluster, link_bytes_per_s)},
                                   {"link_latency_s", SECONDS, offsetof(sw_cluster, link_latency_s)},
                                   {"hosts", LIST, 0},
                                   {"link_bytes_per_s", REPORTED, 0},
                                   {"mesh", REPORTED, 0},
                                   {"ranks", REPORTED, 0},
                                   {0}};

static const key host_keys[] = {{"count", COUNT, offsetof(sw_host_group, count)},
                                {"ranks", COUNT, offsetof(sw_host_group, n_ranks)},
                                {"workers", WORKERS, offsetof(sw_host_group, workers)},
                                {"device", DEVICE, offsetof(sw_host_group, device)},
                                {"gflops", NUMBER, offsetof(sw_host_group, gflops)},
                                {"memory", SIZE, offsetof(sw_host_group, memory_bytes)},
                                {"device_memory", SIZE, offsetof(sw_host_group, device_memory_bytes)},
                                {"link", LINK, offsetof(sw_host_group, link_bytes_per_s)},
                                {"link_is_symmetric", FLAG, offsetof(sw_host_group, link_is_symmetric)},
                                {"memory_is_default", FLAG, offsetof(sw_host_group, memory_is_default)},
                                {"same_host", FLAG, offsetof(sw_host_group, same_host)},
                                {"fp32", RATES, offsetof(sw_host_group, fp32)},
                                {"bf16", RATES, offsetof(sw_host_group, bf16)},
                                {0}};

static const key rate_keys[] = {{"products", NUMBER, offsetof(sw_kernel_rates, products)},
                                {"attention", NUMBER, offsetof(sw_kernel_rates, attention)},
                                {"elements", NUMBER, offsetof(sw_kernel_rates, elements)},
                                {"memory", NUMBER, offsetof(sw_kernel_rates, memory)},
                                {"update", NUMBER, offsetof(sw_kernel_rates, update)},
                                {0}};

/* ---- Reading ---- */

static bool read_device(const char *text, const char **device)
{
    static const char *const names[] = {"cpu", "cuda", "opencl"};
    for (size_t i = 0; i < SW_COUNT(names); i++)
        *device = strcasecmp(text, names[i]) == 0 ? names[i] : *device;
    return *device != NULL;
}

static bool read_count(double number, int most, int *count)
{
    *count = number >= 1 && number <= most ? (int)number : 0;
    return *count > 0 && *count == number;
}

/* Returns whether the value is one that the key takes. Objects and lists are read by the caller. */
static bool read_value(const key *k, const json_t *value, void *field)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    switch (k->kind) {
    case COUNT:
    case WORKERS:
        return read_count(number, k->kind == COUNT ? MOST_RANKS : MOST_WORKERS, field);
    case NUMBER:
    case SECONDS:
        *(double *)field = number;
        return k->kind == NUMBER ? number >= 1e-6 && number <= 1e9 : number >= 0 && number <= 10;
    case LINK:
        return cli_parse_link(text, field);
    case SIZE:
        return sw_parse_bytes(text, field) && *(int64_t *)field >= SW_MIB;
    case DEVICE:
        return read_device(text, field);
    case FLAG:
        *(bool *)field = json_is_true(value);
        return json_is_boolean(value);
    case RATES:
        return json_is_object(value);
    case LIST:
        return json_array_size(value) > 0;
    default:
        return strcmp(k->name, "link_bytes_per_s") == 0 || json_is_array(value) || json_is_object(value);
    }
}

static sw_status refuse_value(const char *place, const char *name, const json_t *value, const char *kind)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    sw_fail(SW_ERR_SETTING, "%s%s is %.60s, but must be %s", place, name, text ? text : "wrong", kind);
    free(text);
    return SW_ERR_SETTING;
}

static sw_status refuse_key(const char *place, const char *name, const key *keys)
{
    sw_nearest nearest = {.word = name};
    char known[256] = "";
    for (const key *k = keys; k->name; k++)
        if (k->kind != REPORTED) {
            sw_nearest_offer(&nearest, k->name);
            sw_append(known, sizeof known, "%s%s", *known ? ", " : "", k->name);
        }
    return sw_nearest_is_close(&nearest)
               ? sw_fail(SW_ERR_SETTING, "%s%.60s is not a key; did you mean %s?", place, name, nearest.best)
               : sw_fail(SW_ERR_SETTING, "%s%.60s is not a key; those are %s", place, name, known);
}

/* `place` is the path to the object in the file, such as "hosts[2].". */
static sw_status read_object(json_t *object, const char *place, const key *keys, void *fields)
{
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        const key *k = keys;
        while (k->name && strcmp(k->name, name) != 0)
            k++;
        if (!k->name)
            return refuse_key(place, name, keys);
        if (!read_value(k, value, (char *)fields + k->offset))
            return refuse_value(place, name, value, wanted[k->kind]);
    }
    return SW_OK;
}

static sw_status read_host(json_t *object, size_t index, const sw_host_group *before, sw_host_group *host)
{
    char place[PLACE_BYTES];
    *host = (sw_host_group){sizeof *host, .count = 1, .n_ranks = 1};
    snprintf(place, sizeof place, "hosts[%zu]", index);
    if (!json_is_object(object))
        return refuse_value(place, "", object, "an object such as {\"count\": 2, \"ranks\": 4}");
    sw_append(place, sizeof place, ".");
    SW_TRY(read_object(object, place, host_keys, host));
    if (host->same_host && (!before || before->count > 1 || host->count > 1 || host->link_bytes_per_s > 0 ||
                            host->link_is_symmetric))
        return sw_fail(
            SW_ERR_SETTING,
            "%ssame_host adds ranks to the single host before it, so neither may have a count, and "
            "only that one a link",
            place);
    for (const key *k = host_keys; k->name; k++) {
        snprintf(place, sizeof place, "hosts[%zu].%s.", index, k->name);
        if (k->kind == RATES)
            SW_TRY(read_object(json_object_get(object, k->name), place, rate_keys, (char *)host + k->offset));
    }
    return SW_OK;
}

static sw_status check_hosts(const sw_cluster *cluster, const cli_host_groups *groups)
{
    int64_t n_hosts = 0, n_ranks = 0;
    SW_EACH (host, *groups) {
        n_hosts += host->same_host ? 0 : host->count;
        if ((n_ranks += (int64_t)host->count * host->n_ranks) > MOST_RANKS)
            return sw_fail(SW_ERR_SETTING, "hosts[%td] brings the ranks to %lld, but the limit is %d",
                           host - groups->at, (long long)n_ranks, MOST_RANKS);
    }
    SW_EACH (host, *groups)
        if (n_hosts > 1 && !host->same_host && host->link_bytes_per_s == 0 && cluster->link_bytes_per_s == 0)
            return sw_fail(
                SW_ERR_SETTING,
                "hosts[%td] has no link; give it one, or all hosts one, as in \"link\": \"25gbit\"",
                host - groups->at);
    return SW_OK;
}

static sw_status read_cluster(json_t *all, sw_cluster *cluster, cli_host_groups *groups)
{
    SW_TRY(read_object(all, "", cluster_keys, cluster));
    json_t *hosts = json_object_get(all, "hosts");
    if (!hosts)
        return sw_fail(SW_ERR_SETTING, "it must be an object with the key hosts, which is %s", wanted[LIST]);
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        sw_host_group host;
        SW_TRY(read_host(json_array_get(hosts, i), i, i ? &groups->at[i - 1] : NULL, &host));
        if (!SW_PUSH(*groups, host))
            return sw_fail_memory("the list of hosts");
    }
    cluster->groups = groups->at;
    cluster->n_groups = groups->n;
    return check_hosts(cluster, groups);
}

/* `text` has room for one byte more than a file may have, so that a pipe has the same limit. */
static sw_status load(FILE *file, char *text, json_t **all)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    size_t bytes = fread(text, 1, LARGEST_FILE_MIB * SW_MIB + 1, file);
    if (ferror(file))
        return errno == EISDIR ? sw_fail(SW_ERR_SETTING, "it is a folder")
                               : sw_fail(SW_ERR_IO, "%s", strerror(errno));
    if (bytes > LARGEST_FILE_MIB * SW_MIB)
        return sw_fail(SW_ERR_SETTING, "it is larger than %d MiB", LARGEST_FILE_MIB);
    size_t skipped = bytes >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    json_error_t error;
    *all = json_loadb(text + skipped, bytes - skipped, JSON_REJECT_DUPLICATES, &error);
    return *all ? SW_OK
                : sw_fail(SW_ERR_SETTING, "it is not JSON in UTF-8: line %d: %s", error.line, error.text);
}

sw_status cli_cluster_read(const char *path, sw_cluster *cluster, cli_host_groups *groups)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return sw_fail(SW_ERR_IO, "cannot open --cluster '%s': %s", path, strerror(errno));
    json_t *all = NULL;
    char *text = malloc(LARGEST_FILE_MIB * SW_MIB + 1);
    sw_status status = text ? load(file, text, &all) : sw_fail_memory("its text");
    free(text);
    fclose(file);
    if (status == SW_OK)
        status = read_cluster(all, cluster, groups);
    json_decref(all);
    return status == SW_OK ? SW_OK : sw_fail(status, "--cluster '%s': %s", path, sw_last_error());
}

/* ---- Writing ---- */

static json_t *write_rates(const sw_kernel_rates *rates)
{
    json_t *object = json_object();
    for (const key *k = rate_keys; k->name; k++)
        json_object_set_new(object, k->name, json_real(*(const double *)((const char *)rates + k->offset)));
    return object;
}

/* Returns NULL for a value that goes without saying. The link is written once, for all hosts. */
static json_t *write_value(value_kind kind, const void *field)
{
    switch (kind) {
    case COUNT:
    case WORKERS:
        return json_integer(*(const int *)field);
    case NUMBER:
        return json_real(*(const double *)field);
    case SIZE:
        return *(const int64_t *)field ? json_sprintf("%lldM", (long long)(*(const int64_t *)field / SW_MIB))
                                       : NULL;
    case DEVICE:
        return json_string(*(const char *const *)field);
    case FLAG:
        return *(const bool *)field ? json_true() : NULL;
    case RATES:
        return write_rates(field);
    default:
        return NULL;
    }
}

static void write_host(void *description, const sw_host_group *host)
{
    json_t *object = json_object();
    for (const key *k = host_keys; k->name; k++)
        json_object_set_new(object, k->name, write_value(k->kind, (const char *)host + k->offset));
    json_array_append_new(json_object_get(description, "hosts"), object);
    if (host->link_bytes_per_s > 0)
        json_object_set_new(description, "link",
                            json_sprintf("%.1fmbit", fmax(0.1, host->link_bytes_per_s * 8e-6)));
}

sw_status cli_cluster_describe(sw_context *context, json_t **description)
{
    *description = sw_context_rank(context) == 0 ? json_pack("{s:[]}", "hosts") : NULL;
    return sw_context_describe_hosts(context, *description ? write_host : NULL, *description);
}
