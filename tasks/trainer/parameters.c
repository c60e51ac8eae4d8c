/* Setting and reading parameters' contents, between steps. */
#include "tasks/trainer/contents.h"

#include "base/random.h"
#include "tasks/graph/init.h"

#include <stdlib.h>

sw_status sw_trainer_shard(const sw_trainer *trainer, const sw_value *parameter, int64_t *first,
                           int64_t *count)
{
    if (!trainer || !first || !count)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_shard: an argument is NULL");
    return sw_trainer_content_shard(trainer, parameter, "weight", NULL, first, count);
}

static sw_status check_range(const sw_content *content, int64_t first, int64_t count)
{
    int64_t size = sw_shape_size(content->shape);
    if (first < 0 || count < 0 || first > size || count > size - first)
        return sw_fail(SW_ERR_ARGUMENT, "the %s of '%s' has %lld elements, so not %lld from element %lld on",
                       content->name, sw_value_name(content->parameter), (long long)size, (long long)count,
                       (long long)first);
    return SW_OK;
}

/* ---- Setting ---- */

typedef struct supplier {
    sw_stripe stripe;
    sw_source_fn *source;
    void *user;
} supplier;

/* A source knows elements by their numbers in the whole. */
static sw_status supply(void *user, const sw_value *parameter, int64_t first, int64_t count, float *stored)
{
    const supplier *from = user;
    for (int64_t done = 0; done < count;) {
        sw_range run = sw_stripe_run(from->stripe, first + done, first + count);
        SW_TRY(from->source(from->user, parameter, run.begin, sw_length(run), stored + done));
        done += sw_length(run);
    }
    return SW_OK;
}

static sw_status fill_one(sw_trainer *trainer, const sw_content *content, sw_mode mode, sw_source_fn *source,
                          void *user)
{
    return sw_content_visit(trainer, content, sw_content_own_shard(content), mode, supply,
                            &(supplier){content->stripe, source, user});
}

static void note_new_weights(sw_trainer *trainer, const sw_value *parameter)
{
    trainer->initialised[parameter->ordinal] = true;
    trainer->published = false;
}

static void initialise(sw_trainer *trainer, const sw_value *parameter)
{
    sw_content weights;
    if (!trainer->initialised[parameter->ordinal] &&
        sw_content_find(trainer, parameter, "weight", &weights) == SW_OK) {
        note_new_weights(trainer, parameter);
        fill_one(trainer, &weights, SW_WRITES, sw_initial_values, &trainer->job.seed);
    }
}

void sw_parameters_initialise(sw_trainer *trainer)
{
    SW_EACH (parameter, trainer->job.graph->parameters)
        initialise(trainer, *parameter);
}

/* Of `parameter` or, if that is NULL, of any. */
static sw_status find_any(const sw_trainer *trainer, const sw_value *parameter, const char *name,
                          sw_content *content)
{
    if (parameter)
        return sw_content_find(trainer, parameter, name, content);
    SW_EACH (each, trainer->job.graph->parameters)
        if (sw_content_find(trainer, *each, name, content) == SW_OK)
            return SW_OK;
    return trainer->job.graph->parameters.n == 0
               ? SW_OK
               : sw_fail(SW_ERR_ARGUMENT, "no parameter has a '%.64s'", name ? name : "");
}

/* `status` is what the caller's own checks found. */
static sw_status fill(sw_trainer *trainer, const sw_value *parameter, const char *name, sw_source_fn *source,
                      void *user, sw_status status)
{
    sw_content content = {0};
    if (status == SW_OK)
        status = find_any(trainer, parameter, name, &content);
    SW_TRY(sw_context_meet(trainer->context, SW_IN_FILL, sw_content_key(trainer, parameter, name), status));
    SW_TRY(sw_failures_settle(trainer));
    if (content.kind == SW_HOLDS_GRADIENT) {
        SW_TRY(sw_gradient_expect(trainer, SW_UPDATES, &(float){0}));
        sw_gradient_hand_over(trainer);
    }
    sw_error failure = {0};
    const sw_graph *graph = trainer->job.graph;
    sw_range wanted = parameter ? (sw_range){parameter->ordinal, parameter->ordinal + 1}
                                : (sw_range){0, (int64_t)graph->parameters.n};
    for (int64_t i = wanted.begin; i < wanted.end; i++) {
        if (sw_content_find(trainer, graph->parameters.at[i], name, &content) != SW_OK)
            continue;
        if (content.kind == SW_HOLDS_WEIGHTS)
            note_new_weights(trainer, content.parameter); /* on every rank alike, whichever fail */
        if (failure.status == SW_OK)
            sw_error_keep(&failure, fill_one(trainer, &content, SW_UPDATES, source, user));
    }
    return sw_agree(trainer->context, sw_error_raise(&failure));
}

