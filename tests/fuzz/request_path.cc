#include "tests/fuzz/request_path.h"

#include <algorithm>
#include <cmath>

#include "common/checkpoint/model_files.h"
#include "common/text/tokenizer.h"
#include "scheduler/request/prompt_maker.h"
#include "scheduler/request/resolve.h"
#include "tests/fuzz/byte_tokenizer.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

constexpr int kVocabulary = 400;
constexpr int kContext = 1000;

// Prints all that a chat can carry, and two special tokens for each message.
constexpr std::string_view kTemplate = R"(
  {{- tools | tojson }}{{ note }}
  {%- for message in messages -%}
    <s>{{ message.role }}{{ message.name }}{{ message.tool_call_id }}
    <think>{{ message.reasoning_content }}</think>{{ message.content | trim }}
    {%- for call in message.tool_calls -%}
      <tool_call>{{ call.function | tojson }}</tool_call>{{ call.id }}
    {%- endfor -%}
    </s>
  {%- endfor %})";

const ServedModel& Model() {
  static const auto model = *ServedModel::Create(
      ModelFiles({{std::string(kTokenizerFile), ByteTokenizerJson(R"(\w+)", /*nfc=*/true)},
                  {std::string(kChatTemplateFile), std::string(kTemplate)}}),
      kVocabulary, {});
  return *model;
}

StatusOr<std::pair<Prompt, ReplyPlan>> MakePrompt(v1::GenerateRequest request) {
  PromptMaker maker({}, TemplateDate(), /*memo_bytes=*/0);
  ASSIGN_OR_RETURN(const absl::CivilDay date, maker.DateOf(request.template_date()));
  ASSIGN_OR_RETURN(auto made, maker.ForReply(request, date, Model(), "tenant", kContext));
  const Prompt& prompt = made.first;
  if (!request.has_chat() || request.chat().continue_final_message()) return made;
  const auto is_special = [](TokenId id) { return Model().prompts->tokenizer().IsSpecial(id); };
  REPRISE_CHECK(std::ranges::count_if(prompt.tokens, is_special) ==
                2 * request.chat().messages_size());
  return made;
}

void CheckRunnable(const v1::WorkerGenerateRequest& request) {
  const auto is_id = [](TokenId id) { return id >= 0 && id < kVocabulary; };
  REPRISE_CHECK(std::ranges::all_of(request.prompt(), is_id) &&
                std::ranges::all_of(request.stop_token_ids(), is_id));
  REPRISE_CHECK(request.prompt_size() > 0 &&
                request.max_tokens() >= (request.score_from() > 0 ? 0 : 1) &&
                request.max_tokens() <= kContext - request.prompt_size());
  const v1::ResolvedSampling& sampling = request.sampling();
  for (const float value :
       {sampling.temperature(), sampling.top_p(), sampling.min_p(), sampling.repetition_penalty(),
        std::abs(sampling.presence_penalty()), std::abs(sampling.frequency_penalty())}) {
    REPRISE_CHECK(std::isfinite(value) && value >= 0);
  }
  for (const auto& [id, bias] : sampling.logit_bias()) {
    REPRISE_CHECK(is_id(id) && std::isfinite(bias));
  }
  // Protobuf would refuse to read a string that is not UTF-8.
  REPRISE_CHECK(v1::WorkerGenerateRequest().ParseFromString(request.SerializeAsString()));
}

}  // namespace

void CheckRequestPath(const v1::GenerateRequest& request) {
  if (IsRefusal(CheckRequest(request, {}))) return;
  const auto made = MakePrompt(request);
  if (IsRefusal(made.status())) return;
  const auto resolved =
      ResolveRequest(request, made->first.tokens, made->second, Model(), kContext);
  if (!IsRefusal(resolved.status())) CheckRunnable(*resolved);
}

}  // namespace reprise
