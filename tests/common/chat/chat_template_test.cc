#include "common/chat/chat_template.h"

#include <string>

#include "common/chat/template_date.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using ::absl::StatusCode;

ChatRequest Hello() { return {.messages = {{.role = "user", .content = "Hi"}}}; }

// Shows the request's bytes between « and ».
StatusOr<std::string> Render(ModelFiles::Contents files, const ChatRequest& chat = Hello(),
                             absl::CivilDay date = absl::CivilDay()) {
  ASSIGN_OR_RETURN(const auto chat_template, ChatTemplate::Load(ModelFiles(std::move(files))));
  ASSIGN_OR_RETURN(RenderedChat rendered, chat_template->Render(chat, date));
  for (auto range = rendered.from_request.rbegin(); range != rendered.from_request.rend();
       ++range) {
    rendered.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return rendered.text;
}

ModelFiles::Contents InFile(std::string source) {
  return {{"chat_template.jinja", std::move(source)}};
}
ModelFiles::Contents InConfig(std::string json) {
  return {{"tokenizer_config.json", std::move(json)}};
}

ChatRequest WithACall() {
  return {.messages = {{.role = "assistant", .tool_calls = {{"id", "f", R"({"b":1,"a":"x"})"}}}},
          .tools = {R"({"name": "f"})"}};
}

TEST(ChatTemplateTest, IsFoundInEveryPlaceAndTheFileWins) {
  EXPECT_EQ(*Render(InFile("file")), "file");
  EXPECT_EQ(*Render(InConfig(R"({"chat_template": "config"})")), "config");
  EXPECT_EQ(*Render({{"chat_template.json", R"({"chat_template": "json"})"}}), "json");
  EXPECT_EQ(*Render({{"chat_template.jinja", "file"},
                     {"tokenizer_config.json", R"({"chat_template": "config"})"}}),
            "file");
  EXPECT_EQ(*ChatTemplate::Load(ModelFiles(InConfig(R"({"chat_template": null})"))), nullptr);
}

TEST(ChatTemplateTest, NamedTemplatesAreChosenByWhetherThereAreTools) {
  for (const std::string named :
       {R"([{"name": "rag", "template": "{%"}, {"name": "tool_use", "template": "tools"},
            {"template": "plain", "name": "default"}])",
        R"({"default": "plain", "tool_use": "tools"})"}) {
    const ModelFiles::Contents files = InConfig(R"({"chat_template": )" + named + "}");
    EXPECT_EQ(*Render(files), "plain");
    EXPECT_EQ(*Render(files, WithACall()), "tools");
  }
  EXPECT_THAT(Render(InConfig(R"({"chat_template": [{"name": "rag", "template": ""}]})")),
              FailsWith(StatusCode::kInvalidArgument, "one named \"default\""));
}

TEST(ChatTemplateTest, TokensMayBeStringsObjectsOrNull) {
  const auto with_bos = [](const std::string& json, const std::string& map = "{}") {
    return Render({{"chat_template.jinja", "[{{ bos_token }}]"},
                   {"tokenizer_config.json", R"({"bos_token": )" + json + "}"},
                   {"special_tokens_map.json", map}});
  };
  EXPECT_EQ(*with_bos(R"("<s>")"), "[<s>]");
  EXPECT_EQ(*with_bos(R"({"lstrip": false, "content": "<s>"})"), "[<s>]");
  EXPECT_EQ(*with_bos("null"), "[]");
  EXPECT_EQ(*with_bos("null", R"({"bos_token": "<m>"})"), "[<m>]");
  EXPECT_THAT(with_bos("7"), FailsWith(StatusCode::kInvalidArgument, "bos_token is 7"));
}

