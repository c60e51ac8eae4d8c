/* Settings. These are the environment variables that tune a run. They are read once, and a program can
 * override them. */
#ifndef SHARDWEAVE_SETTINGS_H
#define SHARDWEAVE_SETTINGS_H

#include <shardweave/status.h>

SW_BEGIN_DECLS

typedef struct sw_settings sw_settings;

typedef struct sw_setting_info {
    size_t size;
    const char *name;     /* such as "SHARDWEAVE_PREFETCH" */
    const char *value;    /* as it would be written in the environment; empty when unset */
    const char *source;   /* "default", "environment", "program" or "rank 0" */
    const char *syntax;   /* the values that the setting takes */
    const char *meaning;  /* one sentence */
    const char *fallback; /* the default value */
    bool job_wide;        /* whether the setting must be the same on every rank */
} sw_setting_info;

/* Creates settings from the defaults and the environment. An error in the environment does not make this call
 * fail. sw_settings_status() and sw_context_create() return it instead, so that all ranks can report it
 * together. */
SW_API sw_status sw_settings_create(sw_settings **settings);
SW_API void sw_settings_destroy(sw_settings *settings);

/* Returns SW_ERR_SETTING if the environment had an unknown SHARDWEAVE_* variable or a bad value. */
SW_API sw_status sw_settings_status(const sw_settings *settings);

/* Overrides a setting. The name and the value are written as they would be in the environment. After a
 * failure, the settings are unchanged. */
SW_API sw_status sw_settings_set(sw_settings *settings, const char *name, const char *value);

/* These calls list the settings. The strings in `info` are valid until `settings` is changed or destroyed. */
SW_API size_t sw_settings_count(void);
SW_API sw_status sw_settings_describe(const sw_settings *settings, size_t index, sw_setting_info *info);

SW_END_DECLS

#endif
