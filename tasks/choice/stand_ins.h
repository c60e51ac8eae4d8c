/* Which ranks of a large described cluster stand for the others. */
#ifndef SW_TASKS_CHOICE_STAND_INS_H
#define SW_TASKS_CHOICE_STAND_INS_H

#include "tasks/choice/cluster.h"

typedef SW_LIST(int) sw_rank_list;

/* Adds a rank unless the list has it. Returns false if memory ran out. */
bool sw_rank_list_add(sw_rank_list *list, int rank);

/* Adds a rank for each machine, and as far as there are few, for each share of the batch, weight in the
 * shards and end of "tensor" on it. The mesh's last rank comes too, since rounding treats it unlike the
 * first. */
bool sw_pick_stand_ins(const sw_described_cluster *cluster, const sw_job *job, sw_rank_list *list);

/* Returns the peer to which a plan's updates send most, or -1 if they send nothing. An optimizer such as Muon
 * has a few ranks do work that all the others wait for, and this is one of them. */
int sw_find_update_peer(const sw_plan *plan, int rank);

#endif
