chat_tests = tests/chat/test_dialogue tests/chat/test_jinja
check_PROGRAMS += $(chat_tests)
TESTS += $(chat_tests)

tests_chat_test_dialogue_SOURCES = tests/chat/test_dialogue.c $(formats_scratch)
tests_chat_test_dialogue_LDADD = tests/libharness.la
tests_chat_test_jinja_SOURCES = tests/chat/test_jinja.c
tests_chat_test_jinja_LDADD = tests/libharness.la
