#include "common/grammar/regex.h"

#include "common/base/fault.h"
#include "common/grammar/text_rules.h"

namespace reprise::grammar {

StatusOr<Part> AddRegex(Grammar& grammar, std::string_view pattern, std::string_view field) {
  const StatusOr<Pattern> parsed =
      Pattern::Parse(pattern, Pattern::Extent::kWholeText, grammar.budget());
  if (!parsed.ok()) return BadField(field, "{}", MessageOf(parsed.status()));
  const Part part = TextRules{.patterns = {&*parsed}}.AddTo(
      grammar, [&](const CharacterSet& set) { return grammar.Characters(set); });
  RETURN_IF_ERROR(grammar.CheckSize(field));
  return part;
}

}  // namespace reprise::grammar
