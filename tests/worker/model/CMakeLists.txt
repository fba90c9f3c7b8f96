reprise_test(model_test
  SOURCES checkpoint_test.cc decoder_test.cc families_test.cc layout_test.cc golden_test.cc
          weight_reading_test.cc
  DEPS reprise_cpu_backend reprise_plan reprise_reference_backend reprise_tiny_model)
reprise_test_program(dump_logits SOURCES dump_logits.cc DEPS reprise_adapters reprise_backends)
