EXTRA_DIST += bench/bundle/host.py bench/bundle/pack bench/bundle/rehearse bench/bundle/report.py bench/bundle/run \
	bench/bundle/speeds.py
CLEANFILES += gpu-bundle.tar.gz

bundled_programs = shardweave tests/api/alone tests/api/together.mpi tests/devices/kernels tests/devices/steps \
	tests/devices/fault tests/ops/alone tests/optimizers/alone tests/unit/together.mpi

# The archive is packed anew each time, since it also holds scripts and the system's libraries.
.PHONY: gpu-bundle gpu-bundle.tar.gz
gpu-bundle.tar.gz: $(bundled_programs)
	$(srcdir)/bench/bundle/pack $(srcdir) $@ $(bundled_programs)

gpu-bundle: gpu-bundle.tar.gz $(stand_in)
	$(srcdir)/bench/bundle/rehearse gpu-bundle.tar.gz $(stand_in:%/libcuda.so.1=%)
