#include "worker/constraint/compiled_grammar.h"

#include <algorithm>
#include <bitset>
#include <span>
#include <string>
#include <utility>

#include "common/grammar/gbnf.h"
#include "common/text/utf8.h"
#include "worker/constraint/plain_runs.h"

namespace reprise {
namespace {

using grammar::IndexOf;
using grammar::Node;
using grammar::Part;

class TermBuilder {
 public:
  TermBuilder(const grammar::Grammar& grammar, const grammar::Analysis& analysis,
              const Vocabulary& vocabulary)
      : grammar_(grammar),
        analysis_(analysis),
        vocabulary_(vocabulary),
        plain_runs_(FindPlainRuns(grammar, analysis)),
        ids_(grammar.size(), kDeadTerm) {
    out_.terms = {Term{}, Term{.has_empty = true}};
  }

  StatusOr<CompiledGrammar> Build(Part root) {
    // What a term begins with follows from the parts before it in this order. The rest of a
    // sequence may come later.
    for (const Part part : analysis_.used) {
      const Node& node = grammar_[part];
      if (node.kind == Node::Kind::kToken && (node.token < 0 || node.token >= vocabulary_.size())) {
        return InvalidArgument("grammar has token id {}, and ids run from 0 to {}", node.token,
                               vocabulary_.size() - 1);
      }
      ids_[IndexOf(part)] = Begin(node, plain_runs_[IndexOf(part)]);
    }
    for (const Part part : analysis_.used) {
      if (grammar_[part].kind != Node::Kind::kSequence) continue;
      const TermId rest = Chain(IdsOf(std::span(grammar_[part].parts).subspan(1)));
      out_.terms[ids_[IndexOf(part)]].b = rest;
    }
    out_.root = ids_[IndexOf(root)];
    for (int byte = 0; byte < 256; ++byte) {
      out_.classes += byte == 0 || class_starts_[byte] ? 1 : 0;
      out_.class_of[byte] = out_.classes - 1;
    }
    return std::move(out_);
  }

 private:
  TermId Add(const Term& term) {
    out_.terms.push_back(term);
    return static_cast<TermId>(out_.terms.size() - 1);
  }

  std::vector<TermId> IdsOf(std::span<const Part> parts) const {
    std::vector<TermId> ids(parts.size());
    std::ranges::transform(parts, ids.begin(), [&](Part part) { return ids_[IndexOf(part)]; });
    return ids;
  }

  TermId Range(Symbol least, Symbol most) {
    const auto [place, fresh] = ranges_.try_emplace({least, most});
    if (!fresh) return place->second;
    Term range{.kind = Term::Kind::kRange, .a = least, .b = most};
    for (Symbol symbol = least; symbol <= most; ++symbol) range.first |= Term::BitOf(symbol);
    if (least >= SymbolOf(0)) {
      out_.special_tokens.push_back(least - SymbolOf(0));
    } else {
      class_starts_.set(least).set(most + 1);
    }
    return place->second = Add(range);
  }

  TermId Chain(const std::vector<TermId>& ids) {
    TermId rest = ids.empty() ? kEmptyTerm : ids.back();
    for (ptrdiff_t i = std::ssize(ids) - 2; i >= 0; --i) {
      rest = Add(PairOf(ids[i], out_.terms[ids[i]], rest, out_.terms[rest]));
    }
    return rest;
  }

  TermId Choice(std::vector<TermId> ids, uint8_t plain_run) {
    std::erase(ids, kDeadTerm);
    if (ids.size() == 1 && plain_run == 0) return ids[0];
    Term choice{.plain_run = plain_run,
                .a = static_cast<int32_t>(out_.members.size()),
                .b = static_cast<int32_t>(ids.size())};
    for (const TermId id : ids) AddToChoice(out_.terms[id], choice);
    out_.members.insert(out_.members.end(), ids.begin(), ids.end());
    return Add(choice);
  }

