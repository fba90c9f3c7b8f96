reprise_library(reprise_jinja
  SOURCES evaluator.cc expression_parser.cc filters.cc format.cc globals.cc lexer.cc
          list_filters.cc loop.cc methods.cc object.cc operators.cc parser.cc predicates.cc
          print.cc sandbox.cc sequences.cc strings.cc template.cc text.cc unicode.cc value.cc
  DEPS reprise_text absl::int128 PkgConfig::utf8proc)
# The interpreter is many small files that share their headers and call each other's small
# functions. As one unit it compiles several times faster, and runs faster too.
set_target_properties(reprise_jinja PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
