#include "formats/text/examples.h"

#include <shardweave/ops.h>

#include "base/error.h"

#include <stdlib.h>

enum { RUN = 4096, MAX_OPEN_ENTRIES = 16 };

static sw_status count_targets(const sw_entry *entry, sw_range range, int64_t *n_targets)
{
    int32_t ids[RUN];
    *n_targets = 0;
    for (int64_t first = range.begin; first < range.end; first += RUN) {
        int64_t count = sw_min(RUN, range.end - first);
        SW_TRY(sw_entry_read(entry, SW_SECTION_EXAMPLES, first, count, ids));
        for (int64_t i = 0; i < count; i++)
            *n_targets += ids[i] >= 0;
    }
    return SW_OK;
}

static sw_status add_example(sw_examples *examples, const sw_entry *entry, sw_range ids, int64_t n_targets)
{
    if (ids.begin >= ids.end || ids.end > entry->counts.n_example_ids || n_targets < 0)
        return sw_entry_fail_damaged(entry);
    int64_t uncut = sw_length(ids) - 1, length = sw_min(uncut, examples->max_length), n_lost;
    SW_TRY(count_targets(entry, (sw_range){ids.begin + length + 1, ids.end}, &n_lost));
    n_targets -= n_lost;
    if (n_targets < 0 || n_targets > length)
        return sw_entry_fail_damaged(entry);
    examples->longest_uncut = sw_max(examples->longest_uncut, uncut);
    examples->n_lost_targets += n_lost;
    if (n_targets == 0) {
        examples->n_dropped++;
        return SW_OK;
    }
    examples->n_truncated += length < uncut;
    examples->n_positions += length;
    examples->n_targets += n_targets;
    examples->longest = sw_max(examples->longest, length);
    SW_TRY(SW_RESERVE(examples->kept, examples->kept.n + 1, "the index of the examples"));
    examples->kept.at[examples->kept.n++] =
        (sw_example){examples->n_ids + ids.begin, (int32_t)length, (int32_t)n_targets};
    return SW_OK;
}

sw_status sw_examples_add(sw_examples *examples, sw_entry *entry)
{
    if (!SW_PUSH(examples->entries, *entry)) {
        sw_file_close(&entry->file);
        return sw_fail_memory("a list of files");
    }
    int64_t ends[RUN], n_targets[RUN], begin = 0;
    for (int64_t first = 0; first < entry->counts.n_examples; first += RUN) {
        int64_t count = sw_min(RUN, entry->counts.n_examples - first);
        SW_TRY(sw_entry_read(entry, SW_SECTION_ENDS, first, count, ends));
        SW_TRY(sw_entry_read(entry, SW_SECTION_TARGETS, first, count, n_targets));
        for (int64_t i = 0; i < count; begin = ends[i++])
            SW_TRY(add_example(examples, entry, (sw_range){begin, ends[i]}, n_targets[i]));
    }
    examples->n_ids += entry->counts.n_example_ids;
    if (examples->entries.n > MAX_OPEN_ENTRIES)
        sw_file_park(&examples->entries.at[examples->entries.n - 1].file);
    return SW_OK;
}

void sw_examples_close(sw_examples *examples)
{
    SW_EACH (entry, examples->entries)
        sw_file_close(&entry->file);
    free(examples->entries.at);
    free(examples->kept.at);
}

sw_status sw_examples_read_marked(const sw_examples *examples, int64_t first, int64_t count, int32_t *ids)
{
    const sw_entry *entry = examples->entries.at;
    for (; first >= entry->counts.n_example_ids; entry++)
        first -= entry->counts.n_example_ids;
    SW_TRY(sw_entry_read(entry, SW_SECTION_EXAMPLES, first, count, ids));
    for (int64_t i = 0; i < count; i++)
        if ((ids[i] < 0 ? ~ids[i] : ids[i]) >= examples->vocabulary)
            return sw_entry_fail_damaged(entry);
    return SW_OK;
}

sw_status sw_examples_read(const sw_examples *examples, const sw_example *example, int32_t *ids,
                           int32_t *targets)
{
    SW_TRY(sw_examples_read_marked(examples, example->first, example->length, ids));
    SW_TRY(sw_examples_read_marked(examples, example->first + 1, example->length, targets));
    for (int64_t t = 0; t < example->length; t++) {
        ids[t] = ids[t] < 0 ? ~ids[t] : ids[t];
        targets[t] = targets[t] < 0 ? SW_IGNORE : targets[t];
    }
    return SW_OK;
}
