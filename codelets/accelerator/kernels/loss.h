/* The cross-entropy. A row has the logits of the call's slab of classes, and may have padding after them.
 *
 * A wide group takes each row. So few rows are then at work together that the cache still has most of a row
 * when its gradient is written. */

enum { D_LOGITS, LOGITS, TERMS_OR_LSE, TARGETS, D_TERMS };

FUNCTION float log_add(float x, float y)
{
    float larger = x > y ? x : y;
    return larger < -FLT_MAX ? larger : larger + log1p(exp(-fabs(x - y)));
}

FUNCTION float log_sum_exp(LOCAL float *room, const sw_arguments *call, array logits, long stride)
{
    exp_sum sum = sum_exp(room, WIDE_LANES, logits, GROUP * stride, call->slab_end - call->slab_begin,
                          call->is_aligned && stride % SW_PACK == 0);
    return sum.largest + log(sum.total);
}

/* It goes from the end of the row, which was read last. An ignored row gets zeros without being read. */
FUNCTION void write_gradient(const sw_arguments *call, array d_logits, array logits, float lse, int target,
                             float d_term)
{
    long classes = call->slab_end - call->slab_begin, row = GROUP * call->widths[LOGITS];
    long is_aligned = call->is_aligned && call->widths[LOGITS] % SW_PACK == 0;
    if (target < 0) {
        logits.data = 0;
        lse = FLT_MAX;
        d_term = 0;
    }
    EACH_RUN (back, n, classes, is_aligned, SW_PACK, LANE, WIDE_LANES) {
        long c = n > 1 ? in_packs(classes, is_aligned, SW_PACK) - n - back : back;
        pack values = load(logits, row + c, n);
        int hit = target - (int)(call->slab_begin + c);
        EACH_IN_PACK (k, n)
            values.at[k] = d_term * (FAST_EXP(values.at[k] - lse) - (k == hit ? 1.0F : 0.0F));
        store(d_logits, row + c, n, values);
    }
}

/* This finds the terms and the gradient together, where one slab has all the classes. */
WIDE_KERNEL(cross_entropy, sw_arguments)
{
    SHARED float room[LANES];
    WITH_USUAL_TYPES (1 << D_LOGITS | 1 << LOGITS) {
        array logits = OPERAND(LOGITS);
        int target = INTEGERS(a.at[TARGETS])[GROUP];
        float lse = log_sum_exp(room, &a, logits, a.widths[LOGITS]);
        if (LANE == 0)
            FLOATS(a.at[TERMS_OR_LSE])
        [GROUP] = target < 0 ? 0 : lse - get(logits, GROUP * a.widths[LOGITS] + target);
        write_gradient(&a, OPERAND(D_LOGITS), logits, lse, target, FLOATS(a.at[D_TERMS])[GROUP]);
    }
}

WIDE_KERNEL(cross_entropy_backward, sw_arguments)
{
    write_gradient(&a, ARRAY(a.at[D_LOGITS]), ARRAY(a.at[LOGITS]), FLOATS(a.at[TERMS_OR_LSE])[GROUP],
                   INTEGERS(a.at[TARGETS])[GROUP], FLOATS(a.at[D_TERMS])[GROUP]);
}

WIDE_KERNEL(cross_entropy_fold, sw_arguments)
{
    SHARED float room[LANES];
    array logits = ARRAY(a.at[2]);
    float lse = log_sum_exp(room, &a, logits, a.widths[2]);
    if (LANE == 0) {
        GLOBAL float *lse_before = FLOATS(a.at[4]), *picked_before = FLOATS(a.at[5]);
        long target = INTEGERS(a.at[3])[GROUP];
        float picked = picked_before ? picked_before[GROUP] : 0;
        FLOATS(a.at[0])[GROUP] = lse_before ? log_add(lse_before[GROUP], lse) : lse;
        FLOATS(a.at[1])
        [GROUP] = target >= a.slab_begin && target < a.slab_end
                      ? get(logits, GROUP * a.widths[2] + target - a.slab_begin)
                      : picked;
    }
}

/* These two have a work item for each row. */
KERNEL(cross_entropy_finish, sw_arguments)
{
    GLOBAL float *terms = FLOATS(a.at[0]), *lse = FLOATS(a.at[1]), *picked = FLOATS(a.at[2]);
    EACH_ITEM (r, a.n)
        terms[r] = INTEGERS(a.at[3])[r] < 0 ? 0 : lse[r] - picked[r];
}

KERNEL(cross_entropy_finish_own, sw_arguments)
{
    GLOBAL float *terms = FLOATS(a.at[0]), *lse = FLOATS(a.at[1]);
    EACH_ITEM (r, a.n) {
        long n = a.widths[2], column = INTEGERS(a.at[3])[r] - a.slab_begin;
        terms[r] = column < 0 || column >= n ? 0 : lse[r] - get(ARRAY(a.at[2]), r * n + column);
    }
}
