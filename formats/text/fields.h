/* The fields that mean something in a record, and the names that a user's files have for them. */
#ifndef SW_FORMATS_TEXT_FIELDS_H
#define SW_FORMATS_TEXT_FIELDS_H

#include "formats/json.h"

typedef enum sw_field {
    SW_FIELD_TEXT,
    SW_FIELD_PROMPT,
    SW_FIELD_COMPLETION,
    SW_FIELD_MESSAGES,
    SW_FIELD_CONVERSATIONS,
    SW_FIELD_INSTRUCTION,
    SW_FIELD_OUTPUT,
    SW_FIELD_RESPONSE,

    SW_FIRST_OPTIONAL_FIELD, /* no kind of record needs those from here on */
    SW_FIELD_INPUT = SW_FIRST_OPTIONAL_FIELD,
    SW_FIELD_CONTEXT,
    SW_FIELD_HISTORY,
    SW_FIELD_SYSTEM,
    SW_FIELD_TOOLS,
    SW_FIELD_KWARGS,

    SW_FIELD_CHOSEN, /* from here on they ask for another kind of training, and sw_field_refusal() says so */
    SW_FIELD_REJECTED,
    SW_MAX_FIELDS = 64
} sw_field;

/* A zeroed one has the usual names. */
typedef struct sw_fields {
    char *text;                       /* that the names point into */
    const char *given[SW_MAX_FIELDS]; /* NULL where none was; an empty one turns the field off */
    bool is_taken[SW_MAX_FIELDS];     /* another field has been given this one's usual name */
    const char *names[SW_MAX_FIELDS]; /* the given ones that are not empty */
    size_t n_names;
} sw_fields;

/* Reads "FIELD=NAME,...", which may be NULL. A mistake is SW_ERR_SETTING. Free them whatever the result. */
sw_status sw_fields_parse(sw_fields *fields, const char *text);
void sw_fields_free(sw_fields *fields);

uint64_t sw_fields_digest(const sw_fields *fields, uint64_t digest);

/* The key under which `record` has the field: the given name, else the usual one. NULL if it has neither. */
const char *sw_fields_key(const sw_fields *fields, const json_t *record, sw_field field);

/* The field's usual name, or NULL past the last field. */
const char *sw_field_name(sw_field field);

typedef struct sw_refusal {
    const char *reason;      /* follows the field's name in a sentence */
    bool spares_documents;   /* beside a document the field only describes it */
    bool allows_true_or_one; /* that value asks for nothing but ordinary training */
} sw_refusal;

/* For the fields from SW_FIELD_CHOSEN on. */
const sw_refusal *sw_field_refusal(sw_field field);

/* ---- Fields that go unused ---- */

enum { SW_MAX_UNUSED = 16, SW_UNUSED_NAME_BYTES = 56 };

/* A set of names, which is stored in the cache as it is. Unfilled places are empty strings. */
typedef struct sw_unused {
    char names[SW_MAX_UNUSED][SW_UNUSED_NAME_BYTES];
    int64_t has_more;
} sw_unused;

/* Adds the name that `prefix` and `name` spell together, shortened if need be. */
void sw_unused_add(sw_unused *unused, const char *prefix, const char *name);
void sw_unused_merge(sw_unused *unused, const sw_unused *more);

/* Writes the names in quotes, with commas between them. */
void sw_unused_format(const sw_unused *unused, char *text, size_t capacity);

#endif
