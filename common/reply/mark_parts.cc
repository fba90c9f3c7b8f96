#include "common/reply/mark_parts.h"

#include <optional>
#include <string>
#include <utility>

#include "common/text/tokenizer.h"

namespace reprise {
namespace {

// The longest that starts `text`.
std::optional<TokenId> SpecialTokenAt(std::string_view text, const Tokenizer& tokenizer) {
  for (; !text.empty(); text.remove_suffix(1)) {
    const std::optional<TokenId> id = tokenizer.Find(text);
    if (id && tokenizer.IsSpecial(*id)) return id;
  }
  return std::nullopt;
}

}  // namespace

grammar::Part MarkParts::Mark(std::string_view mark) {
  const auto [entry, is_new] = spelt_.try_emplace(std::string(mark));
  if (is_new) entry->second = Spell(mark);
  return entry->second;
}

grammar::Part MarkParts::Spell(std::string_view mark) const {
  std::vector<grammar::Part> parts;
  std::string text;
  while (!mark.empty()) {
    const std::optional<TokenId> special = SpecialTokenAt(mark, tokenizer_);
    if (special || mark[0] == '\n') {
      parts.push_back(grammar_.Text(std::exchange(text, "")));
      parts.push_back(special ? grammar_.Token(*special) : grammar_.Optional(grammar_.Text("\n")));
    } else {
      text += mark[0];
    }
    mark.remove_prefix(special ? tokenizer_.Bytes(*special).size() : 1);
  }
  parts.push_back(grammar_.Text(text));
  return grammar_.Sequence(std::move(parts));
}

grammar::Part MarkParts::TextWithout(const std::vector<std::string_view>& marks) const {
  std::vector<std::string> markers;
  for (const std::string_view mark : marks) {
    if (!mark.empty()) markers.emplace_back(mark);
  }
  return grammar_.FreeText(markers);
}

}  // namespace reprise
