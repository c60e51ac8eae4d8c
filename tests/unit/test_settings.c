#include "tests/unit/fixture.h"

#include <stdlib.h>

TEST(values_are_read_in_their_units)
{
    sw_settings *settings =
        settings_from("SHARDWEAVE_MEMORY=1.5G SHARDWEAVE_COLLECTIVE=512KiB SHARDWEAVE_POLL=250us "
                      "SHARDWEAVE_RECOMPUTE=3,4 SHARDWEAVE_TRACE_STEPS=10-12 SHARDWEAVE_RESHARD=never "
                      "SHARDWEAVE_DELAY=unshard=5ms,reduce-scatter=2 STARPU_SCHED=dmdas");
    const sw_config *config = sw_settings_config(settings);
    CU_ASSERT(config->memory_bytes == 1536 * SW_MIB && config->collective_bytes == 512 * SW_KIB);
    CU_ASSERT_DOUBLE_EQUAL(config->poll_s, 250e-6, 1e-12);
    CU_ASSERT(config->recompute.whole == 3 && config->recompute.light == 4 && config->reshard == 0);
    CU_ASSERT(config->trace_steps.begin == 10 && config->trace_steps.end == 13);
    CU_ASSERT(config->delays.by_kind_s[SW_UNSHARD] == 5e-3 && config->delays.by_kind_s[SW_REDUCE] == 2);
    CU_ASSERT(config->prefetch == SW_AUTO && config->foreach == 1);
    CU_ASSERT_STRING_EQUAL(config->policy, "dmdas");
    sw_settings_destroy(settings);
}

TEST(mistakes_name_the_nearest_valid_spelling_and_change_nothing)
{
    static const char *const mistakes[][3] = {
        {"SHARDWEAVE_PREFECH", "2", "did you mean SHARDWEAVE_PREFETCH?"},
        {"SHARDWEAVE_RESHARD", "allways", "did you mean 'always'?"},
        {"STARPU_SCHED", "dmdaz", "did you mean 'dmda'?"},
        {"STARPU_SCHED", "shardwave", "did you mean 'shardweave'?"},
        {"SHARDWEAVE_PREFETCH", "-1", "auto or a number from 0"},
        {"SHARDWEAVE_PREFETCH", "99999999999999999999", "auto or a number from 0"},
        {"SHARDWEAVE_MEMORY", "12Q", "a size such as"},
        {"SHARDWEAVE_MEMORY", "1e30G", "a size such as"},
        {"STARPU_SCHED", "heteroprio", "one of StarPU's policies"},
        {"SHARDWEAVE_TILES", "100000", "from 1 to 1024"},
        {"SHARDWEAVE_WORKERS", "0", "from 1"},
        {"SHARDWEAVE_TIMEOUT", "nan", "seconds"},
        {"SHARDWEAVE_TRACE_STEPS", "5-3", "a range"},
        {"SHARDWEAVE_DELAY", "forward=1ms,sideways=1ms", "unshard, forward"},
        {"SHARDWEAVE_FOREACH", "2", "1 or 0"},
    };
    sw_settings *settings = settings_from("SHARDWEAVE_ISA=auto"); /* the suite may run with another */
    for (size_t i = 0; i < SW_COUNT(mistakes); i++)
        CHECK_FAILS(sw_settings_set(settings, mistakes[i][0], mistakes[i][1]), SW_ERR_SETTING,
                    mistakes[i][2]);
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        REQUIRE_OK(sw_settings_describe(settings, i, &info));
        CU_ASSERT_STRING_EQUAL(info.value, info.fallback);
    }
    CU_ASSERT(sw_settings_config(settings)->delays.by_kind_s[SW_FORWARD] == 0);
    sw_settings_destroy(settings);
}

TEST(every_default_is_a_valid_value)
{
    sw_settings *settings = settings_from("");
    for (size_t i = 0; i < sw_settings_count(); i++) {
        sw_setting_info info = {.size = sizeof info};
        REQUIRE_OK(sw_settings_describe(settings, i, &info));
        REQUIRE_OK(sw_settings_set(settings, info.name, info.fallback));
    }
    sw_settings_destroy(settings);
}

TEST(a_fault_in_the_environment_fails_the_context)
{
    setenv("SHARDWEAVE_MEMROY", "1G", 1);
    sw_context *context = NULL;
    CHECK_FAILS(sw_context_create(NULL, &context), SW_ERR_SETTING, "did you mean SHARDWEAVE_MEMORY?");
    CU_ASSERT_PTR_NULL(context);
    unsetenv("SHARDWEAVE_MEMROY");
}
