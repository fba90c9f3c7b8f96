#include "common/chat/grammar_memo.h"

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/json_digits.h"
#include "common/text/segment_memo.h"
#include "common/text/tokenizer.h"

namespace reprise {
namespace {

// No text that is tokenized has this byte, so the memo's two uses cannot meet.
constexpr char kNotText = '\xFF';

void AddField(std::string_view text, std::string& key) {
  key += fmt::format("{}:{}", text.size(), text);
}

void AddConstraint(const Constraint& constraint, std::string& key) {
  key += fmt::format("kind {},", static_cast<int>(constraint.kind));
  AddField(constraint.text, key);
  for (const std::string& choice : constraint.choices) AddField(choice, key);
}

// The memo keeps numbers, and each is a byte of the grammar.
StatusOr<std::string> Recall(uint64_t tokenizer, const std::string& inputs, const PromptMemo& memo,
                             absl::FunctionRef<StatusOr<std::string>()> write) {
  if (memo.memo == nullptr) return write();
  const SegmentMemo::Key key = {tokenizer, memo.tenant, inputs};
  if (std::vector<TokenId> bytes; memo.memo->Append(key, bytes)) {
    return std::string(bytes.begin(), bytes.end());
  }
  ASSIGN_OR_RETURN(std::string grammar, write());
  memo.memo->Remember(key, std::vector<TokenId>(grammar.begin(), grammar.end()));
  return grammar;
}

}  // namespace

StatusOr<std::string> RecallGrammar(const ReplyRules& rules, const Tokenizer& tokenizer,
                                    const PromptMemo& memo) {
  // These fail to compile when a field is added, which must then enter the key.
  const auto& [format, start, constraint, tools, must_call, one_call] = rules;
  std::string key = fmt::format("{}chat {} {} {} {},", kNotText, format.calls != nullptr,
                                static_cast<int>(start), must_call, one_call);
  if (constraint != nullptr) AddConstraint(*constraint, key);
  for (const auto& [name, parameters, is_strict, field] : tools) {
    key += is_strict ? "strict tool," : "tool,";
    AddField(name, key);
    AddField(parameters ? DumpJsonWithDigits(*parameters) : "", key);
  }
  return Recall(tokenizer.identity(), key, memo, [&] { return WriteGrammar(rules, tokenizer); });
}

StatusOr<std::string> RecallGrammar(const Constraint& constraint, const PromptMemo& memo) {
  std::string key(1, kNotText);
  AddConstraint(constraint, key);
  return Recall(0, key, memo, [&] { return WriteGrammar(constraint); });
}

}  // namespace reprise
