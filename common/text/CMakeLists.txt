reprise_library(reprise_text
  SOURCES added_tokens.cc bpe.cc character_class.cc nfc.cc pre_tokenizer.cc regex_splitter.cc
          segment_memo.cc spelling.cc stop_matcher.cc stream_decoder.cc tokenizer.cc
          tokenizer_spec.cc utf8.cc word_scanners.cc
  DEPS reprise_base absl::function_ref PkgConfig::oniguruma PkgConfig::utf8proc)
