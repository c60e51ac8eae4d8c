/* What a process has once, or its threads inherit: the library neither depends on it nor changes it. */
#include "tests/checkpoints/session.h"

#include "base/environment.h"
#include "formats/checkpoint/folder.h"
#include "settings/policy_names.h"

#include <fenv.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void start_own_starpu(const sw_path *home)
{
    setenv("STARPU_HOME", home->text, 1);
    setenv("STARPU_SILENT", "1", 1);
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = 1;
    conf.ncuda = conf.nopencl = conf.catch_signals = 0;
    CU_ASSERT_FATAL(starpu_init(&conf) == 0);
}

static sw_path scratch_folder(void)
{
    sw_context *context = context_with(NULL, false);
    sw_path folder = make_folder(context);
    sw_context_destroy(context);
    return folder;
}

/* ---- Floating point ---- */

static const int TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW;

/* A step, an empty one, a checkpoint and a prediction. */
static void use_library(state *result)
{
    sw_context *context = context_with("SHARDWEAVE_WORKERS=1", false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    REQUIRE_OK(session_begin(&s));
    save_at(&s, 1);
    REQUIRE_OK(sw_trainer_step(s.trainer, 0, NULL, NULL));
    REQUIRE_OK(sw_trainer_summarise(s.trainer, &(sw_summary){.size = sizeof(sw_summary)}));
    REQUIRE_OK(sw_predict(s.graph, &(sw_trainer_options){sizeof(sw_trainer_options), .batch = 4}, NULL,
                          &(sw_cluster){sizeof(sw_cluster), 2, .gflops = 10},
                          &(sw_prediction){.size = sizeof(sw_prediction)}));
    session_end(&s);
    REQUIRE_OK(session_begin(&s));
    train_up_to(&s, 3);
    read_state(&s, result);
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(traps_and_rounding_neither_reach_the_library_nor_change)
{
    static state plain, guest;
    use_library(&plain);
    sw_path home = scratch_folder();
    for (int owns_starpu = 0; owns_starpu < 2; owns_starpu++) {
        fesetround(FE_UPWARD);
        if (owns_starpu) /* whose workers then round upwards too */
            start_own_starpu(&home);
        feclearexcept(FE_ALL_EXCEPT);
        feenableexcept(TRAPS);
        int traps = fegetexcept();
        use_library(&guest);
        bool is_kept = fegetexcept() == traps && fegetround() == FE_UPWARD && !fetestexcept(TRAPS);
        fesetenv(FE_DFL_ENV);
        CHECK(is_kept, "the floating-point environment has changed");
        CHECK(same_state(&plain, &guest), "the bits follow the program's rounding");
    }
    starpu_shutdown();
    sw_remove_tree(home.text);
}

/* ---- Random numbers, and the rest ---- */

static void take_a_step(const char *settings)
{
    session s = {.context = context_with(settings, false)};
    REQUIRE_OK(session_begin(&s));
    train_up_to(&s, 1);
    session_end(&s);
    sw_context_destroy(s.context);
}

static long draw_around(const char *settings)
{
    srand48(1);
    srandom(2);
    if (settings)
        take_a_step(settings);
    return lrand48() ^ random();
}

TEST(random_policies_leave_the_programs_generators_alone)
{
    long wanted = draw_around(NULL);
    for (size_t i = 0; sw_policy_name(i); i++) {
        char settings[128];
        snprintf(settings, sizeof settings, "SHARDWEAVE_WORKERS=2 STARPU_SCHED=%s", sw_policy_name(i));
        if (i == 0 || strstr(settings, "random"))
            CHECK(draw_around(settings) == wanted, "with %s the program draws other numbers", settings);
    }
}

typedef struct process_state {
    void (*handlers[SIGSYS + 1])(int);
    bool blocked[SIGSYS + 1];
    cpu_set_t cpus;
    size_t n_variables;
    mode_t mask;
} process_state;

static void describe_process(process_state *p)
{
    memset(p, 0, sizeof *p);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        p->handlers[number] = action.sa_handler;
        p->blocked[number] = sigismember(&blocked, number);
    }
    sched_getaffinity(0, sizeof p->cpus, &p->cpus);
    while (environ[p->n_variables])
        p->n_variables++;
    umask(p->mask = umask(0));
}

TEST(handlers_masks_cores_and_variables_stay_as_they_were)
{
    process_state before, after;
    describe_process(&before);
    take_a_step(NULL);
    describe_process(&after);
    CHECK(memcmp((char *)&before, (char *)&after, sizeof before) == 0, "the process has changed");
}

/* Any thread that had not blocked the signal would take it, and end the process. */
TEST(a_signal_that_the_program_waits_for_reaches_it)
{
    sw_context *context = context_with(NULL, false);
    sw_path folder = make_folder(context);
    session s = {context, .folder = &folder};
    REQUIRE_OK(session_begin(&s));
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &awaited, NULL);
    kill(getpid(), SIGUSR1);
    train_up_to(&s, 1);
    CHECK(sigtimedwait(&awaited, NULL, &(struct timespec){0}) == SIGUSR1, "the signal has gone");
    pthread_sigmask(SIG_UNBLOCK, &awaited, NULL);
    session_end(&s);
    remove_folder(context, &folder);
    sw_context_destroy(context);
}

