pkginclude_HEADERS += \
	include/shardweave/mesh.h \
	include/shardweave/topology.h
libcore_la_SOURCES += \
	mesh/accelerators.c mesh/accelerators.h \
	mesh/cgroup.c mesh/cgroup.h \
	mesh/cores.c mesh/cores.h \
	mesh/grid.c mesh/grid.h \
	mesh/host_memory.c mesh/host_memory.h \
	mesh/mesh.c mesh/mesh.h \
	mesh/message.h \
	mesh/mpi_calls.h \
	mesh/mpi_process.c \
	mesh/pending.c \
	mesh/quota.c mesh/quota.h \
	mesh/rank_order.c mesh/rank_order.h \
	mesh/redistribute.c mesh/redistribute.h \
	mesh/stripe.h \
	mesh/tcp.c mesh/tcp.h \
	mesh/tensor_layout.c mesh/tensor_layout.h \
	mesh/transport.c mesh/transport.h \
	mesh/weights.c mesh/weights.h
