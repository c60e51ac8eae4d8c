#include "codelets/optimizers/optimizer.h"

#include "base/text.h"

#include <stdio.h>
#include <strings.h>

static const sw_optimizer_kind *const kinds[] = {
    &sw_adadelta, &sw_adafactor, &sw_adagrad, &sw_adam,    &sw_adamax, &sw_adamw, &sw_asgd,
    &sw_muon,     &sw_nadam,     &sw_radam,   &sw_rmsprop, &sw_rprop,  &sw_sgd};

static sw_optimizer with_defaults(const sw_optimizer_kind *kind)
{
    sw_optimizer optimizer = {.kind = kind, .lr_factor = 1};
    for (size_t i = 0; i < SW_MAX_OPTIONS; i++)
        optimizer.options[i] = kind->options[i].fallback;
    return optimizer;
}

static sw_status start_from_defaults(const char *name, sw_optimizer *optimizer)
{
    sw_nearest nearest = {.word = name};
    char names[256] = "";
    for (size_t k = 0; k < SW_COUNT(kinds); k++) {
        if (strcasecmp(name, kinds[k]->name) == 0) {
            *optimizer = with_defaults(kinds[k]);
            return SW_OK;
        }
        sw_nearest_offer(&nearest, kinds[k]->name);
        sw_append(names, sizeof names, "%s%s", k ? ", " : "", kinds[k]->name);
    }
    if (!sw_nearest_is_close(&nearest))
        return sw_fail(SW_ERR_SETTING, "there is no optimizer '%s'; there are %s", name, names);
    return sw_fail(SW_ERR_SETTING, "there is no optimizer '%s'; did you mean '%s'? There are %s", name,
                   nearest.best, names);
}

static bool parse_value(const sw_optimizer_kind *kind, const sw_option *option, const char *text,
                        double *value)
{
    if (option->kind == SW_FLAG) {
        bool yes = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
        *value = yes;
        return yes || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0;
    }
    if (option->kind == SW_WORD) {
        int word = 0;
        while (kind->words[word] && strcmp(kind->words[word], text) != 0)
            word++;
        *value = word;
        return kind->words[word] != NULL;
    }
    return sw_parse_real(text, value) && (option->kind == SW_ANY_REAL || *value >= 0) &&
           (option->kind != SW_FRACTION || *value < 1) && (option->kind != SW_UP_TO_ONE || *value <= 1);
}

static sw_status refuse_value(const sw_optimizer_kind *kind, const sw_option *option, const char *text)
{
    static const char *const expected[] = {[SW_FLAG] = "true or false",
                                           [SW_NOT_NEGATIVE] = "a number from 0",
                                           [SW_FRACTION] = "a number from 0 and below 1",
                                           [SW_UP_TO_ONE] = "a number from 0 to 1",
                                           [SW_ANY_REAL] = "a number",
                                           [SW_WORD] = "one of "};
    char words[128] = "";
    for (int word = 0; option->kind == SW_WORD && kind->words[word]; word++)
        sw_append(words, sizeof words, "%s%s", word ? ", " : "", kind->words[word]);
    return sw_fail(SW_ERR_SETTING, "%s's %s is '%s', but takes %s%s", kind->name, option->key, text,
                   expected[option->kind], words);
}

static sw_status set_option(sw_optimizer *optimizer, const char *key, const char *text)
{
    const sw_optimizer_kind *kind = optimizer->kind;
    sw_nearest nearest = {.word = key};
    char keys[256] = "";
    for (size_t i = 0; i < SW_MAX_OPTIONS && kind->options[i].key; i++) {
        const sw_option *option = &kind->options[i];
        if (strcmp(key, option->key) == 0)
            return parse_value(kind, option, text, &optimizer->options[i]) ? SW_OK
                                                                           : refuse_value(kind, option, text);
        sw_nearest_offer(&nearest, option->key);
        sw_append(keys, sizeof keys, "%s%s", i ? ", " : "", option->key);
    }
    if (!sw_nearest_is_close(&nearest))
        return sw_fail(SW_ERR_SETTING, "%s has no option '%s'; it has %s", kind->name, key, keys);
    return sw_fail(SW_ERR_SETTING, "%s has no option '%s'; did you mean '%s'? It has %s", kind->name, key,
                   nearest.best, keys);
}

sw_status sw_optimizer_parse(const char *text, const sw_optimizer *base, sw_optimizer *optimizer)
{
    char copy[1024], *rest = copy;
    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return sw_fail(SW_ERR_SETTING, "the optimizer's description is longer than %zu bytes",
                       sizeof copy - 1);
    if (base && (!*copy || copy[strcspn(copy, ":=")] == '='))
        *optimizer = *base;
    else
        SW_TRY(start_from_defaults(strsep(&rest, ":"), optimizer));
    while (rest && *rest) {
        char *value = strsep(&rest, ",");
        const char *key = strsep(&value, "=");
        SW_TRY(set_option(optimizer, key + strspn(key, " "), value ? value : ""));
    }
    return optimizer->kind->check ? optimizer->kind->check(optimizer->options) : SW_OK;
}

sw_optimizer sw_optimizer_stand_in(const sw_optimizer *optimizer)
{
    const sw_optimizer_kind *kind = optimizer->kind;
    const double *options = optimizer->options;
    if (!kind->stand_in)
        return *optimizer;
    sw_optimizer other = with_defaults(kind->stand_in);
    memcpy(other.options, options, SW_FIRST_OWN_OPTION * sizeof *other.options);
    double given = options[kind->stand_in_lr];
    other.options[SW_LR] = given == SW_NOT_GIVEN ? kind->default_stand_in_lr(options) : given;
    if (options[SW_LR] > 0)
        other.lr_factor = other.options[SW_LR] / options[SW_LR];
    return other;
}

int sw_optimizer_n_rounds(const sw_optimizer *optimizer)
{
    int n = 0;
    while (n < SW_MAX_ROUNDS && optimizer->kind->rounds[n].offer[SW_CPU])
        n++;
    return n;
}

bool sw_state_shape(const sw_optimizer *optimizer, int state, sw_shape parameter, sw_shape *shape,
                    bool *common)
{
    const sw_state *declared = &optimizer->kind->states[state];
    bool factor = declared->extent == SW_PER_ROW || declared->extent == SW_PER_COLUMN;
    if (!declared->name || (declared->if_option && optimizer->options[declared->if_option] == 0) ||
        (declared->extent != SW_PER_ELEMENT && factor != (parameter.n_dims >= 2)))
        return false;
    *shape = parameter;
    if (factor)
        shape->dims[parameter.n_dims - (declared->extent == SW_PER_ROW ? 1 : 2)] = 1;
    *common = declared->extent == SW_PER_COLUMN && parameter.n_dims == 2;
    return true;
}
