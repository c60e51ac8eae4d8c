EXTRA_DIST += bench/bundle/pack bench/bundle/report.py bench/bundle/run
CLEANFILES += gpu-bundle.tar.gz

bundled_programs = shardweave tests/api/alone tests/api/together.mpi tests/devices/kernels tests/devices/steps \
	tests/devices/fault tests/ops/alone tests/optimizers/alone tests/unit/together.mpi

.PHONY: gpu-bundle
gpu-bundle: $(bundled_programs)
	$(srcdir)/bench/bundle/pack $(srcdir) gpu-bundle.tar.gz $(bundled_programs)