TEST(a_trainer_outlives_the_programs_starpu)
{
    sw_path home = scratch_folder();
    start_own_starpu(&home);
    session s = {.context = context_with(NULL, false)};
    REQUIRE_OK(session_begin(&s));
    starpu_shutdown();
    train_up_to(&s, 1);
    session_end(&s);
    sw_context_destroy(s.context);
    CHECK(!starpu_is_initialized(), "StarPU is still running");
    sw_remove_tree(home.text);
}

TEST(srun_tells_how_many_processes_share_the_host)
{
    static const struct {
        const char *node;
        int count;
    } cases[] = {{"0", 4}, {"1", 4}, {"2", 3}, {"12", 16}, {"13", 1}};
    setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3,16(x10)", 1);
    for (size_t i = 0; i < SW_COUNT(cases); i++) {
        setenv("SLURM_NODEID", cases[i].node, 1);
        int count = sw_environment_local_rank().count;
        CHECK(count == cases[i].count, "node %s has %d", cases[i].node, count);
    }
    unsetenv("SLURM_STEP_TASKS_PER_NODE");
    unsetenv("SLURM_NODEID");
}

/* ---- Files, and the locale ---- */

static sw_path write_text(const sw_path *folder, const char *name, const char *text)
{
    sw_path path;
    REQUIRE_OK(sw_path_join(&path, folder->text, name));
    FILE *file = fopen(path.text, "we");
    CU_ASSERT_FATAL(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

TEST(starpus_files_in_the_home_folder_are_left_alone)
{
    sw_path home = scratch_folder(), bus;
    REQUIRE_OK(sw_path_join(&bus, home.text, ".starpu/sampling/bus"));
    REQUIRE_OK(sw_make_folder(bus.text));
    char host[64] = "", name[80];
    gethostname(host, sizeof host - 1);
    snprintf(name, sizeof name, "%.*s.config", (int)strcspn(host, "."), host);
    sw_path cut_short = write_text(&bus, name, "");
    setenv("XDG_CACHE_HOME", home.text, 1); /* which StarPU prefers to STARPU_HOME and HOME */
    take_a_step(NULL);
    unsetenv("XDG_CACHE_HOME");
    struct stat info;
    CHECK(stat(cut_short.text, &info) == 0 && info.st_size == 0, "the file was rewritten");
    sw_remove_tree(home.text);
}

/* A system need not have such a locale, but its C library has the program that makes one. */
static void use_decimal_comma(const sw_path *folder)
{
    sw_path source =
        write_text(folder, "source",
                   "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC\n");
    sw_path characters =
        write_text(folder, "characters", "<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n");
    sw_path locale;
    REQUIRE_OK(sw_path_join(&locale, folder->text, "comma"));
    char *words[] = {"localedef", "--quiet",       "-c",        "-i", source.text,
                     "-f",        characters.text, locale.text, NULL};
    pid_t child;
    CU_ASSERT_FATAL(posix_spawnp(&child, *words, NULL, NULL, words, environ) == 0);
    waitpid(child, NULL, 0);
    setenv("LOCPATH", folder->text, 1);
    CU_ASSERT_FATAL(setlocale(LC_NUMERIC, "comma") != NULL);
    unsetenv("LOCPATH");
}

TEST(a_decimal_comma_stays_out_of_what_is_read_back)
{
    sw_path folder = scratch_folder();
    use_decimal_comma(&folder);
    sw_graph *graph = tiny_model(1, 0);
    sw_settings *settings = settings_from("SHARDWEAVE_SHARDS=1.5,2.5");
    sw_prediction prediction = {.size = sizeof prediction};
    REQUIRE_OK(sw_predict(graph, &(sw_trainer_options){sizeof(sw_trainer_options), .batch = 4}, settings,
                          &(sw_cluster){sizeof(sw_cluster), 2, .gflops = 10}, &prediction));
    CHECK(strstr(prediction.choice, "SHARDS=1.5,2.5") != NULL, "the choice is '%s'", prediction.choice);
    char text[8];
    snprintf(text, sizeof text, "%g", 0.5);
    setlocale(LC_NUMERIC, "C");
    CHECK(strcmp(text, "0,5") == 0, "the program's locale has changed");
    sw_settings_destroy(settings);
    sw_graph_destroy(graph);
    sw_remove_tree(folder.text);
}
