#include "common/grammar/gbnf_writer.h"

#include <fmt/format.h>

#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "common/text/utf8.h"

namespace reprise::grammar {
namespace {

class GbnfWriter {
 public:
  GbnfWriter(const Grammar& grammar, const Analysis& analysis)
      : grammar_(grammar), analysis_(analysis), uses_(grammar.size()), in_choice_(grammar.size()) {}

  std::string Write(Part root) {
    ++uses_[IndexOf(root)];
    for (const Part part : analysis_.used) {
      for (const Part inner : grammar_[part].parts) {
        ++uses_[IndexOf(inner)];
        in_choice_[IndexOf(inner)] = grammar_[part].kind == Node::Kind::kChoice;
      }
    }
    out_ = "root ::= ";
    AddName(root);
    for (const Part part : analysis_.used) {
      if (IsInline(part)) continue;
      out_ += '\n';
      AddName(part);
      out_ += " ::= ";
      AddBody(grammar_[part]);
    }
    return std::move(out_);
  }

 private:
  // An automaton is mostly such sequences, and takes half the room without rules for them.
  bool IsInline(Part part) const {
    return grammar_[part].kind == Node::Kind::kSequence && uses_[IndexOf(part)] == 1 &&
           in_choice_[IndexOf(part)];
  }

  void AddName(Part part) {
    const fmt::format_int number(IndexOf(part));
    out_ += 'r';
    out_.append(number.data(), number.size());
  }

  void AddCharacter(char32_t character) {
    const auto code = static_cast<uint32_t>(character);
    if (code > 0xFFFF) {
      fmt::format_to(std::back_inserter(out_), "\\U{:08x}", code);
    } else if (code < ' ' || code > '~') {
      fmt::format_to(std::back_inserter(out_), "\\u{:04x}", code);
    } else {
      const auto plain = static_cast<char>(code);
      if (std::string_view("\"\\]^-").find(plain) != std::string_view::npos) out_ += '\\';
      out_ += plain;
    }
  }

  void AddText(std::string_view text) {
    out_ += '"';
    for (size_t at = 0; at < text.size();) {
      const Utf8Character character = CharacterAt(text, at);
      AddCharacter(character.code_point);
      at += character.size;
    }
    out_ += '"';
  }

  void AddSet(const CharacterSet& set) {
    out_ += '[';
    for (const auto& [first, last] : set.ranges()) {
      AddCharacter(first);
      if (last == first) continue;
      out_ += '-';
      AddCharacter(last);
    }
    out_ += ']';
  }

  // Leaves out those that match nothing, and says whether any was left.
  bool AddParts(const Node& node, std::string_view separator) {
    bool any = false;
    for (const Part part : node.parts) {
      if (!analysis_.matches_something[IndexOf(part)]) continue;
      if (std::exchange(any, true)) out_ += separator;
      IsInline(part) ? AddBody(grammar_[part]) : AddName(part);
    }
    return any;
  }

  void AddBody(const Node& node) {
    switch (node.kind) {
      case Node::Kind::kText:
        return AddText(node.text);
      case Node::Kind::kCharacters:
        return AddSet(node.characters);
      case Node::Kind::kToken:
        out_ += fmt::format("<[{}]>", node.token);
        return;
      case Node::Kind::kRepeat:
        if (!AddParts(node, "")) return AddText("");
        out_ += node.most == kUnbounded ? fmt::format("{{{},}}", node.least)
                                        : fmt::format("{{{},{}}}", node.least, node.most);
        return;
      default:
        AddParts(node, node.kind == Node::Kind::kChoice ? "|" : " ");
    }
  }

  const Grammar& grammar_;
  const Analysis& analysis_;
  std::vector<int> uses_;
  std::vector<bool> in_choice_;
  std::string out_;
};

}  // namespace

std::string WriteGbnf(const Grammar& grammar, Part root, const Analysis& analysis) {
  return GbnfWriter(grammar, analysis).Write(root);
}

}  // namespace reprise::grammar
