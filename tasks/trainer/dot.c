/* A step's task graph in Graphviz's language. */
#include "tasks/trainer/trainer.h"

#include "base/stream.h"
#include "tasks/plan/dependencies.h"

#include <errno.h>
#include <stdio.h>

/* Names are users' text. */
static void write_quoted(const char *text, FILE *file)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', file);
        if (*text == '&')
            fputs("&amp;", file);
        else
            fputc((unsigned char)*text < ' ' ? ' ' : *text, file);
    }
}

static void write_task(const sw_plan *plan, const sw_planned_task *task, int64_t node, FILE *file)
{
    static const char *const colours[SW_N_TASK_KINDS] = {"#a6cee3", "#b2df8a", "#fdbf6f",
                                                         "#fb9a99", "#cab2d6", "#ffff99"};
    char work[128];
    sw_describe_work(plan, task, work, sizeof work);
    fprintf(file, "  t%lld [shape=%s, fillcolor=\"%s\", label=\"%s ", (long long)node,
            task->task.collective ? "ellipse" : "box", colours[task->task.kind],
            sw_task_kind_name(task->task.kind));
    write_quoted(task->task.unit, file);
    fputs("\\n", file);
    write_quoted(work, file);
    fputs("\"];\n", file);
}

static void write_graph(const sw_plan *plan, const sw_dependencies *graph, FILE *file)
{
    fputs("digraph step {\n  node [style=filled, fontname=Helvetica];\n", file);
    for (int64_t node = 0; node < graph->n_nodes; node++) {
        write_task(plan, sw_task_of(graph, node), node, file);
        for (int64_t edge = graph->first[node]; edge < graph->first[node + 1]; edge++)
            fprintf(file, "  t%d -> t%lld;\n", graph->before.at[edge], (long long)node);
    }
    fputs("}\n", file);
}

sw_status sw_write_dot(const sw_plan *plan, const char *path)
{
    sw_dependencies graph;
    sw_status status = sw_dependencies_find(plan, sw_plan_step(plan), 1, &graph);
    if (status == SW_OK) {
        FILE *file = sw_open_output(path, "we");
        if (file)
            write_graph(plan, &graph, file);
        if (!file || (ferror(file) | fclose(file)))
            status = sw_fail(SW_ERR_IO, "cannot write the graph to '%s' (SHARDWEAVE_GRAPH): %s", path,
                             strerror(errno));
    }
    sw_dependencies_free(&graph);
    return status;
}
