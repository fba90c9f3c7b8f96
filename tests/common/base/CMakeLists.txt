reprise_test(base_test SOURCES base_test.cc escape_test.cc log_queue_test.cc DEPS reprise_base)
