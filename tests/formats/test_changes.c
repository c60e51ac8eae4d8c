/* Files that change or are damaged while a dataset depends on them, and what killed jobs leave behind. */
#include <shardweave.h>

#include "base/error.h"
#include "base/numbers.h"
#include "formats/file.h"
#include "formats/ranks.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { T = 64, VOCABULARY = 1 << 16, TEXT_BYTES = 600 * 1024 };

/* Makes the working directory a model's folder, in which each letter is a token. */
static void use_model(void)
{
    put_text("tokenizer.json", "{\"model\": {\"vocab\": {\"a\": 1, \"b\": 2, \" \": 3}, \"merges\": []}}");
    put_text("config.json", "{\"eos_token_id\": 0}");
}

static sw_dataset_options options_for(const char *const *file, const char *cache)
{
    return (sw_dataset_options){
        sizeof(sw_dataset_options), file, 1, VOCABULARY, T, 1, .model = ".", .cache = cache};
}

/* Extends a digest by every sequence of an epoch. */
static sw_status read_epoch(sw_dataset *dataset, uint64_t *digest)
{
    sw_dataset_info info = {.size = sizeof info};
    SW_TRY(sw_dataset_describe(dataset, &info));
    for (int64_t step = 1; step <= info.steps_per_epoch; step++) {
        int32_t sequence[2][T];
        SW_TRY(sw_dataset_read(dataset, step, 0, 1, sequence[0], sequence[1]));
        *digest = sw_digest(*digest, sequence, sizeof sequence);
    }
    return SW_OK;
}

static uint64_t digest_of(const char *file, const char *cache)
{
    const sw_dataset_options options = options_for(&file, cache);
    sw_dataset *dataset;
    uint64_t digest = 0;
    REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
    REQUIRE_OK(read_epoch(dataset, &digest));
    sw_dataset_destroy(dataset);
    return digest;
}

