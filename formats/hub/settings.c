/* Hugging Face's variables, read as huggingface_hub reads them. */
#include "formats/hub/hub.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { DEFAULT_STALL_S = 30 };

/* NULL if it is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = sw_environment_value(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *name, const char *older_name)
{
    return variable(name) ? variable(name) : variable(older_name);
}

/* ---- What ranks inherit ---- */

/* Empty where unset. */
typedef struct inherited {
    sw_path home, cache;
} inherited;

static void keep(sw_path *field, const char *value)
{
    snprintf(field->text, sizeof field->text, "%s", value ? value : "");
}

static sw_status read_inherited(sw_context *context, inherited *own)
{
    *own = (inherited){0};
    keep(&own->home, variable("HF_HOME"));
    keep(&own->cache, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"));
    if (!context)
        return SW_OK;

    inherited rank_0s = *own;
    SW_TRY(sw_broadcast(context, &rank_0s, sizeof rank_0s));
    if (!*own->home.text && !*own->cache.text) /* either one says where the cache is */
        *own = rank_0s;
    return SW_OK;
}

/* ---- The settings ---- */

static const char *user_home(void)
{
    if (variable("HOME"))
        return variable("HOME");
    const struct passwd *user = getpwuid(getuid());
    return user ? user->pw_dir : "/";
}

static sw_status expand(sw_path *path, const char *text)
{
    if (strcmp(text, "~") == 0 || strncmp(text, "~/", 2) == 0)
        return sw_path_join(path, user_home(), text + (text[1] ? 2 : 1));
    return sw_path_join(path, "", text);
}

static sw_status find_folders(const inherited *given, sw_hub_settings *settings)
{
    sw_path caches, home;
    SW_TRY(expand(&caches, variable("XDG_CACHE_HOME") ? variable("XDG_CACHE_HOME") : "~/.cache"));
    SW_TRY(*given->home.text ? expand(&home, given->home.text)
                             : sw_path_join(&home, caches.text, "huggingface"));
    SW_TRY(*given->cache.text ? expand(&settings->cache, given->cache.text)
                              : sw_path_join(&settings->cache, home.text, "hub"));
    return variable("HF_TOKEN_PATH") ? expand(&settings->token_file, variable("HF_TOKEN_PATH"))
                                     : sw_path_join(&settings->token_file, home.text, "token");
}

static bool is_true(const char *text)
{
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < SW_COUNT(spellings); i++)
        if (strcasecmp(text, spellings[i]) == 0)
            return true;
    return false;
}

sw_status sw_hub_settings_read(sw_context *context, sw_hub_settings *settings)
{
    inherited given;
    SW_TRY(read_inherited(context, &given));
    const char *offline = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    *settings = (sw_hub_settings){.token = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"),
                                  .certificates = either("SSL_CERT_FILE", "CURL_CA_BUNDLE"),
                                  .offline = offline && is_true(offline),
                                  .stall_s = DEFAULT_STALL_S};

    const char *withholds = variable("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    settings->withholds_token = withholds && is_true(withholds);

    const char *endpoint = variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
    size_t length = strnlen(endpoint, sizeof settings->endpoint - 1);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;
    memcpy(settings->endpoint, endpoint, length);

    const char *stall = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    double stall_s = 0;
    if (stall && sw_parse_real(stall, &stall_s) && stall_s > 0)
        settings->stall_s = lround(ceil(fmin(stall_s, 86400)));
    return find_folders(&given, settings);
}

/* ---- The token ---- */

static sw_status read_token_file(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT || errno == ENOTDIR
                   ? SW_OK
                   : sw_fail(SW_ERR_IO, "cannot read the token in '%s': %s", path, strerror(errno));
    text[fread(text, 1, capacity - 1, file)] = '\0';
    fclose(file);
    return SW_OK;
}

sw_status sw_hub_settings_token(const sw_hub_settings *settings, char *token, size_t capacity)
{
    char stored[SW_HUB_URL_BYTES] = "";
    if (!settings->token)
        SW_TRY(read_token_file(settings->token_file.text, stored, sizeof stored));
    const char *text = settings->token ? settings->token : stored, *const blanks = " \t\r\n";
    text += strspn(text, blanks);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (length >= capacity || text[length + strspn(text + length, blanks)])
        return sw_fail(SW_ERR_SETTING, "%s must hold a Hugging Face token alone: one word, such as hf_...",
                       settings->token ? "HF_TOKEN" : settings->token_file.text);
    snprintf(token, capacity, "%.*s", (int)length, text);
    return SW_OK;
}
