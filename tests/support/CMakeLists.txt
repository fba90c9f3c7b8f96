reprise_library(reprise_test_support SOURCES temp_dir.cc DEPS reprise_base GTest::gmock)
