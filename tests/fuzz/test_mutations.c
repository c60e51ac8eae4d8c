/* The fuzz targets without libFuzzer: every seed, and the same few hundred mutations of them each time. */
#include "base/numbers.h"
#include "base/random.h"
#include "formats/file.h"
#include "tests/fuzz/targets.h"
#include "tests/harness.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

enum { MUTATIONS = 600, MAX_BYTES = 8192 };

typedef struct input {
    char bytes[MAX_BYTES];
    size_t n;
} input;

static void load(const char *path, input *seed)
{
    sw_file file;
    REQUIRE_OK(sw_file_open(&file, path));
    seed->n = (size_t)sw_min(file.bytes, MAX_BYTES / 2);
    REQUIRE_OK(sw_file_read(&file, 0, (int64_t)seed->n, seed->bytes));
    sw_file_close(&file);
}

/* Puts a byte, a telling word or another part of the input in place of a few bytes, or cuts the input short.
 */
static void mutate(input *in, uint64_t key)
{
    static const char *const words[] = {
        "",   "0", "-1", "9", "1e99", "4294967296", "null", "\"",
        "\\", "[", "{",  "}", ",",    "\n",         "\xc3", "\xff\xff\xff\x7f"};
    size_t at = sw_random(key, 0) % (in->n + 1), from = sw_random(key, 1) % (in->n + 1),
           kind = sw_random(key, 2) % 8;
    char more[32] = {(char)sw_random(key, 3)};
    size_t n_more = 1, n_gone = 1;
    if (kind == 0) {
        n_more = 0;
        n_gone = in->n;
    } else if (kind <= 2) {
        n_more = n_gone = (size_t)sw_min((int64_t)(in->n - from), (int64_t)(sw_random(key, 4) % sizeof more));
        n_gone *= kind - 1;
        memcpy(more, in->bytes + from, n_more);
    } else if (kind <= 5) {
        n_more = (size_t)snprintf(more, sizeof more, "%s", words[sw_random(key, 4) % SW_COUNT(words)]);
        n_gone = sw_random(key, 5) % 3;
    }
    n_gone = (size_t)sw_min((int64_t)n_gone, (int64_t)(in->n - at));
    memmove(in->bytes + at + n_more, in->bytes + at + n_gone, in->n - at - n_gone);
    memcpy(in->bytes + at, more, n_more);
    in->n += n_more - n_gone;
}

static void try_mutations(const fuzz_target *target, const glob_t *seeds)
{
    static input in;
    for (size_t i = 0; i < seeds->gl_pathc; i++) {
        load(seeds->gl_pathv[i], &in);
        CHECK(target->run((sw_string_view){in.bytes, in.n}) == SW_OK, "%s: %s", seeds->gl_pathv[i],
              sw_last_error());
    }
    size_t n_refused = 0;
    for (uint64_t i = 0; i < MUTATIONS && seeds->gl_pathc > 0; i++) {
        uint64_t key = sw_random_named(i, target->name);
        load(seeds->gl_pathv[i % seeds->gl_pathc], &in);
        for (uint64_t k = 0; k <= key % 3; k++)
            mutate(&in, sw_random(key, k));
        sw_fail(SW_ERR_STATE, "%s", "");
        bool refused = target->run((sw_string_view){in.bytes, in.n}) != SW_OK;
        CHECK(!refused || *sw_last_error(), "%s, mutation %zu: refused without a message", target->name,
              (size_t)i);
        n_refused += refused;
    }
    CHECK(n_refused > 0, "%s refuses nothing", target->name);
}

TEST(parsers_take_their_seeds_and_survive_mutations)
{
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        char pattern[PATH_MAX];
        glob_t seeds;
        snprintf(pattern, sizeof pattern, "%s/fuzz/%s/*", getenv("SW_TEST_DATA"), target->name);
        if (CHECK(glob(pattern, 0, NULL, &seeds) == 0, "no seeds match %s", pattern))
            try_mutations(target, &seeds);
        globfree(&seeds);
    }
}
