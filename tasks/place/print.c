/* The printout of the Place pass. */
#include "tasks/place/place.h"

static void print_storage(const sw_storage *storage, FILE *out)
{
    static const char *const residences[] = {[SW_NEVER_GATHERED] = "never gathered",
                                             [SW_RESHARDED] = "resharded",
                                             [SW_STAYS_GATHERED] = "stays gathered"};
    int n_owners = storage->owners->peers.size, n_replicas = storage->replicas->peers.size;
    fprintf(out, "%d %s, %d %s, %s master, %s gathered, %s", n_owners, n_owners == 1 ? "owner" : "owners",
            n_replicas, n_replicas == 1 ? "replica" : "replicas", sw_float_name(storage->master_type),
            sw_float_name(storage->gathered_type), residences[storage->residence]);
    if (storage->is_trainable)
        fprintf(out, ", %s gradient on the wire, updated by its owners%s", sw_float_name(storage->wire_type),
                storage->is_offloaded ? " on the host" : "");
    else
        fputs(", frozen", out);
    fputs(storage->is_looked_up_at_owners ? ", looked up at its owners\n" : "\n", out);
}

void sw_sharding_print(const sw_job *job, const sw_sharding *sharding, FILE *out)
{
    fputs(
        "# Each flat parameter with its storage descriptor, and the rows that this rank owns.\n"
        "# Each owner has one shard. The replicas are the ranks that own the same rows, this one included.\n"
        "# The wire is the link between ranks. A range a:b leaves out b.\n",
        out);
    SW_EACH (flat, sharding->flats) {
        fprintf(out, "flat %td of %s, %lld elements in %lld %s: ", flat - sharding->flats.at,
                job->graph->units.at[flat->unit], (long long)flat->size, (long long)sw_length(flat->buckets),
                sw_length(flat->buckets) == 1 ? "bucket" : "buckets");
        if (flat->equal_shard_elements)
            fprintf(out, "equal shards of %lld, ", (long long)flat->equal_shard_elements);
        print_storage(flat->storage, out);
        for (int64_t i = 0; i < flat->n_members; i++) {
            const sw_placed_parameter *member = flat->members[i];
            sw_range own = sw_rows_of_elements(
                member, sw_owned_by(flat, flat->storage->owners->peers.index, member->elements));
            fprintf(out, "    %s: ", sw_value_name(job->graph->parameters.at[member - sharding->parameters]));
            if (sw_length(own))
                fprintf(out, "rows %lld:%lld", (long long)own.begin, (long long)own.end);
            else
                fputs("none", out);
            fprintf(out, " of %lld\n", (long long)(sw_length(member->elements) / member->width));
        }
    }
}
