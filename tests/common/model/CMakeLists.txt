reprise_test_program(resolve_model SOURCES resolve_model.cc DEPS reprise_hub)
reprise_test(model_files_test SOURCES config_test.cc weight_files_test.cc DEPS reprise_checkpoint)
