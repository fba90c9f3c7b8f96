reprise_test(text_test SOURCES text_test.cc DEPS reprise_text)
reprise_test_program(tokenizer_probe SOURCES tokenizer_probe.cc DEPS reprise_text)
target_compile_options(tokenizer_probe PRIVATE -O0)
