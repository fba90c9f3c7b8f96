#include "common/grammar/grammar.h"

#include <utility>

#include "common/base/fault.h"
#include "common/grammar/analysis.h"
#include "common/grammar/dfa.h"
#include "common/grammar/gbnf_writer.h"

namespace reprise::grammar {

Part Grammar::Add(Node node) {
  constexpr int kStepsForNode = 16;
  budget_.Spend(kStepsForNode + node.text.size() + node.characters.ranges().size() +
                node.parts.size());
  nodes_.push_back(std::move(node));
  return static_cast<Part>(nodes_.size() - 1);
}

Part Grammar::Text(std::string_view text) {
  budget_.Spend(std::ssize(text) / 8);
  const auto [place, fresh] = texts_.try_emplace(std::string(text));
  if (fresh) place->second = Add({.kind = Node::Kind::kText, .text = place->first});
  return place->second;
}

Part Grammar::Characters(const CharacterSet& set) {
  const auto [place, fresh] = sets_.try_emplace(set);
  if (fresh) place->second = Add({.kind = Node::Kind::kCharacters, .characters = set});
  return place->second;
}

Part Grammar::Token(TokenId id) { return Add({.kind = Node::Kind::kToken, .token = id}); }

Part Grammar::Sequence(std::vector<Part> parts) {
  if (parts.empty()) return Text("");
  if (parts.size() == 1) return parts[0];
  return Add({.kind = Node::Kind::kSequence, .parts = std::move(parts)});
}

Part Grammar::Choice(std::vector<Part> parts) {
  if (parts.size() == 1) return parts[0];
  return Add({.kind = Node::Kind::kChoice, .parts = std::move(parts)});
}

Part Grammar::Repeat(Part part, int least, int most) {
  if (most != kUnbounded && most < least) return Choice({});
  if (most == 0) return Text("");
  if (least == 1 && most == 1) return part;
  return Add({.kind = Node::Kind::kRepeat, .least = least, .most = most, .parts = {part}});
}

Part Grammar::FreeText(const std::vector<std::string>& markers) {
  if (markers.empty()) return Repeat(Characters(CharacterSet::All()), 0);
  return Dfa::Avoiding(markers, budget_).AddTo(*this, [this](const CharacterSet& set) {
    return Characters(set);
  });
}

Part Grammar::Whitespace() { return Repeat(Characters(CharacterSet::Of(" \n")), 0, 4); }

Part Grammar::Declare() { return Add({}); }

void Grammar::Define(Part declared, std::vector<Part> choices) {
  budget_.Spend(std::ssize(choices));
  nodes_[IndexOf(declared)].parts = std::move(choices);
}

Status Grammar::CheckSize(std::string_view field) const {
  if (!budget_.exhausted()) return OkStatus();
  return BadField(field, "is too complex: making its grammar takes more than {} steps",
                  kBuildingSteps);
}

StatusOr<std::string> Grammar::Write(Part root, std::string_view field) const {
  RETURN_IF_ERROR(CheckSize(field));
  ASSIGN_OR_RETURN(const Analysis analysis, Analyse(*this, root, field));
  std::string text = WriteGbnf(*this, root, analysis);
  if (text.size() <= kMaxGrammarBytes) return text;
  return BadField(field, "is too complex: its grammar has {} bytes, and the limit is {}",
                  text.size(), kMaxGrammarBytes);
}

}  // namespace reprise::grammar
