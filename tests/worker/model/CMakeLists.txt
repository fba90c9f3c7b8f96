reprise_test(model_test
  SOURCES checkpoint_test.cc decoder_test.cc
  DEPS reprise_reference_backend reprise_tiny_model)
