EXTRA_DIST += \
	bench/jobs.py bench/options.py bench/presets.py bench/turns.py bench/fsdp2.py bench/limit-link bench/fine_tune.py \
	bench/budget.py bench/memory.py bench/mesh.py bench/overlap.py bench/plan.py bench/policies.py bench/speed.py bench/tokenizer.py \
	bench/chart.py bench/draw_trace.py bench/growth.py bench/headline.py bench/kills.py bench/limit.py bench/saving.py \
	bench/adaptive.py bench/bounds.py bench/cores.py bench/failures.py bench/hosts.py bench/links.py bench/uneven.py

# make bench TORCH_PYTHON=/path/to/venv/bin/python BENCH_FLAGS='--link 1gbit'
.PHONY: bench
bench: shardweave$(EXEEXT) bench/limit$(EXEEXT)
	$(PYTHON) -B $(srcdir)/bench/speed.py --command $(abs_builddir)/shardweave --python $(TORCH_PYTHON) $(BENCH_FLAGS)

EXTRA_PROGRAMS += bench/foreach
bench_foreach_SOURCES = bench/foreach.c
bench_foreach_LDADD = libcore.la

EXTRA_PROGRAMS += bench/limit
bench_limit_SOURCES = bench/limit.c
bench_limit_LDADD = libcore.la