static const char *only_match(const char *pattern)
{
    static sw_path path;
    glob_t found;
    CU_ASSERT_FATAL(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    REQUIRE_OK(sw_path_join(&path, "", found.gl_pathv[0]));
    globfree(&found);
    return path.text;
}

/* ---- Text that is edited while it is tokenized ---- */

/* It is written in place, and its size does not depend on the letter. */
static const char *put_words(char letter)
{
    static char text[TEXT_BYTES];
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (char)(i % 2 ? ' ' : letter);
    if (!sw_path_exists("words.txt"))
        put_text("words.txt", "");
    patch("words.txt", 0, text, sizeof text);
    return "words.txt";
}

/* At each report of progress it writes the next of the letters, if one is left. */
static void edit_words(void *letters, int64_t done_bytes, int64_t total_bytes)
{
    (void)done_bytes;
    (void)total_bytes;
    const char **next = letters;
    if (**next)
        put_words(*(*next)++);
}

TEST(a_text_that_is_edited_meanwhile_is_not_cached_under_its_old_digest)
{
    use_model();
    const uint64_t of_b = digest_of(put_words('b'), "clean"), of_a = digest_of(put_words('a'), "clean");
    for (int is_undone = 0; is_undone < 2; is_undone++) {
        const char *file = put_words('a'), *letters = is_undone ? "ba" : "b";
        sw_dataset_options options = options_for(&file, is_undone ? "undone" : "edited");
        options.progress = edit_words;
        options.user = (void *)&letters;
        sw_dataset *dataset;
        uint64_t digest = 0;
        REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
        REQUIRE_OK(read_epoch(dataset, &digest));
        sw_dataset_destroy(dataset);
        CHECK(digest == (is_undone ? of_a : of_b), "the run has a mixture");
        CHECK(digest_of(put_words('a'), options.cache) == of_a, "the cache has a mixture");
    }
}

TEST(a_token_file_is_of_one_version_of_its_text_or_is_not_written)
{
    use_model();
    const uint64_t of_b = digest_of(put_words('b'), "clean");
    const char *file = put_words('a'), *letters = "b";
    const sw_tokenize_options options = {
        sizeof options, &file, 1, ".", "out/a.bin", .progress = edit_words, .user = (void *)&letters};
    REQUIRE_OK(sw_tokenize_files(NULL, &options, NULL));
    CHECK(digest_of(options.out, NULL) == of_b, "the file has a mixture");

    unlink(options.out);
    letters = "abababababab";
    CHECK_FAILS(sw_tokenize_files(NULL, &options, NULL), SW_ERR_IO, "'words.txt' keeps changing");
    CHECK(count_files("out") == 0, "a file is left");
}

/* ---- The cache and token files ---- */

static const char *put_records(void)
{
    use_model();
    return put_text("records.jsonl",
                    "{\"text\": \"ab ba\"}\n{\"prompt\": \"aa\", \"completion\": \" bab\"}\n");
}

static uint64_t digest_of_bytes(const char *path)
{
    char bytes[4096] = "";
    sw_file file;
    REQUIRE_OK(sw_file_open(&file, path));
    CU_ASSERT_FATAL(file.bytes <= (int64_t)sizeof bytes);
    REQUIRE_OK(sw_file_read(&file, 0, file.bytes, bytes));
    sw_file_close(&file);
    return sw_digest(0, bytes, sizeof bytes);
}

static void flip_bit(const char *path, int64_t offset)
{
    unsigned char byte;
    sw_file file;
    REQUIRE_OK(sw_file_open(&file, path));
    REQUIRE_OK(sw_file_read(&file, offset, 1, &byte));
    sw_file_close(&file);
    patch(path, offset, &(unsigned char){byte ^ 1}, 1);
}

TEST(a_damaged_entry_is_rebuilt)
{
    const char *file = put_records();
    const uint64_t wanted = digest_of(file, "damaged");
    const char *entry = only_match("damaged/*.tokens");
    const uint64_t whole = digest_of_bytes(entry);
    int64_t bytes;
    REQUIRE_OK(sw_file_size(entry, &bytes));
    for (int64_t offset = 0; offset < bytes; offset += offset < 80 || offset > bytes - 160 ? 3 : 61) {
        flip_bit(entry, offset);
        CHECK(digest_of(file, "damaged") == wanted, "byte %d was used", (int)offset);
        if (!CHECK(digest_of_bytes(entry) == whole, "byte %d stays damaged", (int)offset))
            return;
    }
}

static sw_dataset *open_file(const char *file, const char *cache)
{
    const sw_dataset_options options = options_for(&file, cache);
    sw_dataset *dataset;
    REQUIRE_OK(sw_dataset_open(NULL, &options, &dataset));
    return dataset;
}

TEST(an_entry_that_changes_during_a_run_is_noticed)
{
    static const int64_t in_document = 2, in_example = 18;
    for (int i = 0; i < 2; i++) {
        sw_dataset *dataset = open_file(put_records(), "in-use");
        flip_bit(only_match("in-use/*.tokens"), i ? in_example : in_document);
        CHECK_FAILS(read_epoch(dataset, &(uint64_t){0}), SW_ERR_IO, ".tokens' changed while it was in use");
        sw_dataset_destroy(dataset);
    }
}

TEST(a_token_file_that_is_rewritten_is_noticed_whatever_its_date)
{
    static const int64_t positions[] = {0, 1535, 1536, 30000, 59999};
    for (size_t i = 0; i < SW_COUNT(positions); i++) {
        sw_dataset *dataset = open_file(put_counting_tokens("a.bin", 2, 0, 60000), NULL);
        struct stat before;
        CHECK(stat("a.bin", &before) == 0, "set-up");
        flip_bit("a.bin", 1024 + 2 * positions[i]);
        CHECK(utimensat(AT_FDCWD, "a.bin", (struct timespec[]){before.st_atim, before.st_mtim}, 0) == 0,
              "set-up");
        int32_t ids[T], targets[T];
        CHECK_FAILS(sw_dataset_read(dataset, positions[i] / T + 1, 0, 1, ids, targets), SW_ERR_IO,
                    "'a.bin' changed while it was in use");
        sw_dataset_destroy(dataset);
    }
}

TEST(a_token_file_whose_tokens_stay_the_same_goes_on_being_read)
{
    const uint64_t wanted = digest_of(put_counting_tokens("a.bin", 2, 0, 60000), NULL);
    sw_dataset *dataset = open_file("a.bin", NULL);
    for (int change = 0; change < 4; change++) {
        if (change == 0)
            put_counting_tokens("a.bin", 2, 0, 60000);
        else if (change == 1)
            CHECK(rename("a.bin", "moved.bin") == 0, "set-up");
        else if (change == 2)
            put_counting_tokens("a.bin", 2, 1, 60000);
        else
            CHECK(unlink("moved.bin") == 0, "set-up");
        uint64_t digest = 0;
        REQUIRE_OK(read_epoch(dataset, &digest));
        CHECK(digest == wanted, "after change %d", change);
    }
    sw_dataset_destroy(dataset);
}

/* ---- What killed jobs leave ---- */

static void stop_here(void *user, int64_t done_bytes, int64_t total_bytes)
{
    (void)user;
    (void)done_bytes;
    (void)total_bytes;
    raise(SIGSTOP);
}

/* Tokenizes into the folder "left", which is either the cache or that of a token file. */
static sw_status tokenize_into_folder(const char *file, bool is_cache, sw_progress_fn *progress)
{
    const sw_tokenize_options to_file = {sizeof to_file, &file, 1, ".", "left/a.bin", .progress = progress};
    sw_dataset_options to_cache = options_for(&file, "left");
    to_cache.progress = progress;
    sw_dataset *dataset = NULL;
    sw_status status =
        is_cache ? sw_dataset_open(NULL, &to_cache, &dataset) : sw_tokenize_files(NULL, &to_file, NULL);
    sw_dataset_destroy(dataset);
    return status;
}

static size_t count_drafts(void)
{
    glob_t found = {0};
    glob("left/.*.tmp", 0, NULL, &found);
    size_t n = found.gl_pathc;
    globfree(&found);
    return n;
}

TEST(drafts_are_removed_once_their_job_is_dead)
{
    use_model();
    const char *file = put_text("short.txt", "ab");
    for (int is_cache = 0; is_cache < 2; is_cache++) {
        pid_t job = fork();
        if (job == 0)
            _exit(tokenize_into_folder(file, is_cache, stop_here) != SW_OK);
        CU_ASSERT_FATAL(waitpid(job, NULL, WUNTRACED) == job);
        size_t n_drafts = count_drafts();
        CHECK(tokenize_into_folder(file, is_cache, NULL) == SW_OK, "%s", sw_last_error());
        CHECK(n_drafts > 0 && count_drafts() == n_drafts, "a living job has lost a draft");
        kill(job, SIGKILL);
        waitpid(job, NULL, 0);
        REQUIRE_OK(tokenize_into_folder(file, is_cache, NULL));
        CHECK(count_drafts() == 0, "%zu drafts are left", count_drafts());
    }
}

/* Its lock may not reach this host. */
TEST(a_draft_of_another_host_stays_until_it_is_old)
{
    use_model();
    REQUIRE_OK(sw_make_folder("left"));
    const char *draft = put_text("left/.a.bin.0123456789abcdef.77-0.tmp", "");
    const char *strangers = put_text("left/.notes.tmp", ""), *file = put_text("short.txt", "ab");
    REQUIRE_OK(tokenize_into_folder(file, false, NULL));
    CHECK(sw_path_exists(draft), "it was new");
    const struct timespec old = {time(NULL) - (time_t)8 * 24 * 3600, 0}, times[] = {old, old};
    CHECK(!utimensat(AT_FDCWD, draft, times, 0) && !utimensat(AT_FDCWD, strangers, times, 0), "set-up");
    REQUIRE_OK(tokenize_into_folder(file, false, NULL));
    CHECK(!sw_path_exists(draft) && unlink(strangers) == 0, "only the draft must go");
}
