# Examples see the public headers and the shared library, and nothing else.
EXAMPLES = examples/all_to_all examples/digits examples/mlp examples/own_operation
EXAMPLE_CPPFLAGS = -D_DEFAULT_SOURCE -I$(srcdir)/include
EXAMPLE_LIBS = libshardweave.la -lm
check_PROGRAMS += $(EXAMPLES)
COMMAND_TESTS += tests/api/test_examples.py
EXTRA_DIST += examples/README.md examples/digits.csv

examples_all_to_all_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_all_to_all_LDADD = $(EXAMPLE_LIBS)
examples_digits_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_digits_LDADD = $(EXAMPLE_LIBS)
examples_mlp_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_mlp_LDADD = $(EXAMPLE_LIBS)
examples_own_operation_CPPFLAGS = $(EXAMPLE_CPPFLAGS)
examples_own_operation_LDADD = $(EXAMPLE_LIBS)

# A policy is a library for StarPU alone. Without -rpath, libtool would make only a static one.
check_LTLIBRARIES += examples/own_policy.la
examples_own_policy_la_CPPFLAGS = -D_DEFAULT_SOURCE $(DEPS_CFLAGS)
examples_own_policy_la_LDFLAGS = -module -avoid-version -shared -rpath $(abs_builddir)/examples
examples_own_policy_la_LIBADD = $(STARPU_LIBS)
