reprise_library(reprise_reply
  SOURCES answer_parser.cc bare_value.cc call_grammar.cc call_reader.cc json_reader.cc
          mark_parts.cc reasoning_splitter.cc reply_format.cc reply_grammar.cc tag_reader.cc tool.cc
          value_types.cc
  DEPS reprise_grammar reprise_text)
# Most of these files include the JSON library, which takes longer to compile than they do.
set_target_properties(reprise_reply PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
