#include "common/jinja/strings.h"

#include <charconv>
#include <cstring>
#include <utility>

#include "common/jinja/error.h"
#include "common/jinja/print.h"
#include "common/jinja/sandbox.h"
#include "common/jinja/sequences.h"

namespace reprise::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

template <typename Predicate>
std::string_view Drop(std::string_view text, Side side, Predicate drop) {
  const auto metered = [&drop](char32_t code) {
    Sandbox::Spend(1);
    return drop(code);
  };
  if (side != Side::kRight) text = DropLeading(text, metered);
  if (side != Side::kLeft) text = DropTrailing(text, metered);
  return text;
}

// Replaces each character by `map(char32_t)`.
template <typename Map>
Text MapCharacters(const Text& text, Map map) {
  TextBuilder out;
  text.ForEachRun([&](std::string_view run, Origin origin) {
    ForEachCharacter(run, [&](std::string_view bytes) { out.Append(map(Decode(bytes)), origin); });
  });
  return std::move(out).Build();
}

// The next two give their pieces in the order of cutting, which from the right is backwards.

List CutAtSpaces(const Text& text, int64_t limit, Side side) {
  List pieces;
  std::string_view rest = Drop(text.view(), side, IsSpace);
  for (; !rest.empty() && limit != 0; --limit) {
    const std::string_view beyond = Drop(rest, side, [](char32_t code) { return !IsSpace(code); });
    pieces.Append(text.Slice(side == Side::kLeft ? rest.substr(0, rest.size() - beyond.size())
                                                 : rest.substr(beyond.size())));
    rest = Drop(beyond, side, IsSpace);
  }
  if (!rest.empty()) pieces.Append(text.Slice(rest));
  return pieces;
}

List CutAt(const Text& text, std::string_view separator, int64_t limit, Side side) {
  if (separator.empty()) Fail("the separator is empty");
  List pieces;
  std::string_view rest = text.view();
  for (; limit != 0; --limit) {
    const size_t at = Find(rest, separator, side);
    if (at == kNotFound) break;
    std::string_view piece = rest.substr(0, at);
    rest.remove_prefix(at + separator.size());
    if (side == Side::kRight) std::swap(piece, rest);
    pieces.Append(text.Slice(piece));
  }
  pieces.Append(text.Slice(rest));
  return pieces;
}

bool HasAny(const Text& text, bool (*is_wanted)(char32_t)) {
  return !Drop(text.view(), Side::kLeft, [&](char32_t code) { return !is_wanted(code); }).empty();
}

}  // namespace

size_t Find(std::string_view text, std::string_view part, Side side) {
  if (part.size() > text.size()) return kNotFound;
  if (side == Side::kRight) {
    const size_t at = text.rfind(part);
    Sandbox::SpendBytes((text.size() - (at == kNotFound ? 0 : at)) * part.size());
    return at;
  }
  if (part.empty()) return 0;
  // Unlike string_view::find, memmem is linear on any input.
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const size_t at = found == nullptr ? kNotFound : static_cast<const char*>(found) - text.data();
  Sandbox::SpendBytes(std::min(at, text.size()) + part.size());
  return at;
}

Text Strip(const Text& text, const Value& characters, Side side) {
  if (characters.is_none()) return text.Slice(Drop(text.view(), side, IsSpace));
  const std::string_view set = characters.text().view();
  return text.Slice(Drop(text.view(), side,
                         [set](char32_t code) { return Find(set, Encode(code)) != kNotFound; }));
}

List Split(const Text& text, const Value& separator, int64_t limit, Side side) {
  List pieces = separator.is_none() ? CutAtSpaces(text, limit, side)
                                    : CutAt(text, separator.text().view(), limit, side);
  if (side == Side::kRight) return Reversed(pieces, List::Kind::kList);
  return pieces;
}

List SplitLines(const Text& text, bool keep_ends) {
  List lines;
  Sandbox::SpendBytes(text.size());
  for (std::string_view rest = text.view(); !rest.empty();) {
    const std::string_view tail =
        DropLeading(rest, [](char32_t code) { return !IsLineBreak(code); });
    const size_t length = rest.size() - tail.size();
    size_t end = length;
    if (!tail.empty()) end += tail.starts_with("\r\n") ? 2 : FirstCharacter(tail).size();
    lines.Append(text.Slice(rest.substr(0, keep_ends ? end : length)));
    rest.remove_prefix(end);
  }
  return lines;
}

List Characters(const Text& text) {
  List characters;
  ForEachCharacter(text.view(),
                   [&](std::string_view bytes) { characters.Append(text.Slice(bytes)); });
  return characters;
}

Text Join(const List& items, const Text& separator) {
  TextBuilder out;
  Sandbox::Spend(items.size());
  for (int64_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.Append(separator);
    out.Append(ToText(items[i]));
  }
  return std::move(out).Build();
}

Text Replace(const Text& text, const Text& from, const Text& to, int64_t limit) {
  TextBuilder out;
  std::string_view rest = text.view();
  for (; limit != 0; --limit) {
    const size_t at = Find(rest, from.view());
    if (at == kNotFound) break;
    Sandbox::Spend(1);
    out.Append(text.Slice(rest.substr(0, at)));
    out.Append(to);
    rest.remove_prefix(at + from.size());
    if (!from.empty()) continue;
    // The empty string matches before each character, and at the end.
    if (rest.empty()) break;
    out.Append(text.Slice(FirstCharacter(rest)));
    rest.remove_prefix(FirstCharacter(rest).size());
  }
  out.Append(text.Slice(rest));
  return std::move(out).Build();
}

Text Lower(const Text& text) {
  return MapCharacters(text, [](char32_t code) { return EncodeInCase(code, Case::kLower); });
}

Text Upper(const Text& text) {
  return MapCharacters(text, [](char32_t code) { return EncodeInCase(code, Case::kUpper); });
}

Text Capitalize(const Text& text) {
  return CapitalizeWords(text, Case::kTitle, [](char32_t) { return false; });
}

Text CapitalizeWords(const Text& text, Case initial, bool (*ends_word)(char32_t)) {
  bool starts_word = true;
  return MapCharacters(text, [&](char32_t code) {
    return EncodeInCase(code, std::exchange(starts_word, ends_word(code)) ? initial : Case::kLower);
  });
}

bool IsAllLower(const Text& text) { return HasAny(text, IsLower) && !HasAny(text, IsUpper); }
bool IsAllUpper(const Text& text) { return HasAny(text, IsUpper) && !HasAny(text, IsLower); }

std::optional<size_t> ReadIndex(std::string_view digits) {
  size_t index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return index;
}

Text EscapeMarkup(const Text& text) {
  if (text.is_markup()) return text;
  const auto escape = [](char32_t code) -> std::string {
    if (code == '&') return "&amp;";
    if (code == '<') return "&lt;";
    if (code == '>') return "&gt;";
    if (code == '"') return "&#34;";
    if (code == '\'') return "&#39;";
    return Encode(code);
  };
  return MapCharacters(text, escape).AsMarkup();
}

}  // namespace reprise::jinja
