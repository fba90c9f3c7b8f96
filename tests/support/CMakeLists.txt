reprise_library(reprise_test_support SOURCES temp_dir.cc DEPS reprise_base GTest::gmock)
reprise_library(reprise_tiny_model SOURCES tiny_model.cc DEPS reprise_model)