sw_status sw_trainer_fill_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                  sw_source_fn *source, void *user)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "filling a parameter: the trainer is NULL");
    return fill(trainer, parameter, content, source, user,
                source ? SW_OK : sw_fail(SW_ERR_ARGUMENT, "filling a parameter: the source is NULL"));
}

sw_status sw_trainer_fill(sw_trainer *trainer, const sw_value *parameter, sw_source_fn *source, void *user)
{
    return sw_trainer_fill_content(trainer, parameter, "weight", source, user);
}

typedef struct origin {
    const float *data;
    int64_t first;
} origin;

static sw_status copy_in(void *user, const sw_value *parameter, int64_t first, int64_t count, float *stored)
{
    (void)parameter;
    const origin *from = user;
    memcpy(stored, from->data + (first - from->first), (size_t)count * sizeof *stored);
    return SW_OK;
}

static sw_status check_covers(const sw_trainer *trainer, const sw_value *parameter, const char *name,
                              int64_t first, int64_t count, const float *values)
{
    sw_content content;
    SW_TRY(sw_content_find(trainer, parameter, name, &content));
    SW_TRY(check_range(&content, first, count));
    sw_range own = sw_stripe_hull(content.stripe, sw_content_own_shard(&content)),
             given = {first, values ? first + count : first};
    if (sw_length(sw_overlap(own, given)) < sw_length(own))
        return sw_fail(
            SW_ERR_ARGUMENT,
            "the shard of the %s of '%s' spans the elements [%lld, %lld), but only [%lld, %lld) were given",
            name, sw_value_name(parameter), (long long)own.begin, (long long)own.end, (long long)given.begin,
            (long long)given.end);
    return SW_OK;
}

sw_status sw_trainer_write_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                   int64_t first, int64_t count, const float *values)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_write_content: the trainer is NULL");
    return fill(trainer, parameter, content, copy_in, &(origin){values, first},
                check_covers(trainer, parameter, content, first, count, values));
}

/* ---- Reading ---- */

typedef struct destination {
    float *data;
    int64_t first;
    float scale;
} destination;

static sw_status copy_out(void *user, const sw_value *parameter, int64_t first, int64_t count, float *stored)
{
    (void)parameter;
    const destination *to = user;
    float *out = memcpy(to->data + (first - to->first), stored, (size_t)count * sizeof *stored);
    for (int64_t i = 0; to->scale != 1 && i < count; i++)
        out[i] *= to->scale;
    return SW_OK;
}

/* `elements` are this rank's own. */
static sw_status read_own(sw_trainer *trainer, const sw_content *content, sw_range elements, float *out)
{
    destination to = {.first = elements.begin, .scale = 1};
    to.data = out;
    SW_TRY(sw_steps_drain(trainer));
    SW_TRY(sw_failures_tell(trainer));
    if (content->kind == SW_HOLDS_WEIGHTS)
        initialise(trainer, content->parameter);
    if (content->kind == SW_HOLDS_GRADIENT)
        SW_TRY(sw_gradient_expect(trainer, SW_READS, &to.scale));
    return sw_content_visit(trainer, content, elements, SW_READS, copy_out, &to);
}

sw_status sw_trainer_read_shard(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                float *out)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_read_shard: the trainer is NULL");
    sw_content found;
    SW_TRY(sw_content_find(trainer, parameter, content, &found));
    if (!out && sw_length(sw_content_own_shard(&found)))
        return sw_fail(SW_ERR_ARGUMENT, "sw_trainer_read_shard: the place for the values is NULL");
    return read_own(trainer, &found, sw_content_own_shard(&found), out);
}

/* What each rank tells the others of a read. */
typedef struct offer {
    sw_stripe stripe;
    sw_range supplied; /* of the stripe */
    bool wants;
} offer;

/* Of a content that several have whole, the first supplies all. */
static offer offer_of(const sw_content *content, sw_range elements, bool wants)
{
    bool is_spare = sw_content_is_spare(content);
    sw_range supplied = sw_overlap(sw_stripe_part(content->stripe, elements), sw_content_own_shard(content));
    return (offer){content->stripe, is_spare || sw_length(supplied) == 0 ? (sw_range){0} : supplied, wants};
}

/* The suppliers' parts are collected end to end. Unless the content is divided, that is their place already.
 */
typedef struct read_request {
    sw_peers suppliers;
    offer *offers; /* by rank */
    sw_message *messages;
    float *collected; /* on a rank that wants none, its own part alone */
} read_request;

