/* A model's config.json.
 *
 * Like a graph, a config remembers its first error, so a family reads its fields as plain calls with one
 * check at the end. A getter returns `fallback` for a field that is absent or wrong. */
#ifndef SW_FORMATS_MODEL_CONFIG_H
#define SW_FORMATS_MODEL_CONFIG_H

#include "base/error.h"
#include "formats/file.h"
#include "formats/json.h"

/* A zeroed one is closed. */
typedef struct sw_config_file {
    sw_path path;
    json_t *fields;
    sw_error error;
} sw_config_file;

/* The first opens the config.json of a model's folder, and the second any other file of settings. */
sw_status sw_config_open(sw_config_file *config, const char *folder);
sw_status sw_config_open_file(sw_config_file *config, const char *folder, const char *name);
void sw_config_close(sw_config_file *config);

/* The first error, with its message restored, or SW_OK. */
sw_status sw_config_status(const sw_config_file *config);

/* Whether a field is there and is not null. */
bool sw_config_has(const sw_config_file *config, const char *field);

/* Whether it would count as true in Python. */
bool sw_config_enables(const sw_config_file *config, const char *field);

/* Bounds are inclusive. */
int64_t sw_config_integer(sw_config_file *config, const char *field, int64_t fallback, int64_t low,
                          int64_t high);
double sw_config_real(sw_config_file *config, const char *field, double fallback, double low, double high);
bool sw_config_boolean(sw_config_file *config, const char *field, bool fallback);
const char *sw_config_string(sw_config_file *config, const char *field, const char *fallback);

/* Records an error that names the file, the field and its value, followed by the reason. */
void sw_config_refuse(sw_config_file *config, sw_status status, const char *field, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#endif
