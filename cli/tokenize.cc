#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "absl/time/clock.h"
#include "cli/commands.h"
#include "common/base/json_fields.h"
#include "common/chat/openai_prompt.h"
#include "common/chat/prompt_builder.h"
#include "common/chat/template_date.h"
#include "common/checkpoint/own_template.h"
#include "common/flags/flag_set.h"
#include "common/hub/hub.h"
#include "common/text/stream_decoder.h"
#include "worker/model/families/families.h"

namespace reprise::cli {
namespace {

StatusOr<Prompt> PromptOfIds(const Tokenizer& tokenizer, std::vector<TokenId> ids) {
  StreamDecoder decoder(tokenizer, /*keep_special=*/true);
  std::string text;
  for (const TokenId id : ids) {
    if (id < 0 || id >= tokenizer.vocab_size()) {
      return InvalidArgument("prompt has the id {}; ids run from 0 to {}", id,
                             tokenizer.vocab_size() - 1);
    }
    text += decoder.Push(id);
  }
  return Prompt{text + decoder.Finish(), std::move(ids)};
}

StatusOr<Prompt> PromptOfBody(const PromptBuilder& builder, const Json& body,
                              const TemplateDate& dates) {
  JsonFields fields(body);
  const std::string given_date = fields.String("template_date").value_or("");
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(const absl::CivilDay date, dates.ForRequest(given_date, absl::Now()));
  const auto has = [&](const char* name) { return body.contains(name) && !body[name].is_null(); };
  if (has("messages")) {
    ASSIGN_OR_RETURN(const ChatRequest chat, ReadOpenAiChat(body));
    return builder.FromChat(chat, date);
  }
  if (!has("prompt")) return InvalidArgument(R"(the body has neither "messages" nor "prompt")");
  ASSIGN_OR_RETURN(CompletionPrompt prompt, ReadOpenAiPrompt(body));
  if (auto* text = std::get_if<std::string>(&prompt)) return builder.FromText(std::move(*text));
  return PromptOfIds(builder.tokenizer(), std::get<std::vector<TokenId>>(std::move(prompt)));
}

}  // namespace

Status RunTokenize(Arguments arguments) {
  std::string model;
  std::string pinned_date;
  std::filesystem::path chat_template;
  FlagSet flags(
      "reprise tokenize",
      "Reads the JSON body of a chat-completions or completions request on standard input,\n"
      R"(and prints {"prompt": "...", "tokens": [...]}. Needs no weights and no service.)");
  flags.Add("model", &model, "A checkpoint's folder, or its name on the Hugging Face hub");
  flags.Add("chat-template", &chat_template, "A Jinja template in place of the model's");
  flags.Add("template-date", &pinned_date,
            "The date that chat templates see, as YYYY-MM-DD; by default today in UTC");
  flags.ParseOrExit(arguments);
  if (model.empty()) flags.ExitWithUsageError("--model is missing");
  const StatusOr<TemplateDate> date = TemplateDate::Parse(pinned_date);
  if (!date.ok()) flags.ExitWithUsageError(MessageOf(date.status()));

  ASSIGN_OR_RETURN(const auto folder, ResolveModel(model, ModelParts::kTextFiles, CheckModelSpec));
  ASSIGN_OR_RETURN(const ModelFiles files, ReadWithChatTemplate(folder, chat_template));
  ASSIGN_OR_RETURN(const auto builder, PromptBuilder::Create(files));

  std::ios::sync_with_stdio(false);
  std::ostringstream input;
  input << std::cin.rdbuf();
  const StatusOr<Json> body = ParseOpenAiBody(input.view());
  RETURN_IF_ERROR(WithContext(body.status(), "standard input"));
  ASSIGN_OR_RETURN(const Prompt prompt, PromptOfBody(*builder, *body, *date));
  Json output = {{"prompt", prompt.text}, {"tokens", prompt.tokens}};
  if (!prompt.template_date.empty()) output["template_date"] = prompt.template_date;
  fmt::print("{}\n", DumpJson(output));
  return OkStatus();
}

}  // namespace reprise::cli
