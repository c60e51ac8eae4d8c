#include <shardweave.h>

#include "base/error.h"
#include "formats/text/entry.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Two files count from 0 to 100, so a sequence's first id is T times its number. */
enum { T = 3, BATCH = 5, N_TARGETS = 100, N_SEQUENCES = 34, STEPS_PER_EPOCH = 7 };

static const char *files[2];

static sw_dataset_options counting_options(bool shuffle, uint64_t seed)
{
    files[0] = put_counting_tokens("a.bin", 2, 0, 41);
    files[1] = put_counting_tokens("b.bin", 4, 41, N_TARGETS + 1 - 41);
    return (sw_dataset_options){.size = sizeof(sw_dataset_options),
                                .files = files,
                                .n_files = 2,
                                .vocabulary = N_TARGETS + 1,
                                .seq_len = T,
                                .batch = BATCH,
                                .shuffle = shuffle,
                                .seed = seed};
}

static sw_dataset *open_counting(bool shuffle, uint64_t seed)
{
    sw_dataset_options options = counting_options(shuffle, seed);
    sw_dataset *dataset = NULL;
    REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
    return dataset;
}

typedef struct order {
    int32_t sequences[N_SEQUENCES];
} order;

/* Reads an epoch in parts of at most `part` samples, as ranks would, and checks every sequence's tokens. */
static order read_epoch(bool shuffle, uint64_t seed, int64_t epoch, int64_t part)
{
    sw_dataset *dataset = open_counting(shuffle, seed);
    int32_t ids[N_SEQUENCES][T], targets[N_SEQUENCES][T];
    for (int64_t i = 0; i < STEPS_PER_EPOCH; i++) {
        int64_t step = epoch * STEPS_PER_EPOCH + i + 1, n = sw_dataset_n_samples(dataset, step);
        CHECK(n == (i == STEPS_PER_EPOCH - 1 ? 4 : BATCH), "step %" PRId64 " has %" PRId64, step, n);
        for (int64_t first = 0; first < n; first += part)
            REQUIRE_OK(sw_dataset_read(dataset, step, first, n - first < part ? n - first : part,
                                       ids[i * BATCH + first], targets[i * BATCH + first]));
    }
    sw_dataset_destroy(dataset);

    order found;
    int times_seen[N_SEQUENCES] = {0};
    for (int s = 0; s < N_SEQUENCES; s++) {
        found.sequences[s] = ids[s][0] / T;
        CHECK(times_seen[found.sequences[s]]++ == 0, "sequence %d comes twice", found.sequences[s]);
        for (int t = 0; t < T; t++) {
            int position = found.sequences[s] * T + t;
            bool padding = position >= N_TARGETS;
            CHECK(ids[s][t] == (padding ? 0 : position) &&
                      targets[s][t] == (padding ? SW_IGNORE : position + 1),
                  "position %d has id %d and target %d", position, ids[s][t], targets[s][t]);
        }
    }
    return found;
}

static int places_in_common(order a, order b)
{
    int count = 0;
    for (int s = 0; s < N_SEQUENCES; s++)
        count += a.sequences[s] == b.sequences[s];
    return count;
}

