/* The printout of the Lower pass. */
#include "tasks/program/lower.h"

static void print_operand(const sw_job *job, const sw_program *program, sw_operand operand, FILE *out)
{
    sw_tensor_type type = sw_type_of(program, operand.tensor);
    fputs(operand.use == SW_WRITE ? " =" : operand.use == SW_ADD ? " +=" : " ", out);
    if (type.role == SW_WEIGHT || type.role == SW_GRADIENT)
        fprintf(out, "%s%s", sw_value_name(job->graph->parameters.at[type.parameter]),
                type.role == SW_GRADIENT ? ".grad" : "");
    else if (type.role == SW_TALLY || type.role == SW_TERM_COUNT)
        fprintf(out, "%s%d", type.role == SW_TALLY ? "loss" : "count", type.term);
    else
        fprintf(out, "t%d[%lld]", operand.tensor, (long long)type.size);
}

void sw_program_print(const sw_job *job, const sw_program *program, FILE *out)
{
    fputs("# Each op's number, direction, unit, codelet and operands. = marks a result and += a sum.\n"
          "# t57[41] is tensor 57, which has 41 elements in each sample, or in all if it is not batched.\n"
          "# A range a:b leaves out b.\n",
          out);
    SW_EACH (op, program->ops) {
        fprintf(out, "%5td %-8s %s: %s", op - program->ops.at, op->origin.backward ? "backward" : "forward",
                job->graph->units.at[op->origin.unit], op->codelet->name);
        SW_EACH_OPERAND (operand, op)
            print_operand(job, program, *operand, out);
        if (sw_length(op->slab))
            fprintf(out, ", rows %lld:%lld", (long long)op->slab.begin, (long long)op->slab.end);
        fputs(op->origin.loop ? ", in the loop of the loss\n" : "\n", out);
    }
}
