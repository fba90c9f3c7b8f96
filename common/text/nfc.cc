// utf8proc supplies the decompositions and pairs, which Unicode never changes once assigned. Its
// own normalizer is not used: it orders marks in quadratic time, and it knows newer characters
// than `tokenizers` does.
#include "common/text/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "common/text/character_class.h"
#include "common/text/utf8.h"

namespace reprise {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

int CombiningClass(utf8proc_int32_t code_point) {
  return IsIn(kNfcTrigger, code_point) ? utf8proc_get_property(code_point)->combining_class : 0;
}

void AppendDecomposed(char32_t code_point, CodePoints& out) {
  std::array<utf8proc_int32_t, 4> parts = {static_cast<utf8proc_int32_t>(code_point)};
  const auto count = IsIn(kDecomposable, code_point)
                         ? utf8proc_decompose_char(parts[0], parts.data(), parts.size(),
                                                   UTF8PROC_DECOMPOSE, nullptr)
                         : 1;
  out.insert(out.end(), parts.begin(), parts.begin() + count);
}

void OrderMarks(CodePoints& code_points) {
  for (auto first = code_points.begin(); first != code_points.end();) {
    const auto last = std::ranges::find(first, code_points.end(), 0, CombiningClass);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, CombiningClass);
    first = last == first ? first + 1 : last;
  }
}

std::optional<utf8proc_int32_t> ComposePair(utf8proc_int32_t starter, utf8proc_int32_t next) {
  std::array pair = {starter, next};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  const bool joined = IsIn(kNfcTrigger, next) &&
                      utf8proc_normalize_utf32(pair.data(), pair.size(), options) == 1 &&
                      IsIn(kDecomposable, pair[0]);
  return joined ? std::optional(pair[0]) : std::nullopt;
}

void Compose(CodePoints& code_points) {
  size_t kept = 0;
  std::optional<size_t> starter;
  for (const utf8proc_int32_t next : code_points) {
    const int combining_class = CombiningClass(next);
    // A mark of the same class or above, lying between the two, keeps them apart.
    if (starter &&
        (*starter + 1 == kept || CombiningClass(code_points[kept - 1]) < combining_class)) {
      if (const auto composed = ComposePair(code_points[*starter], next)) {
        code_points[*starter] = *composed;
        continue;
      }
    }
    if (combining_class == 0) starter = kept;
    code_points[kept++] = next;
  }
  code_points.resize(kept);
}

// The first position from `at` on whose character is, or is not, a trigger.
size_t FindTrigger(std::string_view text, size_t at, bool is_trigger) {
  while (at < text.size()) {
    const auto [code_point, size] = CharacterAt(text, at);
    if ((size > 1 && IsIn(kNfcTrigger, code_point)) == is_trigger) break;
    at += size;
  }
  return at;
}

}  // namespace

std::string_view NormalizeNfc(std::string_view text, std::string& storage) {
  size_t trigger = FindTrigger(text, 0, true);
  if (trigger == text.size()) return text;

  storage.clear();
  CodePoints code_points;
  size_t done = 0;
  for (; trigger < text.size(); trigger = FindTrigger(text, done, true)) {
    // A run of triggers is normalized together with the one character before it.
    size_t at = trigger == 0 ? 0 : trigger - CharacterBefore(text, trigger).size;
    storage += text.substr(done, at - done);
    done = FindTrigger(text, trigger, false);
    code_points.clear();
    while (at < done) {
      const auto [code_point, size] = CharacterAt(text, at);
      AppendDecomposed(code_point, code_points);
      at += size;
    }
    OrderMarks(code_points);
    Compose(code_points);
    for (const utf8proc_int32_t code_point : code_points) AppendCodePoint(code_point, storage);
  }
  return storage += text.substr(done);
}

}  // namespace reprise
