#include "formats/model/config.h"

#include "formats/model/model_folder.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

sw_status sw_config_open(sw_config_file *config, const char *folder)
{
    *config = (sw_config_file){0};
    SW_TRY(sw_folder_file(&config->path, folder, SW_CONFIG_FILE));
    return sw_json_load(config->path.text, &config->fields);
}

sw_status sw_config_open_file(sw_config_file *config, const char *folder, const char *name)
{
    *config = (sw_config_file){0};
    SW_TRY(sw_path_join(&config->path, folder, name));
    return sw_json_load(config->path.text, &config->fields);
}

void sw_config_close(sw_config_file *config)
{
    json_decref(config->fields);
    config->fields = NULL;
}

sw_status sw_config_status(const sw_config_file *config)
{
    return sw_error_raise(&config->error);
}

void sw_config_refuse(sw_config_file *config, sw_status status, const char *field, const char *format, ...)
{
    char reason[SW_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    sw_json_excerpt value = sw_json_quote(json_object_get(config->fields, field));
    sw_error_keep(&config->error,
                  sw_fail(status, "'%s': %s is %s; %s", config->path.text, field, value.text, reason));
}

bool sw_config_has(const sw_config_file *config, const char *field)
{
    return sw_json_field(config->fields, field);
}

bool sw_config_enables(const sw_config_file *config, const char *field)
{
    return sw_json_is_truthy(json_object_get(config->fields, field));
}

int64_t sw_config_integer(sw_config_file *config, const char *field, int64_t fallback, int64_t low,
                          int64_t high)
{
    const json_t *value = json_object_get(config->fields, field);
    if (!value)
        return fallback;
    /* Some JSON tools write 768 as 768.0. */
    double real = json_real_value(value);
    bool whole =
        json_is_integer(value) || (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53);
    int64_t number = json_is_real(value) && whole ? (int64_t)real : json_integer_value(value);
    if (whole && number >= low && number <= high)
        return number;
    sw_config_refuse(config, SW_ERR_FORMAT, field, "it must be a whole number from %" PRId64 " to %" PRId64,
                     low, high);
    return fallback;
}

double sw_config_real(sw_config_file *config, const char *field, double fallback, double low, double high)
{
    const json_t *value = json_object_get(config->fields, field);
    if (!value)
        return fallback;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= low && number <= high)
        return number;
    sw_config_refuse(config, SW_ERR_FORMAT, field, "it must be a number from %g to %g", low, high);
    return fallback;
}

bool sw_config_boolean(sw_config_file *config, const char *field, bool fallback)
{
    const json_t *value = json_object_get(config->fields, field);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        sw_config_refuse(config, SW_ERR_FORMAT, field, "it must be true or false");
    return fallback;
}

const char *sw_config_string(sw_config_file *config, const char *field, const char *fallback)
{
    const json_t *value = json_object_get(config->fields, field);
    if (json_is_string(value))
        return json_string_value(value);
    if (value)
        sw_config_refuse(config, SW_ERR_FORMAT, field, "it must be a string");
    return fallback;
}
