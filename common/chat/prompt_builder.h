#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/civil_time.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/chat/chat_options.h"
#include "common/chat/chat_request.h"
#include "common/chat/reply_plan.h"

namespace reprise {

class ChatTemplate;
class ModelFiles;
class SegmentMemo;
class Tokenizer;

struct Prompt {
  std::string text;
  std::vector<TokenId> tokens;
  std::string template_date;  // As YYYY-MM-DD if a chat template read it, and else empty.
};

// Turns requests into one model's prompts. A prompt is a pure function of the request and the
// date. Thread-safe.
//
// Given a `context`, a long text that cannot fit in it is INVALID_ARGUMENT before all of it has
// been tokenized. A short one is not refused, so that the caller can say by how much it is too
// long.
class PromptBuilder {
 public:
  // Fails, naming the file, if the tokenizer is missing or broken or the chat template is broken.
  // A model with no template is accepted, and refuses chats.
  static StatusOr<std::unique_ptr<PromptBuilder>> Create(const ModelFiles& files,
                                                         const ChatOptions& options = {});
  ~PromptBuilder();

  // Only the template's own text can become a token flagged `special`, and the template alone
  // places BOS. A bad message, or a chat that the template rejects, is INVALID_ARGUMENT.
  StatusOr<Prompt> FromChat(const ChatRequest& chat, absl::CivilDay date,
                            const PromptMemo& memo = {},
                            std::optional<int> context = std::nullopt) const;

  // Special tokens in `text` are parsed. BOS is added if the tokenizer adds one and the text does
  // not begin with it.
  StatusOr<Prompt> FromText(std::string text, const PromptMemo& memo = {},
                            std::optional<int> context = std::nullopt) const;

  // For the reply to `prompt`, which FromChat made of `chat`. INVALID_ARGUMENT if `chat` asks for
  // something that the reply would lack, as when its tools left no mark on `prompt`.
  StatusOr<ReplyPlan> PlanReply(const ChatRequest& chat, absl::CivilDay date, const Prompt& prompt,
                                const std::optional<Constraint>& constraint,
                                const PromptMemo& memo) const;

  bool accepts_chat() const { return template_ != nullptr; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }

  // Every id that any of the model's files names as ending a reply, ascending.
  std::span<const TokenId> eos_tokens() const { return eos_tokens_; }

 private:
  PromptBuilder();

  std::unique_ptr<const Tokenizer> tokenizer_;
  std::unique_ptr<const ChatTemplate> template_;  // Null if the model has none.
  std::vector<TokenId> eos_tokens_;
};

}  // namespace reprise
