reprise_library(reprise_grammar
  SOURCES analysis.cc character_set.cc dfa.cc gbnf.cc gbnf_writer.cc grammar.cc json_number.cc
          json_schema.cc json_syntax.cc look_alikes.cc pattern.cc regex.cc scanner.cc
          schema_keywords.cc schema_objects.cc schema_reader.cc string_formats.cc text_rules.cc
  DEPS reprise_text absl::int128)
set_target_properties(reprise_grammar PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
