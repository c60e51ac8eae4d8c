#include "formats/file.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

TEST(only_regular_files_open)
{
    sw_file file;
    CHECK(mkfifo("pipe", 0600) == 0 && symlink("nowhere", "link") == 0, "set-up");
    CHECK_FAILS(sw_file_open(&file, "absent"), SW_ERR_IO, "'absent': No such file");
    CHECK_FAILS(sw_file_open(&file, "."), SW_ERR_IO, "a folder");
    CHECK_FAILS(sw_file_open(&file, "pipe"), SW_ERR_IO, "a pipe");
    CHECK_FAILS(sw_file_open(&file, "link"), SW_ERR_IO, "link to a file that does not exist");
}

TEST(a_file_cut_while_in_use_fails)
{
    for (int parked = 0; parked < 2; parked++) {
        sw_file file;
        char got[4] = "";
        REQUIRE_OK(sw_file_open(&file, put_text("cut", "abcdef")));
        if (parked)
            sw_file_park(&file);
        REQUIRE_OK(sw_file_read(&file, 2, 3, got));
        CHECK(strcmp(got, "cde") == 0, "read '%s'", got);
        CHECK(truncate("cut", 3) == 0, "set-up");
        CHECK_FAILS(sw_file_read(&file, 2, 3, got), SW_ERR_IO, "'cut' changed");
        sw_file_close(&file);
    }
}

TEST(folders_are_made_with_their_parents)
{
    REQUIRE_OK(sw_make_folder("a/b c//d/"));
    REQUIRE_OK(sw_make_folder("a/b c/d"));
    CHECK(count_files("a/b c") == 1, "one folder");
    put_text("a/plain", "");
    CHECK_FAILS(sw_make_folder("a/plain"), SW_ERR_IO, "'a/plain' is a file");
    CHECK_FAILS(sw_make_folder("a/plain/below"), SW_ERR_IO, "'a/plain/below' cannot be made");
    CHECK_FAILS(sw_make_folder(""), SW_ERR_IO, "cannot make");
}

TEST(a_path_splits_into_a_folder_and_a_name)
{
    static const char *const cases[][3] = {{"f", ".", "f"}, {"/f", "/", "f"}, {"a/b/f", "a/b", "f"}};
    sw_path folder;
    const char *name;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        REQUIRE_OK(sw_path_split(cases[i][0], &folder, &name));
        CHECK(!strcmp(folder.text, cases[i][1]) && !strcmp(name, cases[i][2]), "%s", cases[i][0]);
    }
    CHECK_FAILS(sw_path_split("a/", &folder, &name), SW_ERR_ARGUMENT, "'a/' names no file");
    CHECK_FAILS(sw_path_split("", &folder, &name), SW_ERR_ARGUMENT, "names no file");
}

TEST(a_draft_replaces_its_file_only_when_published)
{
    REQUIRE_OK(sw_make_folder("drafts"));
    put_text("drafts/f", "old");
    for (int publish = 0; publish < 2; publish++) {
        sw_draft draft;
        REQUIRE_OK(sw_draft_open(&draft, "drafts", "f"));
        REQUIRE_OK(sw_draft_write(&draft, "new", 3));
        CHECK(strcmp(text_of("drafts/f"), "old") == 0, "replaced early");
        if (publish)
            REQUIRE_OK(sw_draft_publish(&draft));
        sw_draft_close(&draft);
        CHECK(strcmp(text_of("drafts/f"), publish ? "new" : "old") == 0, "holds '%s'", text_of("drafts/f"));
        CHECK(count_files("drafts") == 1, "a hidden file is left");
    }
}

TEST(a_failed_copy_leaves_nothing)
{
    static char big[100000];
    REQUIRE_OK(sw_make_folder("full"));
    put_bytes("big", big, sizeof big);

    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){sizeof big / 2, limit.rlim_max});
    sw_status status = sw_file_copy("big", "full", "copy");
    setrlimit(RLIMIT_FSIZE, &limit);
    CHECK_FAILS(status, SW_ERR_IO, "cannot write 'full/copy'");
    CHECK(count_files("full") == 0, "a file is left");

    struct stat facts;
    REQUIRE_OK(sw_file_copy("big", "full", "copy"));
    CHECK(stat("full/copy", &facts) == 0 && facts.st_size == sizeof big, "the copy is not whole");
}
