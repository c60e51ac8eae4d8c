PLANNER_TESTS = tests/planner/alone tests/planner/together.mpi4
check_PROGRAMS += $(PLANNER_TESTS)
TESTS += $(PLANNER_TESTS)

tests_planner_alone_SOURCES = \
	tests/planner/described.c tests/planner/described.h \
	tests/planner/test_accelerators.c \
	tests/planner/test_allocate.c \
	tests/planner/test_group.c \
	tests/planner/test_lower.c \
	tests/planner/test_pace.c \
	tests/planner/test_place.c \
	tests/planner/test_plan.c \
	tests/planner/test_route.c \
	tests/planner/test_schedule.c \
	tests/planner/test_tile.c
tests_planner_alone_LDADD = tests/unit/libfixture.la

tests_planner_together_mpi4_SOURCES = \
	tests/planner/described.c tests/planner/described.h \
	tests/planner/test_other_routes.c \
	tests/planner/test_other_schedules.c
tests_planner_together_mpi4_LDFLAGS = -Wl,--wrap=sw_schedule_fsdp,--wrap=sw_process_groups_create,--wrap=sw_choose_routing
tests_planner_together_mpi4_LDADD = tests/unit/libfixture.la