TEST(ChatTemplateTest, ABrokenTemplateFailsOnLoadingWithItsFileAndLine) {
  EXPECT_THAT(ChatTemplate::Load(ModelFiles(InFile("\n{% for %}"))),
              FailsWith(StatusCode::kInvalidArgument, "chat_template.jinja: line 2"));
  EXPECT_THAT(ChatTemplate::Load(ModelFiles(InFile("caf\xE9"))),
              FailsWith(StatusCode::kInvalidArgument, "byte 3 is not UTF-8"));
  EXPECT_THAT(ChatTemplate::Load(
                  ModelFiles(InConfig(R"({"chat_template": {"default": "", "tool_use": "{{"}})"))),
              FailsWith(StatusCode::kInvalidArgument,
                        "tool_use template in tokenizer_config.json: line 1"));
}

TEST(ChatTemplateTest, ByteOrderMarksAndCrlfChangeNothing) {
  EXPECT_EQ(*Render(InFile("\xEF\xBB\xBF{% if true %}\r\na\r\nb{% endif %}\r\n")), "a\nb");
}

TEST(ChatTemplateTest, AllThatTheRequestChoseIsMarkedAndItsRolesAreNot) {
  ChatRequest chat = WithACall();
  chat.messages[0].reasoning = "r";
  chat.messages.push_back({.role = "tool", .content = "c", .name = "n", .tool_call_id = "id"});
  chat.messages.push_back({.role = "developer", .content = "d"});
  chat.template_arguments = R"({"extra": {"k": "v"}})";
  EXPECT_EQ(*Render(InFile("{{ messages | tojson }}{{ tools }}{{ extra }}"), chat),
            R"([{"role": "assistant", "content": "", "reasoning_content": "«r»", "tool_calls": )"
            R"([{"id": "«id»", "type": "function", "function": {"name": "«f»", "arguments": )"
            R"({"«b»": 1, "«a»": "«x»"}}}]}, )"
            R"({"role": "tool", "content": "«c»", "name": "«n»", "tool_call_id": "«id»"}, )"
            R"({"role": "system", "content": "«d»"}][{'«name»': '«f»'}]{'«k»': '«v»'})");
}

TEST(ChatTemplateTest, ATemplateThatNeedsArgumentsAsTextAndNoContentGetsThem) {
  EXPECT_EQ(*Render(InFile("{% for m in messages if m.content is none %}"
                           "{{ '>' + m.tool_calls[0].function.arguments }}{% endfor %}"),
                    WithACall()),
            R"(>«{"b":1,"a":"x"}»)");
}

TEST(ChatTemplateTest, BadChatsAreRefusedByField) {
  const std::pair<ChatRequest, std::string_view> cases[] = {
      {{}, "messages is empty"},
      {{.messages = {{.role = "end", .content = ""}}}, "messages[0].role is \"end\""},
      {{.messages = {{.role = "user"}}}, "messages[0].content is missing"},
      {{.messages = {{.role = "user", .content = "", .tool_calls = {{}}}}},
       "messages[0].tool_calls"},
      {{.messages = {{.role = "assistant", .tool_calls = {{}}}}}, "tool_calls[0] has no name"},
      {{.messages = {{.role = "assistant", .tool_calls = {{"", "f", "{"}}}}},
       "messages[0].tool_calls[0].arguments: not valid JSON"},
      {{.messages = Hello().messages, .tools = {"{}", "[]"}}, "tools[1] is []"},
      {{.messages = Hello().messages, .template_arguments = R"({"messages": 1})"}, "'messages'"},
      {{.messages = Hello().messages, .template_arguments = std::string(65, '[')}, "64 deep"},
      {Hello(), "line 1: no users"},
  };
  for (const auto& [chat, message] : cases) {
    EXPECT_THAT(Render(InFile("{{ raise_exception('no users') }}"), chat),
                FailsWith(StatusCode::kInvalidArgument, message));
  }
}

TEST(ChatTemplateTest, JsonValuesAreLimitedAcrossTheWholeChat) {
  std::string tool = R"({"a": [0)";
  for (int i = 0; i < 100'000; ++i) tool += ",0";
  tool += "]}";
  ChatRequest chat = {.messages = Hello().messages, .tools = {tool, tool}};
  EXPECT_OK(Render(InFile(""), chat));
  chat.template_arguments = tool;
  EXPECT_THAT(Render(InFile(""), chat),
              FailsWith(StatusCode::kInvalidArgument, "more than 262144 values"));
}

TEST(TemplateDateTest, FollowsUtcAcrossMidnightUnlessPinned) {
  const auto seen_at = [](const TemplateDate& date, absl::Time now) {
    return *Render(InFile("{{ strftime_now('%d %b %Y %H:%M') }}"), Hello(), date.At(now));
  };
  // One second before midnight in UTC, when Tokyo's day has long begun.
  const absl::Time late =
      absl::FromCivil(absl::CivilSecond(2031, 1, 1, 8, 59, 59), absl::FixedTimeZone(9 * 3600));
  EXPECT_EQ(seen_at({}, late), "31 Dec 2030 00:00");
  EXPECT_EQ(seen_at({}, late + absl::Seconds(1)), "01 Jan 2031 00:00");
  ASSERT_OK_AND_ASSIGN(const TemplateDate pinned, TemplateDate::Parse("2024-02-29"));
  EXPECT_EQ(seen_at(pinned, late), "29 Feb 2024 00:00");
  EXPECT_EQ(seen_at(pinned, late + absl::Seconds(1)), "29 Feb 2024 00:00");
  for (const std::string_view bad : {"2023-02-29", "2024-2-9", "today", "2024-02-29T01"}) {
    EXPECT_THAT(TemplateDate::Parse(bad), FailsWith(StatusCode::kInvalidArgument, bad));
  }
}

}  // namespace
}  // namespace reprise
