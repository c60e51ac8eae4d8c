/* Checkpoints that have been harmed after they were published. */
#include "tests/checkpoints/session.h"

#include "formats/checkpoint/manifest.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const files[] = {"manifest.json", "caller.bin", "part-00000.safetensors"};

static sw_path folder;

/* Leaves the steps 1 and 2. */
static sw_context *begin(void)
{
    session s = {context_with("SHARDWEAVE_WORKERS=1", false), &folder, .saving.keep = 2};
    folder = make_folder(s.context);
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    save_at(&s, 2);
    session_end(&s);
    return s.context;
}

static void end(sw_context *context)
{
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

static sw_path path_of(int step, const char *file)
{
    char name[128];
    sw_path path;
    snprintf(name, sizeof name, "checkpoints/step-%d/%s", step, file);
    REQUIRE_OK(sw_path_join(&path, folder.text, name));
    return path;
}

static int64_t size_of(const char *path)
{
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : -1;
}

static void flip(const char *path, int64_t offset, int mask)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    unsigned char byte = 0;
    CU_ASSERT_FATAL(pread(file, &byte, 1, offset) == 1);
    byte ^= (unsigned char)mask;
    CU_ASSERT_FATAL(pwrite(file, &byte, 1, offset) == 1);
    close(file);
}

/* Whether it goes back to step 1, with a warning that has these words. */
static bool falls_back(const char *words)
{
    sw_checkpoint *checkpoint = NULL;
    sw_checkpoint_info info = {.size = sizeof info};
    bool fell = sw_checkpoint_open(NULL, folder.text, &checkpoint) == SW_OK &&
                sw_checkpoint_describe(checkpoint, &info) == SW_OK && info.step == 1 && info.warning &&
                strstr(info.warning, words);
    sw_checkpoint_destroy(checkpoint);
    return fell;
}

TEST(a_flipped_bit_anywhere_is_found)
{
    sw_context *context = begin();
    for (size_t f = 0; f < SW_COUNT(files); f++) {
        sw_path path = path_of(2, files[f]);
        int64_t bytes = size_of(path.text), stride = bytes / 150 + 1;
        for (int64_t at = bytes - 1; at >= 0; at -= at > bytes - 30 ? 1 : stride) {
            flip(path.text, at, 1 << at % 8);
            CHECK(falls_back(files[f]) || strstr(sw_last_error(), "of the checkpoint format"),
                  "byte %lld of %s", (long long)at, files[f]);
            sw_fail(SW_ERR_STATE, "nothing");
            flip(path.text, at, 1 << at % 8);
        }
    }
    CHECK(!falls_back(""), "it does not take a whole checkpoint");
    end(context);
}

TEST(a_file_that_is_cut_longer_or_missing_is_found)
{
    for (size_t f = 0; f < SW_COUNT(files); f++) {
        sw_context *context = begin();
        sw_path path = path_of(2, files[f]);
        const int64_t bytes = size_of(path.text), sizes[] = {bytes + 1, bytes - 1, bytes / 2, 0};
        for (size_t i = 0; i < SW_COUNT(sizes); i++)
            CHECK(truncate(path.text, sizes[i]) == 0 && falls_back(files[f]), "%s with %lld bytes", files[f],
                  (long long)sizes[i]);
        CHECK(unlink(path.text) == 0 && falls_back("No such file"), "without %s", files[f]);
        end(context);
    }
}

TEST(a_damaged_checkpoint_does_not_count_among_those_kept)
{
    session s = {begin(), &folder, .saving.keep = 2};
    flip(path_of(2, files[2]).text, 9000, 1);
    REQUIRE_OK(session_begin(&s));
    CHECK(strcmp(checkpoints_of(&folder), "step-1 step-2") == 0, "resuming left %s", checkpoints_of(&folder));
    save_at(&s, 3);
    CHECK(strcmp(checkpoints_of(&folder), "step-1 step-3") == 0, "saving left %s", checkpoints_of(&folder));
    session_end(&s);
    end(s.context);
}

TEST(if_none_is_whole_nothing_is_removed)
{
    session s = {begin(), .folder = &folder};
    sw_path draft;
    REQUIRE_OK(sw_path_join(&draft, folder.text, "checkpoints/.step-3.7-0.tmp"));
    REQUIRE_OK(sw_make_folder(draft.text));
    flip(path_of(1, files[2]).text, 9000, 1);
    flip(path_of(2, files[1]).text, 0, 1);
    CHECK_FAILS(session_begin(&s), SW_ERR_FORMAT, "is whole, and nothing was removed");
    session_end(&s);
    CHECK(strcmp(checkpoints_of(&folder), ".step-3.7-0.tmp step-1 step-2") == 0, "it left %s",
          checkpoints_of(&folder));

    flip(path_of(2, files[1]).text, 0, 1);
    REQUIRE_OK(session_begin(&s));
    CHECK(strcmp(checkpoints_of(&folder), "step-1 step-2") == 0, "the draft stays: %s",
          checkpoints_of(&folder));
    session_end(&s);
    end(s.context);
}

TEST(a_later_version_is_refused_and_not_passed_over)
{
    session s = {begin(), .folder = &folder};
    FILE *file = fopen(path_of(2, files[0]).text, "we");
    CU_ASSERT_FATAL(file != NULL);
    fputs("{\"format\": \"shardweave-checkpoint\", \"version\": 2, \"all else\": \"is new\"}", file);
    fclose(file);
    CHECK_FAILS(session_begin(&s), SW_ERR_UNSUPPORTED, "is in version 2 of the checkpoint format");
    session_end(&s);
    end(s.context);
}

/* With a checksum that fits, as another program might write it. */
static void rewrite_manifest(const char *field, const char *text)
{
    sw_manifest manifest;
    sw_path step = path_of(2, "");
    REQUIRE_OK(sw_manifest_read(NULL, &manifest, step.text));
    json_t *parts = json_object_get(manifest.root, "parts");
    if (text)
        json_object_set_new(manifest.root, field, json_loads(text, JSON_DECODE_ANY, NULL));
    else
        json_array_append(parts, json_array_get(parts, 0));
    static const char *const framing[] = {"format", "version", "crc32"};
    for (size_t i = 0; i < SW_COUNT(framing); i++)
        json_object_del(manifest.root, framing[i]);
    REQUIRE_OK(sw_manifest_write(manifest.root, step.text));
    sw_manifest_close(&manifest);
}

TEST(a_manifest_that_lies_is_not_followed)
{
    static const char *const cases[][3] = {
        {"step", "7", "is misnamed"},
        {"step", "-1", "malformed"},
        {"block_bytes", "0", "malformed"},
        {"parts", "[]", "malformed"},
        {"parts", "[{\"name\": \"../step-1/caller.bin\", \"bytes\": 4, \"crc32\": [\"0\"]}]", "malformed"},
        {"parameters", "{\"a\": {\"shape\": [-1], \"contents\": {}}}", "malformed"},
        {"optimizers", "[]", "malformed"},
        {"facts", "{\"a\": 1}", "malformed"},
    };
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        sw_context *context = begin();
        rewrite_manifest(cases[i][0], cases[i][1]);
        CHECK(falls_back(cases[i][2]), "with %s as %s", cases[i][0], cases[i][1]);
        end(context);
    }
    session s = {begin(), .folder = &folder};
    rewrite_manifest("parts", NULL);
    CHECK_FAILS(session_begin(&s), SW_ERR_FORMAT, "do not hold each element once");
    session_end(&s);
    end(s.context);
}