TEST(n_tokens_give_n_minus_one_targets)
{
    static const int32_t cases[][3] = {{2, 1, 1}, {4, 1, 1}, {5, 2, 1}, {16, 5, 1}, {17, 6, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sw_dataset_options options = counting_options(false, 0);
        options.n_files = 1;
        put_counting_tokens(files[0], 2, 0, cases[i][0]);
        sw_dataset *dataset = NULL;
        sw_dataset_info info = {.size = sizeof info};
        REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
        REQUIRE_OK(sw_dataset_describe(dataset, &info));
        CHECK(info.n_targets == cases[i][0] - 1 && info.n_sequences == cases[i][1] &&
                  info.steps_per_epoch == cases[i][2],
              "%d tokens", cases[i][0]);
        sw_dataset_destroy(dataset);
    }
}

TEST(without_shuffling_every_epoch_is_in_order)
{
    for (int64_t epoch = 0; epoch < 3; epoch++) {
        order found = read_epoch(false, 9, epoch, 2);
        for (int s = 0; s < N_SEQUENCES; s++)
            CHECK(found.sequences[s] == s, "place %d has sequence %d", s, found.sequences[s]);
    }
}

TEST(the_order_depends_on_seed_and_epoch_but_not_on_ranks)
{
    order first = read_epoch(true, 1, 0, BATCH);
    for (int64_t part = 1; part < BATCH; part++)
        CHECK(places_in_common(first, read_epoch(true, 1, 0, part)) == N_SEQUENCES, "parts of %" PRId64,
              part);
    /* Two random orders share one place on average. */
    CHECK(places_in_common(first, read_epoch(false, 1, 0, BATCH)) < 8, "not shuffled");
    CHECK(places_in_common(first, read_epoch(true, 2, 0, BATCH)) < 8, "the seed is ignored");
    CHECK(places_in_common(first, read_epoch(true, 1, 1, BATCH)) < 8, "the epoch is ignored");
    CHECK(places_in_common(read_epoch(true, 2, 0, BATCH), read_epoch(true, 1, 1, BATCH)) < 8,
          "the next seed repeats the next epoch");
}

TEST(opening_checks_the_very_last_id)
{
    sw_dataset_options options = counting_options(false, 0);
    sw_dataset *dataset = NULL;
    put_counting_tokens(files[1], 4, 0, 200001);
    options.vocabulary = 200000;
    CHECK_FAILS(sw_dataset_open(NULL, &options, &dataset), SW_ERR_FORMAT,
                "'b.bin': the token at position 200000 has id 200000");
    CHECK(!dataset, "a handle after a failure");
}

TEST(a_file_that_changes_later_fails_the_read)
{
    int32_t ids[BATCH * T], targets[BATCH * T];
    sw_dataset *dataset = open_counting(false, 0);
    patch("a.bin", 1024, &(uint16_t){999}, 2);
    CHECK_FAILS(sw_dataset_read(dataset, 1, 0, 1, ids, targets), SW_ERR_IO, "'a.bin' changed");
    CHECK(truncate("b.bin", 1024) == 0, "set-up");
    CHECK_FAILS(sw_dataset_read(dataset, 6, 0, 1, ids, targets), SW_ERR_IO, "'b.bin' changed");
    sw_dataset_destroy(dataset);
}

/* After the token files come examples of 3, 4 and 9 positions, with 3, 3 and 2 targets. */
static sw_status open_with_examples(int64_t example_len, sw_dataset **dataset, sw_dataset_info *info)
{
    char model[4096];
    snprintf(model, sizeof model, "%s/tokenizers/qwen", getenv("SW_TEST_DATA"));
    sw_dataset_options options = counting_options(true, 1);
    const char *all[] = {files[0], files[1],
                         put_text("pairs.jsonl", "{\"prompt\": \"Z\", \"completion\": \"QZ\"}\n"
                                                 "{\"prompt\": \"ZZ\", \"completion\": \"QZ\"}\n"
                                                 "{\"prompt\": \"ZZZZZZZZ\", \"completion\": \"Q\"}\n")};
    options.files = all;
    options.n_files = 3;
    options.vocabulary = 700;
    options.model = model;
    options.cache = "cache";
    options.example_len = example_len;
    *info = (sw_dataset_info){.size = sizeof *info};
    SW_TRY(sw_dataset_open(NULL, &options, dataset));
    return sw_dataset_describe(*dataset, info);
}

TEST(sequences_are_measured_and_read_without_padding)
{
    enum { LONGEST = 9, UNWRITTEN = -77 };
    sw_dataset *dataset;
    sw_dataset_info info;
    REQUIRE_OK(open_with_examples(100, &dataset, &info));
    CHECK(info.longest == LONGEST && info.n_positions == N_TARGETS + 16 && info.n_targets == N_TARGETS + 8,
          "counts");
    int64_t n_positions = 0, n_unpadded = 0;
    for (int64_t step = 1; step <= info.steps_per_epoch; step++) {
        int64_t lengths[BATCH], n_targets[BATCH];
        REQUIRE_OK(sw_dataset_measure(dataset, step, lengths, n_targets));
        for (int64_t i = 0; i < sw_dataset_n_samples(dataset, step); i++) {
            int32_t ids[LONGEST + 1], targets[LONGEST + 1];
            ids[lengths[i]] = targets[lengths[i]] = UNWRITTEN;
            REQUIRE_OK(sw_dataset_read_sequence(dataset, step, i, ids, targets));
            for (int64_t t = 0; t < lengths[i]; t++)
                n_targets[i] -= targets[t] != SW_IGNORE;
            CHECK(n_targets[i] == 0 && ids[lengths[i]] == UNWRITTEN && targets[lengths[i]] == UNWRITTEN,
                  "sample %" PRId64 " of step %" PRId64, i, step);
            n_positions += lengths[i];
            n_unpadded += sw_dataset_read(dataset, step, i, 1, ids, targets) == SW_ERR_ARGUMENT;
        }
    }
    CHECK(n_positions == info.n_positions && n_unpadded == 2, "two examples are longer than a padded row");
    sw_dataset_destroy(dataset);
}

TEST(the_digest_tells_where_examples_are_cut)
{
    sw_dataset_info info[4];
    const int64_t example_lens[] = {0, 4, 9, 100};
    for (size_t i = 0; i < 4; i++) {
        sw_dataset *dataset;
        REQUIRE_OK(open_with_examples(example_lens[i], &dataset, &info[i]));
        sw_dataset_destroy(dataset);
    }
    CHECK(info[0].n_truncated == 1 && info[0].n_dropped == 1 && info[0].n_lost_targets == 3, "cut at T");
    CHECK(info[0].digest != info[1].digest && info[1].digest != info[2].digest, "other batches");
    CHECK(info[2].digest == info[3].digest, "the same batches");
}

/* Checkpoints record the digest. These values are from checkpoints of release 0.1.0. */
TEST(the_digest_of_the_same_ids_does_not_change)
{
    char model[4096], tokens[4096];
    snprintf(model, sizeof model, "%s/tokenizers/qwen", getenv("SW_TEST_DATA"));
    snprintf(tokens, sizeof tokens, "%s/gpt2/tokens.bin", getenv("SW_TEST_DATA"));
    const char *data[] = {tokens, put_text("pair.jsonl", "{\"prompt\": \"Z\", \"completion\": \"QZ\"}")};
    const uint64_t digests[] = {0x14e50fc4397c842f, 0x7cf07ee33d89819a};
    for (size_t i = 0; i < 2; i++) {
        const sw_dataset_options options = {
            sizeof options, &data[i], 1, 700, 128, 1, .model = model, .cache = "cache", .example_len = 1000};
        sw_dataset *dataset;
        sw_dataset_info info = {.size = sizeof info};
        REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
        REQUIRE_OK(sw_dataset_describe(dataset, &info));
        CHECK(info.digest == digests[i], "%s has %016" PRIx64, data[i], info.digest);
        sw_dataset_destroy(dataset);
    }
}

/* The sample is one run in four, and the ranks' shares of the rest are added as a job adds them. */
static sw_shared_digest digest_examples(const char *path, int64_t n_ids, int n_ranks)
{
    sw_entry entry = {.counts = {.n_example_ids = n_ids}};
    sw_shared_digest total = {0};
    REQUIRE_OK(sw_file_open(&entry.file, path));
    for (int rank = 0; rank < n_ranks; rank++) {
        sw_shared_digest own = {.rank = rank, .n_ranks = n_ranks};
        CHECK(sw_entry_digest_examples(&entry, n_ids, &own) == SW_OK, "%s", sw_last_error());
        total.sample = own.sample;
        total.rest += own.rest;
    }
    sw_file_close(&entry.file);
    return total;
}

TEST(examples_outside_the_sample_count_whoever_reads_them)
{
    enum { N_IDS = 60001 };
    const char *path = put_counting_tokens("entry", 4, 0, N_IDS);
    sw_shared_digest alone = digest_examples(path, N_IDS, 1), shared = digest_examples(path, N_IDS, 3);
    CHECK(shared.sample == alone.sample && shared.rest == alone.rest, "the ranks make a difference");
    const long places[] = {10000, N_IDS - 1};
    for (size_t i = 0; i < 2; i++) {
        patch(path, 4 * places[i], &(int32_t){7}, 4);
        shared = digest_examples(path, N_IDS, 3);
        CHECK(shared.sample == alone.sample && shared.rest != alone.rest, "id %ld", places[i]);
        alone = shared;
    }
}

TEST(misuse_is_refused)
{
    int32_t ids[BATCH * T], targets[BATCH * T];
    sw_dataset *dataset = open_counting(false, 0);
    REQUIRE_OK(sw_dataset_read(dataset, 1, BATCH, 0, NULL, NULL));
    CHECK_FAILS(sw_dataset_read(dataset, 0, 0, 1, ids, targets), SW_ERR_ARGUMENT, "count from 1");
    CHECK_FAILS(sw_dataset_read(dataset, STEPS_PER_EPOCH, 0, BATCH, ids, targets), SW_ERR_ARGUMENT,
                "4 samples");
    CHECK_FAILS(sw_dataset_read(dataset, 1, -1, 1, ids, targets), SW_ERR_ARGUMENT, "from -1");
    CHECK_FAILS(sw_dataset_read(dataset, 1, 0, 1, NULL, targets), SW_ERR_ARGUMENT, "NULL");
    sw_dataset_destroy(dataset);

    sw_dataset_options options = counting_options(false, 0);
    CHECK_FAILS(sw_dataset_open(NULL, &options, NULL), SW_ERR_ARGUMENT, "NULL");
    options.n_files = 1;
    put_counting_tokens(files[0], 2, 0, 1);
    CHECK_FAILS(sw_dataset_open(NULL, &options, &dataset), SW_ERR_FORMAT, "too few tokens in 'a.bin'");
    options.n_files = 0;
    CHECK_FAILS(sw_dataset_open(NULL, &options, &dataset), SW_ERR_ARGUMENT, "no files");
    options.batch = 0;
    CHECK_FAILS(sw_dataset_open(NULL, &options, &dataset), SW_ERR_ARGUMENT, "batch is 0");
}
