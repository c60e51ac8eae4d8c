# Tests of what `make install` gives, and of the manual against it.
COMMAND_TESTS += tests/installed/test_package.py tests/installed/test_manual.py
EXTRA_DIST += tests/installed/installation.py tests/installed/context.h
