#include "base/numbers.h"
#include "formats/dataset/shuffle.h"
#include "formats/tokens.h"
#include "tests/formats/scratch.h"
#include "tests/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static sw_token_stream stream;

static void restart(int64_t vocabulary)
{
    sw_token_stream_close(&stream);
    stream.vocabulary = vocabulary;
}

/* The files count up from zero, so a token's id is its position. */
static void check_range(int64_t first, int64_t count)
{
    static int32_t ids[80000];
    ids[count] = -7;
    REQUIRE_OK(sw_token_stream_read(&stream, first, count, ids));
    int64_t right = 0;
    while (right < count && ids[right] == first + right)
        right++;
    CHECK(right == count && ids[count] == -7, "%" PRId64 " from %" PRId64, count, first);
}

TEST(files_of_both_widths_join_in_order)
{
    restart(70000);
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("none", 2, 0, 0)));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("a", 2, 0, 5)));
    REQUIRE_OK(sw_token_stream_append(&stream, "none"));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("b", 4, 5, 1)));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("c", 2, 6, 65530)));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("d", 4, 65536, 100)));
    CHECK(stream.n_tokens == 65636, "%" PRId64 " tokens", stream.n_tokens);
    for (int64_t first = 0; first < 9; first++)
        for (int64_t count = 0; count < 9; count++)
            check_range(first, count);
    check_range(3, stream.n_tokens - 3);
    CHECK_FAILS(sw_token_stream_read(&stream, 65636, 1, &(int32_t){0}), SW_ERR_ARGUMENT, "65636 tokens");
}

TEST(there_may_be_more_files_than_descriptors)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, limit.rlim_max});
    restart(1000);
    for (uint32_t i = 0; i < 200; i++) {
        char name[16];
        snprintf(name, sizeof name, "part%u", i);
        REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens(name, 2, 3 * i, 3)));
    }
    check_range(1, 599);
    setrlimit(RLIMIT_NOFILE, &limit);
}

TEST(an_id_outside_the_vocabulary_is_named)
{
    int32_t ids[20];
    restart(257);
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("good", 2, 0, 10)));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("high", 2, 254, 4)));
    REQUIRE_OK(sw_token_stream_append(&stream, put_counting_tokens("huge", 4, UINT32_MAX, 1)));
    REQUIRE_OK(sw_token_stream_read(&stream, 0, 13, ids));
    CHECK_FAILS(sw_token_stream_read(&stream, 2, 12, ids), SW_ERR_FORMAT,
                "'high': the token at position 3 has id 257, outside the model's vocabulary of 257");
    CHECK_FAILS(sw_token_stream_read(&stream, 14, 1, ids), SW_ERR_FORMAT, "id 4294967295");
}

TEST(wrong_headers_and_sizes_are_refused)
{
    static const struct {
        long word;
        int32_t value;
        const char *words;
    } cases[] = {{0, 1234, "not a token file"}, {1, 7, "version 7"},      {2, -1, "counts -1 tokens"},
                 {2, 11, "cut short"},          {2, 9, "trailing bytes"}, {2, INT32_MAX, "cut short"}};
    restart(100);
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        patch(put_counting_tokens("bad", 2, 0, 10), 4 * cases[i].word, &cases[i].value, 4);
        CHECK_FAILS(sw_token_stream_append(&stream, "bad"), SW_ERR_FORMAT, cases[i].words);
    }
    CHECK(truncate("bad", 6) == 0, "set-up");
    CHECK_FAILS(sw_token_stream_append(&stream, "bad"), SW_ERR_FORMAT, "cut short");
    CHECK_FAILS(sw_token_stream_append(&stream, put_text("bad", "")), SW_ERR_FORMAT, "is empty");
    CHECK_FAILS(sw_token_stream_append(&stream, put_text("bad", "Some prose.")), SW_ERR_FORMAT,
                "does not end in .bin");
    CHECK(stream.n_tokens == 0 && stream.files.n == 0, "a failure changed the stream");
}

TEST(a_shuffle_is_a_permutation)
{
    static const int64_t sizes[] = {1, 2, 3, 63, 64, 65, 1000, 4097};
    for (size_t s = 0; s < SW_COUNT(sizes); s++) {
        bool seen[4097] = {0};
        int64_t distinct = 0;
        for (int64_t i = 0; i < sizes[s]; i++) {
            int64_t place = sw_shuffled(s, sizes[s], i);
            if (place >= 0 && place < sizes[s] && !seen[place]) {
                seen[place] = true;
                distinct++;
            }
        }
        CHECK(distinct == sizes[s], "%" PRId64 " of %" PRId64, distinct, sizes[s]);
    }
    CHECK(sw_shuffled(1, INT64_MAX, INT64_MAX - 1) > INT32_MAX, "the largest size");
}

TEST(all_orders_are_equally_likely)
{
    enum { N = 4, ORDERS = 24, EXPECTED = 500 };
    int counts[N * N * N * N] = {0};
    for (uint64_t key = 0; key < (uint64_t)ORDERS * EXPECTED; key++) {
        int64_t code = 0;
        for (int64_t i = 0; i < N; i++)
            code = code * N + sw_shuffled(key, N, i);
        counts[code]++;
    }
    int seen = 0;
    double chi_square = 0;
    for (size_t i = 0; i < SW_COUNT(counts); i++)
        if (counts[i]) {
            seen++;
            chi_square += (double)(counts[i] - EXPECTED) * (counts[i] - EXPECTED) / EXPECTED;
        }
    /* With 23 degrees of freedom, a fair shuffle exceeds 49.7 once in a thousand. */
    CHECK(seen == ORDERS && chi_square < 49.7, "%d orders, chi-square %g", seen, chi_square);
}
