reprise_test(flags_test SOURCES flag_set_test.cc DEPS reprise_flags)
