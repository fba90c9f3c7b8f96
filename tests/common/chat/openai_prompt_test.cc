#include "common/chat/openai_prompt.h"

#include <nlohmann/json.hpp>

#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

StatusOr<ChatRequest> ChatOf(std::string_view body) { return ReadOpenAiChat(*ParseJson(body)); }

StatusOr<CompletionPrompt> PromptOf(const std::string& json) {
  return ReadOpenAiPrompt(*ParseJson(R"({"prompt": )" + json + "}"));
}

TEST(OpenAiChatTest, ReadsEveryMemberThatShapesThePrompt) {
  ASSERT_OK_AND_ASSIGN(const ChatRequest chat, ChatOf(R"({
    "messages": [
      {"role": "developer", "name": "n",
       "content": [{"type": "text", "text": "a"}, {"text": "b", "type": "text"}]},
      {"role": "assistant", "reasoning_content": "r", "tool_calls": [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{ \"x\": 1}"}},
        {"function": {"name": "g", "arguments": {"y": 2}}}]},
      {"role": "tool", "content": "c", "tool_call_id": "1"}],
    "tools": [{"function": {"name": "f"}, "type": "function"}],
    "reasoning_effort": "low",
    "chat_template_kwargs": {"enable_thinking": false, "add_generation_prompt": false}})"));
  const ChatRequest expected = {
      .messages = {{.role = "developer", .content = "ab", .name = "n"},
                   {.role = "assistant",
                    .reasoning = "r",
                    .tool_calls = {{"1", "f", R"({ "x": 1})"}, {"", "g", R"({"y":2})"}}},
                   {.role = "tool", .content = "c", .tool_call_id = "1"}},
      .tools = {R"({"function":{"name":"f"},"type":"function"})"},
      .template_arguments = R"({"enable_thinking":false,"reasoning_effort":"low"})",
      .add_generation_prompt = false};
  EXPECT_EQ(chat, expected);
}

TEST(OpenAiChatTest, NullMeansUnset) {
  EXPECT_EQ(*ChatOf(R"({"messages": [{"role": "assistant", "content": null, "name": null,
                        "tool_calls": null, "function_call": null, "audio": null}], "tools": null,
                        "tool_choice": null, "chat_template_kwargs": null, "functions": null})"),
            *ChatOf(R"({"messages": [{"role": "assistant"}]})"));
}

TEST(OpenAiChatTest, ToolChoiceNoneHidesTheTools) {
  EXPECT_THAT(
      ChatOf(R"({"messages": [], "tools": [{"function": {"name": "f"}}], "tool_choice": "none"})")
          ->tools,
      ::testing::IsEmpty());
}

TEST(OpenAiChatTest, BadMembersAreNamedByPath) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"[]", "messages is missing"},
      {R"({"messages": "a"})", R"(messages is "a", and must be a list)"},
      {R"({"messages": [1]})", "messages[0] is 1"},
      {R"({"messages": [{}]})", "messages[0].role is missing"},
      {R"({"messages": [{"role": 1}]})", "messages[0].role is 1"},
      {R"({"messages": [{"role": "user", "content": 2}]})", "messages[0].content is 2"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})",
       R"(messages[0].content[0].type is "image_url")"},
      {R"({"messages": [{"role": "user", "content": [{"type": "text"}]}]})",
       "messages[0].content[0].text is missing"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]})",
       "messages[0].tool_calls[0].function.name is missing"},
      {R"({"messages": [], "tools": [{"type": "custom"}]})", R"(tools[0].type is "custom")"},
      {R"({"messages": [], "chat_template_kwargs": []})", "chat_template_kwargs is []"},
      {R"({"messages": [], "continue_final_message": 1})", "continue_final_message is 1"},
  };
  for (const auto& [body, message] : cases) {
    EXPECT_THAT(ChatOf(body), FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(OpenAiPromptTest, IsATextOrIdsAloneOrInAList) {
  EXPECT_EQ(*PromptOf(R"("a")"), CompletionPrompt("a"));
  EXPECT_EQ(*PromptOf(R"(["a"])"), CompletionPrompt("a"));
  EXPECT_EQ(*PromptOf("[1, 2]"), CompletionPrompt(std::vector<TokenId>{1, 2}));
  EXPECT_EQ(*PromptOf("[[1, 2]]"), CompletionPrompt(std::vector<TokenId>{1, 2}));
  const std::pair<std::string, std::string_view> cases[] = {
      {"null", "prompt is missing"},  {"1", "prompt is 1"},
      {"[1, -1]", "prompt[1] is -1"}, {"[4294967297]", "prompt[0] is 4294967297"},
      {"[1.5]", "prompt[0] is 1.5"},  {R"(["a", "b"])", "a batch of 2"}};
  for (const auto& [json, message] : cases) {
    EXPECT_THAT(PromptOf(json), FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

}  // namespace
}  // namespace reprise