  // Byte by byte, from one text to another that is as long.
  TermId Between(std::string_view low, std::string_view high) {
    std::vector<TermId> ids(low.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      ids[i] = Range(static_cast<uint8_t>(low[i]), static_cast<uint8_t>(high[i]));
    }
    return Chain(ids);
  }

  // Splits a range until each byte of its characters runs through a range of its own.
  void AddEncodings(char32_t first, char32_t last, std::vector<TermId>& ids) {
    const auto split_after = [&](char32_t middle) {
      AddEncodings(first, middle, ids);
      AddEncodings(middle + 1, last, ids);
    };
    for (const char32_t widest : {0x7FU, 0x7FFU, 0xFFFFU}) {
      if (first <= widest && widest < last) return split_after(widest);
    }
    for (const char32_t tail : {0x3FU, 0xFFFU, 0x3FFFFU}) {
      if (last <= 0x7F || (first | tail) == (last | tail)) break;
      if ((first & tail) != 0) return split_after(first | tail);
      if ((last & tail) != tail) return split_after((last & ~tail) - 1);
    }
    std::string low;
    std::string high;
    AppendCodePoint(first, low);
    AppendCodePoint(last, high);
    ids.push_back(Between(low, high));
  }

  TermId BeginSequence(const Node& node) {
    Term sequence{.has_empty = true};
    for (size_t i = 0; i < node.parts.size() && sequence.has_empty; ++i) {
      const Term& next = out_.terms[ids_[IndexOf(node.parts[i])]];
      sequence = PairOf(ids_[IndexOf(node.parts[0])], sequence, kDeadTerm, next);
    }
    return Add(sequence);
  }

  TermId BeginRepeat(const Node& node, uint8_t plain_run) {
    const TermId id = ids_[IndexOf(node.parts[0])];
    if (id == kDeadTerm) return kEmptyTerm;
    const int least = out_.terms[id].has_empty ? 0 : node.least;
    return Add({.kind = Term::Kind::kRepeat,
                .has_empty = least == 0,
                .plain_run = plain_run,
                .a = id,
                .b = least,
                .c = node.most,
                .first = out_.terms[id].first});
  }

  TermId Begin(const Node& node, uint8_t plain_run) {
    switch (node.kind) {
      case Node::Kind::kText:
        return Between(node.text, node.text);
      case Node::Kind::kCharacters: {
        std::vector<TermId> ids;
        for (const auto& [first, last] : node.characters.ranges()) AddEncodings(first, last, ids);
        return Choice(std::move(ids), 0);
      }
      case Node::Kind::kToken: {
        const Vocabulary::Token& token = vocabulary_[node.token];
        return token.special || token.bytes.empty()
                   ? Range(SymbolOf(node.token), SymbolOf(node.token))
                   : Between(token.bytes, token.bytes);
      }
      case Node::Kind::kSequence:
        return BeginSequence(node);
      case Node::Kind::kRepeat:
        return BeginRepeat(node, plain_run);
      default:
        return Choice(IdsOf(node.parts), plain_run);
    }
  }

  const grammar::Grammar& grammar_;
  const grammar::Analysis& analysis_;
  const Vocabulary& vocabulary_;
  const std::vector<uint8_t> plain_runs_;
  std::vector<TermId> ids_;  // By part.
  absl::flat_hash_map<std::pair<Symbol, Symbol>, TermId> ranges_;
  std::bitset<257> class_starts_;
  CompiledGrammar out_;
};

}  // namespace

StatusOr<CompiledGrammar> CompiledGrammar::Compile(std::string_view text,
                                                   const Vocabulary& vocabulary) {
  grammar::Grammar parts;
  ASSIGN_OR_RETURN(const Part root, grammar::ReadWrittenGrammar(parts, text));
  // Each part that was written is read as two: a rule, and its body.
  ASSIGN_OR_RETURN(const grammar::Analysis analysis,
                   grammar::Analyse(parts, root, "grammar", 2 * grammar::kMaxLeadingDepth + 1));
  return TermBuilder(parts, analysis, vocabulary).Build(root);
}

}  // namespace reprise
