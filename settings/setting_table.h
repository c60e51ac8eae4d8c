/* Every setting, declared once. */
#ifndef SW_SETTINGS_SETTING_TABLE_H
#define SW_SETTINGS_SETTING_TABLE_H

#include "base/error.h"
#include "settings/config.h"

typedef struct sw_setting sw_setting;

struct sw_setting {
    const char *name, *fallback;
    const char *syntax, *meaning;
    bool job_wide;

    /* Writes the value to `field` of an sw_config; it may keep `text`. False if that is not a value. */
    bool (*parse)(const sw_setting *setting, const char *text, void *field);
    size_t field_offset, field_bytes;

    /* Words that stand for numbers, ended by a NULL word. */
    struct {
        const char *word;
        int64_t value;
    } words[6];
    int64_t least, most; /* of a count; a `most` of 0 is no limit */
};

enum { SW_N_SETTINGS = 29 };
extern const sw_setting sw_setting_table[SW_N_SETTINGS];

/* Sets the setting's field of `config`, or leaves it and says what would be valid. */
sw_status sw_setting_parse(const sw_setting *setting, const char *text, sw_config *config);

#endif
