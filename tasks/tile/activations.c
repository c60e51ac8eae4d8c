/* Keeps track of the buffers that hold a micro-batch's tensors. */
#include "tasks/tile/tiler.h"

#include <stdlib.h>

/* These elements of a tensor lie in one buffer. */
typedef struct stored {
    sw_range elements;
    sw_buffer_id buffer;
    sw_dtype dtype;
    bool is_copy;
} stored;

typedef SW_LIST(stored) stored_list;

struct sw_activations {
    sw_buffer_id last_stored;
    stored_list tensors[];
};

bool sw_activations_create(sw_tiler *t)
{
    t->activations = calloc(1, sizeof *t->activations + (t->program->tensors.n + 1) * sizeof(stored_list));
    return t->activations != NULL;
}

void sw_activations_destroy(sw_tiler *t)
{
    for (size_t tensor = 0; t->activations && tensor <= t->program->tensors.n; tensor++)
        free(t->activations->tensors[tensor].at);
    free(t->activations);
}

sw_buffer_id sw_last_stored(const sw_tiler *t)
{
    return t->activations->last_stored;
}

/* The op that first stores a tensor decides whether it exists only at the targets. */
bool sw_is_selected(const sw_tiler *t, sw_id tensor)
{
    const stored_list *all = &t->activations->tensors[tensor];
    return all->n ? t->work->buffers.at[all->at[0].buffer].selected : t->op->origin.selected;
}

bool sw_holds_positions(const sw_tiler *t, sw_id tensor)
{
    return sw_job_packs(t->job) && sw_type_of(t->program, tensor).role == SW_BATCHED;
}

static sw_view view_of(const stored *s, sw_range elements, sw_mode mode)
{
    return sw_subview((sw_view){s->buffer, .dtype = s->dtype}, elements.begin - s->elements.begin,
                      sw_length(elements), mode);
}

void sw_add_element_call(sw_tiler *t, int32_t chain, const sw_codelet *codelet, sw_id tensor,
                         sw_range elements, sw_view *views, size_t n)
{
    sw_planned_call call = {.codelet = codelet, .rows = 1, .positions = 1};
    for (size_t i = 0; i < n; i++)
        views[i].is_cut = true;
    if (sw_holds_positions(t, tensor)) {
        int64_t size = sw_type_of(t->program, tensor).size;
        call.batched = true;
        call.selected = sw_is_selected(t, tensor);
        call.first_row = elements.begin / size;
        call.rows = sw_length(elements) / size;
        for (size_t i = 0; i < n; i++)
            views[i].width = size;
    }
    sw_add_call(t->work, sw_tag_of_op(t, chain), call, views, n);
}

static sw_view remember(sw_tiler *t, sw_id tensor, stored s)
{
    s.buffer = sw_new_view(t->work, s.dtype, sw_length(s.elements), SW_POOL_WORK).buffer;
    if (s.buffer && sw_holds_positions(t, tensor)) {
        sw_buffer *buffer = &t->work->buffers.at[s.buffer];
        buffer->position_elements = sw_type_of(t->program, tensor).size;
        buffer->first_position = s.elements.begin / buffer->position_elements;
        buffer->selected = sw_is_selected(t, tensor);
    }
    SW_APPEND(t->work, t->activations->tensors[tensor], s);
    return view_of(&s, s.elements, SW_WRITES);
}

sw_view sw_store(sw_tiler *t, sw_id tensor, sw_range elements)
{
    sw_view view = remember(t, tensor, (stored){elements, .dtype = sw_type_of(t->program, tensor).dtype});
    if (view.buffer)
        t->activations->last_stored = view.buffer;
    return view;
}

static const stored *find(const stored_list *all, sw_range elements, bool any_float)
{
    for (size_t i = all->n; i-- > 0;) {
        const stored *s = &all->at[i];
        if (s->elements.begin <= elements.begin && elements.end <= s->elements.end &&
            (any_float ? s->dtype == all->at[0].dtype : s->dtype != SW_BF16))
            return s;
    }
    return NULL;
}

sw_view sw_fetch(sw_tiler *t, int32_t chain, sw_id tensor, sw_range elements, bool any_float)
{
    const stored_list *all = &t->activations->tensors[tensor];
    if (sw_length(elements) == 0)
        return (sw_view){0};
    const stored *found = find(all, elements, any_float);
    if (found)
        return view_of(found, elements, SW_READS);
    sw_dtype dtype = sw_type_of(t->program, tensor).dtype;
    sw_view joined = remember(
        t, tensor,
        (stored){elements, .dtype = dtype == SW_BF16 && !any_float ? SW_F32 : dtype, .is_copy = true});
    if (all->n && all->at[0].is_copy) /* It is a sum that has no term. */
        SW_ADD_FLAT(t->work, sw_tag_of_op(t, chain), &sw_zero_codelet, NULL, joined);
    SW_EACH (s, *all) {
        sw_range common = sw_overlap(s->elements, elements);
        if (s->is_copy || sw_length(common) == 0)
            continue;
        sw_view views[] = {sw_subview(joined, common.begin - elements.begin, sw_length(common), SW_WRITES),
                           view_of(s, common, SW_READS)};
        sw_add_element_call(t, chain, &sw_copy_codelet, tensor, common, views, SW_COUNT(views));
    }
    return sw_with_mode(joined, SW_READS);
}

sw_view sw_sum_view(sw_tiler *t, sw_id tensor, sw_range elements)
{
    const stored *found = find(&t->activations->tensors[tensor], elements, true);
    sw_view view = found ? view_of(found, elements, SW_UPDATES) : sw_store(t, tensor, elements);
    view.fresh = !found;
    return view;
}
