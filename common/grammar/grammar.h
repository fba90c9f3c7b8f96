// A context-free grammar over Unicode text and special tokens, put together from parts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/grammar/character_set.h"
#include "common/grammar/limits.h"

namespace reprise::grammar {

// Names a set of texts within one Grammar. It may be used any number of times.
enum class Part : int32_t {};

inline size_t IndexOf(Part part) { return static_cast<size_t>(part); }

inline constexpr int kUnbounded = -1;

// What a part is. Which fields matter depends on the kind.
struct Node {
  enum class Kind : uint8_t { kText, kCharacters, kToken, kSequence, kChoice, kRepeat };

  Kind kind = Kind::kChoice;
  TokenId token = 0;
  int least = 0;
  int most = 0;
  std::string text;
  CharacterSet characters;
  std::vector<Part> parts;  // A repeat has one.
};

class Grammar {
 public:
  // Exactly this UTF-8 text, in any tokens that are not flagged `special`.
  Part Text(std::string_view text);
  // One character of the set.
  Part Characters(const CharacterSet& set);
  // A token flagged `special`, which no other part matches. Any other id stands for its text.
  Part Token(TokenId id);
  Part Sequence(std::vector<Part> parts);
  // With no parts, it matches nothing.
  Part Choice(std::vector<Part> parts);
  Part Repeat(Part part, int least, int most = kUnbounded);
  Part Optional(Part part) { return Repeat(part, 0, 1); }
  // Any text, the empty one too, that holds none of `markers`. The marker that ends it is not part
  // of it, and comes next in a Sequence.
  Part FreeText(const std::vector<std::string>& markers = {});
  // Up to 4 spaces and line breaks, in any order.
  Part Whitespace();

  // For recursion: a part that can be used first, and is then defined as a choice.
  Part Declare();
  void Define(Part declared, std::vector<Part> choices);

  // The grammar as workers take it. INVALID_ARGUMENT, about `field`, if it is too large or `root`
  // matches nothing.
  StatusOr<std::string> Write(Part root, std::string_view field) const;

  size_t size() const { return nodes_.size(); }
  // Valid until a part is added.
  const Node& operator[](Part part) const { return nodes_[IndexOf(part)]; }

  // All that goes into the grammar is charged to this. Once it is exhausted parts may be wrong, and
  // CheckSize and Write fail.
  Budget& budget() { return budget_; }
  Status CheckSize(std::string_view field) const;

 private:
  Part Add(Node node);

  std::vector<Node> nodes_;
  absl::flat_hash_map<std::string, Part> texts_;
  absl::flat_hash_map<CharacterSet, Part> sets_;
  Budget budget_{kBuildingSteps};
};

}  // namespace reprise::grammar
