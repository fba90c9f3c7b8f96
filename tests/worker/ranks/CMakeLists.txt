reprise_test(ranks_test
  SOURCES ranks_test.cc remote_pages_test.cc
  DEPS reprise_cpu_backend reprise_ranks reprise_tiny_model)
