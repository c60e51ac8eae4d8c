#include "sched/policy_choice.h"

#include "sched/idle.h"
#include "sched/named_codelets.h"
#include "sched/policy.h"
#include "settings/policy_names.h"

#include <dlfcn.h>

/* ---- The user's library ---- */

/* A policy that was built for another StarPU would bring that one into the process, and call it. */
static sw_status check_version(void *library, const char *path)
{
    void (*get_version)(int *major, int *minor, int *release);
    *(void **)&get_version = dlsym(library, "starpu_get_version");
    int major = STARPU_MAJOR_VERSION, minor = STARPU_MINOR_VERSION, release;
    if (get_version)
        get_version(&major, &minor, &release);
    if (major == STARPU_MAJOR_VERSION && minor == STARPU_MINOR_VERSION)
        return SW_OK;
    return sw_fail(
        SW_ERR_SETTING,
        "STARPU_SCHED_LIB: '%s' was built for StarPU %d.%d, but Shardweave uses %d.%d; build it again", path,
        major, minor, STARPU_MAJOR_VERSION, STARPU_MINOR_VERSION);
}

/* Sets `policy` to NULL if the library has none of that name. */
static sw_status ask_library(void *library, const char *path, const char *name,
                             const struct starpu_sched_policy **policy)
{
    static const char SYMBOL[] = "starpu_get_sched_lib_policy";
    SW_TRY(check_version(library, path));
    struct starpu_sched_policy *(*get_policy)(const char *name);
    *(void **)&get_policy = dlsym(library, SYMBOL);
    if (!get_policy)
        return sw_fail(SW_ERR_SETTING, "STARPU_SCHED_LIB: '%s' does not export the function %s()", path,
                       SYMBOL);
    *policy = get_policy(name);
    if (*policy && !((*policy)->init_sched && (*policy)->push_task))
        return sw_fail(SW_ERR_SETTING, "STARPU_SCHED_LIB: the policy '%s' in '%s' has no %s function", name,
                       path, (*policy)->init_sched ? "push_task" : "init_sched");
    return SW_OK;
}

/* The library stays in memory, since a StarPU that the program holds may outlive the context. */
static sw_status load(const char *path, const char *name, const struct starpu_sched_policy **policy)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        return sw_fail(SW_ERR_SETTING, "STARPU_SCHED_LIB: '%s' cannot be loaded: %s%s", path, dlerror(),
                       strchr(path, '/') ? "" : "; put ./ before a file in the current folder");
    sw_status status = ask_library(library, path, name, policy);
    dlclose(library);
    return status;
}

/* ---- Wrapping ---- */

static struct {
    struct starpu_sched_policy policy;
    int (*push)(struct starpu_task *task);
    struct starpu_task *(*pop)(unsigned context);
    void (*post_exec)(struct starpu_task *task,
                      unsigned context); /* NULL for none, or if nothing is wrapped */
} wrapped;

/* Nothing tells which worker the policy has meant the task for, so all must look. */
static int push_and_wake(struct starpu_task *task)
{
    bool is_for_cpu = task->cl->where & STARPU_CPU; /* once pushed, the task may be gone */
    int result = wrapped.push(task);
    if (is_for_cpu)
        sw_idle_wake_all();
    else
        sw_idle_announce();
    return result;
}

static struct starpu_task *pop_unless_ahead(unsigned context)
{
    return sw_idle_is_ahead() ? NULL : wrapped.pop(context);
}

static bool is_noted_early(const struct starpu_task *task)
{
    const sw_run *run = sw_run_of(task);
    return run && sw_run_stays_open(run) && run->runtime->owns_starpu;
}

static void post_exec_unless_noted(struct starpu_task *task, unsigned context)
{
    if (!is_noted_early(task))
        wrapped.post_exec(task, context);
}

void sw_policy_note_ran(struct starpu_task *task)
{
    if (wrapped.post_exec && is_noted_early(task))
        wrapped.post_exec(task, task->sched_ctx);
}

static struct starpu_sched_policy *wrap(const struct starpu_sched_policy *policy)
{
    wrapped.policy = *policy;
    wrapped.push = policy->push_task;
    wrapped.pop = policy->pop_task;
    wrapped.policy.push_task = push_and_wake;
    wrapped.policy.pop_task = policy->pop_task ? pop_unless_ahead : NULL;
    wrapped.post_exec = policy->post_exec_hook;
    wrapped.policy.post_exec_hook = policy->post_exec_hook ? post_exec_unless_noted : NULL;
    return &wrapped.policy;
}

/* ---- Choosing ---- */

static const struct starpu_sched_policy *stock_policy(const char *name)
{
    struct starpu_sched_policy **stock = starpu_sched_get_predefined_policies();
    while (*stock && strcmp((*stock)->policy_name, name) != 0)
        stock++;
    return *stock;
}

sw_status sw_policy_choose(const sw_config *config, struct starpu_sched_policy **policy)
{
    const char *name = config->policy;
    const struct starpu_sched_policy *foreign = NULL;
    if (*config->policy_library)
        SW_TRY(load(config->policy_library, name, &foreign));
    if (!foreign && !sw_policy_is_built_in(name))
        return sw_fail(
            SW_ERR_SETTING,
            "STARPU_SCHED is '%.200s', but neither StarPU nor STARPU_SCHED_LIB ('%s') has a policy of "
            "that name",
            name, config->policy_library);
    /* StarPU's random policies seed drand48() and draw from it, but that generator is the program's. */
    bool is_random = strstr(name, "random") != NULL;
    if (!foreign && !is_random)
        foreign = stock_policy(name);
    wrapped.post_exec = NULL;
    *policy = foreign ? wrap(foreign) : sw_policy(is_random);
    return SW_OK;
}
