#include "tests/fuzz/byte_tokenizer.h"

#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "common/text/utf8.h"

namespace reprise {

std::string ByteTokenizerJson(std::string_view pattern, bool nfc) {
  Json file = *ParseJson(R"({
    "added_tokens": [{"content": "<s>", "special": true}, {"content": "</s>", "special": true},
                     {"content": "<think>"}],
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated"},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
    "model": {"merges": [["a", "a"], ["a", "b"], ["aa", "aa"], ["b", "a"], ["Ġ", "a"], ["Ġ", "Ġ"],
                         ["ab", "a"], ["1", "1"], ["'", "s"], ["Ã", "©"]]}
  })");
  file["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern;
  if (nfc) file["normalizer"]["type"] = "NFC";

  Json vocabulary = Json::object();
  const auto add = [&](const std::string& spelling) {
    vocabulary.emplace(spelling, vocabulary.size());
  };
  // Of these characters, 256 spell a byte, and the rest are tokens that no text gives.
  for (char32_t code_point = '!'; code_point < 256 + 68; ++code_point) {
    std::string spelling;
    AppendCodePoint(code_point, spelling);
    add(spelling);
  }
  for (const Json& merge : file["model"]["merges"]) {
    add(merge[0].get<std::string>() + merge[1].get<std::string>());
  }
  file["model"]["vocab"] = std::move(vocabulary);
  return DumpJson(file);
}

}  // namespace reprise
