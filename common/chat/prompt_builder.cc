#include "common/chat/prompt_builder.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/base/fault.h"
#include "common/chat/chat_checks.h"
#include "common/chat/chat_template.h"
#include "common/checkpoint/generation_defaults.h"
#include "common/checkpoint/model_files.h"
#include "common/checkpoint/token_settings.h"
#include "common/text/tokenizer.h"

namespace reprise {
namespace {

StatusOr<std::vector<TokenId>> FindEosTokens(const ModelFiles& files, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const GenerationDefaults defaults, ParseGenerationDefaults(files));
  std::set<TokenId> ids(defaults.eos_ids.begin(), defaults.eos_ids.end());
  for (const std::string& text : defaults.eos_tokens) {
    if (const std::optional<TokenId> id = tokenizer.Find(text)) ids.insert(*id);
  }
  return std::vector<TokenId>(ids.begin(), ids.end());
}

StatusOr<std::vector<TokenId>> EncodeWithin(std::optional<int> context, const Tokenizer& tokenizer,
                                            std::string_view text, EncodeOptions options) {
  // The slowest text of this size takes a tenth of a second.
  constexpr size_t kAlwaysCountedBytes = 256 << 10;
  if (!context || text.size() <= kAlwaysCountedBytes) return tokenizer.Encode(text, options);
  options.max_tokens = *context;
  StatusOr<std::vector<TokenId>> tokens = tokenizer.Encode(text, options);
  if (!absl::IsResourceExhausted(tokens.status())) return tokens;
  return WithReason(
      InvalidArgument(
          "the prompt has {} bytes and at least {} tokens, which leaves no room in a context of {}",
          text.size(), *context, *context),
      Reason::kContextFull);
}

}  // namespace

PromptBuilder::PromptBuilder() = default;
PromptBuilder::~PromptBuilder() = default;

StatusOr<std::unique_ptr<PromptBuilder>> PromptBuilder::Create(const ModelFiles& files,
                                                               const ChatOptions& options) {
  ASSIGN_OR_RETURN(const Json tokenizer, ReadWholeTokenizer(files));
  std::unique_ptr<PromptBuilder> builder(new PromptBuilder);
  ASSIGN_OR_RETURN(builder->template_, ChatTemplate::Load(files, options));
  ASSIGN_OR_RETURN(builder->tokenizer_, Tokenizer::FromParsedJson(tokenizer));
  ASSIGN_OR_RETURN(builder->eos_tokens_, FindEosTokens(files, *builder->tokenizer_));
  return builder;
}

StatusOr<Prompt> PromptBuilder::FromChat(const ChatRequest& chat, absl::CivilDay date,
                                         const PromptMemo& memo, std::optional<int> context) const {
  if (!accepts_chat()) return InvalidArgument("the model has no chat template; send it text");
  ASSIGN_OR_RETURN(RenderedChat rendered, template_->Render(chat, date));
  ASSIGN_OR_RETURN(
      std::vector<TokenId> tokens,
      EncodeWithin(
          context, *tokenizer_, rendered.text,
          {.message_ranges = rendered.from_request, .memo = memo.memo, .tenant = memo.tenant}));
  return Prompt{std::move(rendered.text), std::move(tokens),
                rendered.has_read_date ? absl::FormatCivilTime(date) : ""};
}

StatusOr<Prompt> PromptBuilder::FromText(std::string text, const PromptMemo& memo,
                                         std::optional<int> context) const {
  ASSIGN_OR_RETURN(std::vector<TokenId> tokens,
                   EncodeWithin(context, *tokenizer_, text,
                                {.post_process = true, .memo = memo.memo, .tenant = memo.tenant}));
  // A text that a client rendered from the template has its BOS already.
  ASSIGN_OR_RETURN(const std::vector<TokenId> added,
                   tokenizer_->Encode("", {.post_process = true}));
  if (!added.empty() && tokens.size() > added.size() && tokens[0] == added[0] &&
      tokens[1] == added[0]) {
    tokens.erase(tokens.begin());
  }
  return Prompt{std::move(text), std::move(tokens)};
}

StatusOr<ReplyPlan> PromptBuilder::PlanReply(const ChatRequest& chat, absl::CivilDay date,
                                             const Prompt& prompt,
                                             const std::optional<Constraint>& constraint,
                                             const PromptMemo& memo) const {
  RETURN_IF_ERROR(CheckChatIsHonoured(*template_, chat, date, prompt.text));
  return PlanChatReply(chat, prompt.text, constraint, template_->reply_format(), *tokenizer_, memo);
}

}  // namespace reprise