static sw_status collect(sw_trainer *trainer, const sw_content *content, const read_request *r)
{
    const offer *own = &r->offers[trainer->context->rank];
    int64_t size = sizeof(float), n_before = 0, own_at = 0;
    for (int peer = 0; own->wants && peer < r->suppliers.index; peer++)
        own_at += sw_length(r->offers[sw_peer_rank(&r->suppliers, peer)].supplied);
    SW_TRY(read_own(trainer, content, own->supplied, r->collected + own_at));
    size_t n = 0;
    for (int peer = 0; peer < r->suppliers.size; peer++) {
        int rank = sw_peer_rank(&r->suppliers, peer);
        int64_t count = sw_length(r->offers[rank].supplied);
        if (peer != r->suppliers.index && r->offers[rank].wants && sw_length(own->supplied))
            r->messages[n++] = (sw_message){rank, true, .offset_bytes = own_at * size,
                                            .bytes = sw_length(own->supplied) * size};
        if (peer != r->suppliers.index && own->wants && count)
            r->messages[n++] =
                (sw_message){rank, false, .offset_bytes = n_before * size, .bytes = count * size};
        n_before += count;
    }
    return sw_context_break(trainer->context, sw_transport_exchange(trainer->context->transport, r->messages,
                                                                    n, (void *[]){r->collected}));
}

static void interleave(const read_request *r, int64_t first, float *out)
{
    const float *next = r->collected;
    for (int peer = 0; peer < r->suppliers.size; peer++) {
        const offer *theirs = &r->offers[sw_peer_rank(&r->suppliers, peer)];
        for (int64_t at = theirs->supplied.begin; at < theirs->supplied.end;) {
            sw_range run = sw_stripe_run(theirs->stripe, at, theirs->supplied.end);
            memcpy(out + (run.begin - first), next, (size_t)sw_length(run) * sizeof *out);
            next += sw_length(run);
            at += sw_length(run);
        }
    }
}

static sw_status read_together(sw_trainer *trainer, const sw_content *content, sw_range elements,
                               uint64_t arguments, float *out)
{
    sw_context *context = trainer->context;
    const sw_grid *grid = &trainer->job.grid;
    bool divided = sw_content_is_divided(content), in_place = out && !divided;
    offer own = offer_of(content, elements, out);
    float *spare =
        in_place ? NULL : malloc((size_t)(sw_length(out ? elements : own.supplied) + 1) * sizeof *spare);
    sw_dims holders =
        content->placed->storage.owners->peers.dims | (divided ? sw_grid_dim(grid, "tensor") : 0);
    read_request r = {sw_grid_peers(grid, holders, context->rank),
                      calloc((size_t)context->n_ranks, sizeof *r.offers),
                      calloc(2 * (size_t)context->n_ranks, sizeof *r.messages), in_place ? out : spare};
    bool allocated = r.offers && r.messages && r.collected;
    sw_status status = sw_context_meet(context, SW_IN_READ, arguments,
                                       allocated ? SW_OK : sw_fail_memory("reading a parameter"));
    if (status == SW_OK)
        status = sw_failures_settle(trainer);
    if (status == SW_OK && allocated) {
        status = sw_context_break(context,
                                  sw_transport_all_gather(context->transport, &own, sizeof own, r.offers));
        if (status == SW_OK)
            status = collect(trainer, content, &r);
        if (status == SW_OK && out && divided)
            interleave(&r, elements.begin, out);
    }
    free(spare);
    free(r.offers);
    free(r.messages);
    return status;
}

sw_status sw_trainer_read_content(sw_trainer *trainer, const sw_value *parameter, const char *content,
                                  int64_t first, int64_t count, float *out)
{
    SW_WITH_TURN;
    if (!trainer)
        return sw_fail(SW_ERR_ARGUMENT, "reading a parameter: the trainer is NULL");
    sw_content found = {0};
    sw_status status = sw_content_find(trainer, parameter, content, &found);
    if (status == SW_OK)
        status = check_range(&found, first, count);
    uint64_t arguments =
        sw_random(sw_random(sw_content_key(trainer, parameter, content), (uint64_t)first), (uint64_t)count);
    return status == SW_OK ? read_together(trainer, &found, (sw_range){first, first + count}, arguments, out)
                           : sw_context_meet(trainer->context, SW_IN_READ, arguments, status);
}

sw_status sw_trainer_read(sw_trainer *trainer, const sw_value *parameter, int64_t first, int64_t count,
                          float *out)
{
    return sw_trainer_read_content(trainer, parameter, "weight", first, count, out);
}
