reprise_test_program(resolve_model SOURCES resolve_model.cc DEPS reprise_hub)
