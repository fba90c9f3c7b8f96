#include "tests/fuzz/fuzzer.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>

#include "common/text/utf8.h"

namespace reprise {

bool IsUtf8(std::string_view bytes) { return ValidUtf8Prefix(bytes) == bytes.size(); }

bool IsRefusal(const Status& status, std::initializer_list<absl::StatusCode> codes) {
  if (status.ok()) return false;
  const bool is_clear_error = std::ranges::count(codes, status.code()) > 0 &&
                              !status.message().empty() && IsUtf8(MessageOf(status));
  if (!is_clear_error) fmt::print(stderr, "{}\n", status.ToString());
  REPRISE_CHECK(is_clear_error);
  return true;
}

std::pair<std::string_view, std::string_view> SplitAtRule(std::string_view input) {
  constexpr std::string_view kRule = "\n---\n";
  const size_t at = input.find(kRule);
  if (at == std::string_view::npos) return {input, ""};
  return {input.substr(0, at), input.substr(at + kRule.size())};
}

std::vector<std::string_view> CutIntoPieces(std::string_view bytes) {
  constexpr size_t kLongestPiece = 12;
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  std::vector<std::string_view> pieces;
  while (!bytes.empty()) {
    size_t size = 1 + random() % kLongestPiece;
    while (size < bytes.size() && (bytes[size] & 0xC0) == 0x80) ++size;
    pieces.push_back(bytes.substr(0, size));
    bytes.remove_prefix(pieces.back().size());
  }
  return pieces;
}

}  // namespace reprise

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  reprise::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
