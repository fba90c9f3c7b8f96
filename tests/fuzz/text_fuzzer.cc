// The input is a text, then after a rule any stop strings, one to a line. Each fast path over text
// must agree with a library or with the obvious way.
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "common/text/nfc.h"
#include "common/text/pre_tokenizer.h"
#include "common/text/segment_memo.h"
#include "common/text/stop_matcher.h"
#include "common/text/tokenizer.h"
#include "common/text/utf8.h"
#include "tests/fuzz/byte_tokenizer.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

using Words = std::vector<std::string_view>;

constexpr std::string_view kPatterns[] = {
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"};

// Our tables follow `tokenizers`, and the system's libraries may know another version of Unicode.
// Every version in use agrees on Latin, the common marks, Hangul, and punctuation.
bool HasOnlySettledCharacters(std::string_view text) {
  for (size_t at = 0; at < text.size(); at += CharacterAt(text, at).size) {
    const char32_t code = CharacterAt(text, at).code_point;
    const auto within = [&](char32_t first, char32_t last) {
      return code >= first && code <= last;
    };
    if (!within(0, 0x36F) && !within(0x1100, 0x11A6) && !within(0x11A8, 0x11FF) &&
        !within(0x1E00, 0x206F) && !within(0xAC00, 0xD7A3)) {
      return false;
    }
  }
  return true;
}

Words WordsOf(const PreTokenizer& pre_tokenizer, std::initializer_list<std::string_view> texts) {
  Words words;
  const auto keep = [&](std::string_view word) {
    words.push_back(word);
    return OkStatus();
  };
  for (const std::string_view text : texts) REPRISE_CHECK(pre_tokenizer.Split(text, keep).ok());
  return words;
}

void CheckScanners(std::string_view text) {
  static const std::vector<PreTokenizer> engines = [] {
    std::vector<PreTokenizer> compiled;
    for (const std::string_view pattern : kPatterns) {
      compiled.emplace_back(std::vector<PreTokenizer::Stage>{*RegexSplitter::Compile(pattern)});
    }
    return compiled;
  }();
  for (size_t i = 0; i < engines.size(); ++i) {
    const PreTokenizer scanner({FindWordScanner(kPatterns[i])});
    const Words words = WordsOf(scanner, {text});
    const size_t cut = scanner.NextSafeCut(text, text.size() / 2);
    REPRISE_CHECK(words == WordsOf(scanner, {text.substr(0, cut), text.substr(cut)}));
    if (HasOnlySettledCharacters(text)) REPRISE_CHECK(words == WordsOf(engines[i], {text}));
  }
}

void CheckNfc(std::string_view text) {
  std::string storage;
  std::string second_storage;
  const std::string_view normal = NormalizeNfc(text, storage);
  REPRISE_CHECK(IsUtf8(normal) && NormalizeNfc(normal, second_storage) == normal);
  if (!HasOnlySettledCharacters(text)) return;
  utf8proc_uint8_t* expected = nullptr;
  const auto size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &expected, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  REPRISE_CHECK(size >= 0 && normal == std::string_view(reinterpret_cast<char*>(expected), size));
  std::free(expected);
}

// Nothing is lost, no special token takes a byte of a message, the bound on ids is exact, and the
// memo changes nothing.
void CheckEncoding(std::string_view text) {
  static const auto tokenizer = *Tokenizer::FromJson(ByteTokenizerJson(kPatterns[1], false));
  const ByteRange message = {text.size() / 3, text.size()};
  EncodeOptions options = {.message_ranges = std::span(&message, 1)};
  const StatusOr<std::vector<TokenId>> ids = tokenizer->Encode(text, options);
  REPRISE_CHECK(IsRefusal(ids.status()) == !IsUtf8(text));
  if (!ids.ok()) return;
  std::string decoded;
  for (const TokenId id : *ids) {
    decoded += tokenizer->Bytes(id);
    REPRISE_CHECK(!tokenizer->IsSpecial(id) || decoded.size() <= message.begin);
  }
  REPRISE_CHECK(decoded == text);
  if (!ids->empty()) {
    options.max_tokens = ids->size() - 1;
    REPRISE_CHECK(absl::IsResourceExhausted(tokenizer->Encode(text, options).status()));
  }
  options.max_tokens = ids->size();
  SegmentMemo memo(1 << 20);
  options.memo = &memo;
  for (int pass = 0; pass < 2; ++pass) REPRISE_CHECK(tokenizer->Encode(text, options) == ids);
}

void CheckRepair(std::string_view bytes) {
  std::string streamed;
  std::string held;
  for (const char byte : bytes) {
    held += byte;
    held = std::string(AppendRepairedUtf8(held, streamed));
  }
  streamed += RepairUtf8(held);
  REPRISE_CHECK(IsUtf8(streamed) && streamed == RepairUtf8(bytes));
  REPRISE_CHECK((streamed == bytes) == IsUtf8(bytes));
}

std::string_view BeforeFirstStop(std::string_view text, std::span<const std::string> stops) {
  std::pair end_and_begin = {text.size(), text.size()};
  for (const std::string& stop : stops) {
    const size_t at = stop.empty() ? std::string_view::npos : text.find(stop);
    if (at == std::string_view::npos) continue;
    end_and_begin = std::min(end_and_begin, {at + stop.size(), at});
  }
  return text.substr(0, end_and_begin.second);
}

void CheckStops(std::string_view text, std::string_view lines) {
  std::vector<std::string> stops;
  std::istringstream stream{std::string(lines)};
  while (std::getline(stream, stops.emplace_back())) {
  }
  StopMatcher matcher(stops);
  std::string shown;
  for (const std::string_view piece : CutIntoPieces(text)) {
    shown += matcher.Push(piece);
    REPRISE_CHECK(IsUtf8(shown));
  }
  REPRISE_CHECK(shown + matcher.Finish() == BeforeFirstStop(text, stops));
}

}  // namespace

void Fuzz(std::string_view input) {
  const auto [bytes, stops] = SplitAtRule(input);
  CheckRepair(bytes);
  CheckEncoding(bytes);
  const std::string text = RepairUtf8(bytes);
  CheckScanners(text);
  CheckNfc(text);
  CheckStops(text, RepairUtf8(stops));
}

}  // namespace reprise
