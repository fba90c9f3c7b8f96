reprise_library(reprise_constraint
  SOURCES compiled_grammar.cc derivatives.cc grammar_cache.cc guide.cc mask_maker.cc matcher.cc
          plain_runs.cc thinking.cc vocabulary.cc
  DEPS reprise_cache reprise_checkpoint reprise_grammar reprise_kernel_contract)
set_target_properties(reprise_constraint PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
