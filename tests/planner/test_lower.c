/* The Lower pass. That its derivatives are right is tested in tests/unit/test_gradients.c. */
#include "tests/planner/described.h"

#include "codelets/ops/fusions.h"
#include "tasks/program/lower.h"

static int count_ops(sw_job *job, sw_device_kind device, const sw_codelet *codelet)
{
    sw_program program;
    job->device = sw_device_of(device);
    REQUIRE_OK(sw_lower(job, job->graph, SW_FOR_LOSS | SW_FOR_GRADIENTS, &program));
    int n = 0;
    SW_EACH (op, program.ops)
        n += op->codelet == codelet;
    sw_program_free(&program);
    return n;
}

TEST(ops_are_fused_only_where_the_device_can)
{
    described d;
    describe_job((description){.batch = 2}, &d);
    /* Only an accelerator's norm adds its gradient to the residual stream's, once in each of four blocks. */
    CU_ASSERT_EQUAL(count_ops(&d.job, SW_OPENCL, sw_norm_gradient_adding.fused), 4);
    CU_ASSERT_EQUAL(count_ops(&d.job, SW_CPU, sw_norm_gradient_adding.fused), 0);
    CU_ASSERT_EQUAL(
        count_ops(&d.job, SW_CPU, &sw_add_codelet) - count_ops(&d.job, SW_OPENCL, &sw_add_codelet), 4);
    for (sw_device_kind device = 0; device < SW_N_DEVICE_KINDS; device++) {
        CU_ASSERT_EQUAL(count_ops(&d.job, device, sw_linear_adding.fused), 4);
        CU_ASSERT_EQUAL(count_ops(&d.job, device, sw_gelu_remaking.fused), 4);
    }
    forget_job(&d);
}

static int count_fp32_factors(sw_job *job, sw_device_kind device)
{
    sw_program program;
    job->device = sw_device_of(device);
    REQUIRE_OK(sw_lower(job, job->graph, SW_FOR_LOSS | SW_FOR_GRADIENTS, &program));
    REQUIRE_OK(sw_program_check(&program));
    int n = 0;
    SW_EACH (op, program.ops)
        for (int i = 1; i <= 2 && op->codelet->flags & SW_MULTIPLIES; i++)
            n += sw_type_of(&program, op->operands[i].tensor).dtype == SW_F32;
    sw_program_free(&program);
    return n;
}

TEST(tensor_cores_get_their_factors_in_bf16)
{
    described d;
    describe_job((description){.batch = 2}, &d);
    sw_job_set_precision(&d.job, true);
    CU_ASSERT(count_fp32_factors(&d.job, SW_CPU) > 0);
    CU_ASSERT_EQUAL(count_fp32_factors(&d.job, SW_CUDA), 0);
    forget_job(&d);
}

static sw_operand *first_result(sw_program_op *op)
{
    sw_operand *operand = op->operands;
    while (operand->use != SW_WRITE)
        operand++;
    return operand;
}

TEST(the_checker_of_programs_finds_a_tensor_written_twice_and_a_written_weight)
{
    described d;
    passes p;
    describe_job((description){0}, &d);
    run_passes(&d.job, 0, (sw_choice){.micro_batch = 1}, SW_LOWER_PASS, &p);
    sw_program *program = &p.programs[SW_TRAIN];
    sw_operand *first = first_result(&program->ops.at[0]), *second = first_result(&program->ops.at[1]);
    CHECK_CAUGHT(second->tensor, first->tensor, sw_program_check(program), "overwrites");
    CHECK_CAUGHT(second->tensor, sw_weight_of(0), sw_program_check(program), "writes a weight");
    forget_passes(&p);
    forget_job(&d);
}
