#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "common/reply/json_reader.h"
#include "common/reply/value_types.h"
#include "tests/common/reply/parse_reply.h"

namespace reprise {
namespace {

std::vector<Tool> Tools() {
  return *ReadTools(
      {R"({"type": "function", "function": {"name": "f", "parameters": {"properties": {
      "text": {"type": "string"}, "count": {"type": "integer"}, "choice": {"enum": ["1", "2"]},
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "list": {"type": "array"}}}}})",
       R"({"name": "g"})"});
}

ReplyParser Thinking(std::string_view format, ReplyStart start = ReplyStart::kFresh,
                     const AnswerParser::Options& options = {}) {
  return MakeParser(*ReplyFormatNamed(format), start, Tools(), options);
}

// "reasoning|text|name(arguments)...", having checked that no way of cutting the reply matters.
std::string Parsed(const ReplyParser& parser, std::string_view reply) {
  const ParsedReply parts = ParseReply(parser, {reply});
  std::vector<std::string_view> bytes;
  bytes.reserve(reply.size());
  for (size_t at = 0; at < reply.size(); ++at) bytes.push_back(reply.substr(at, 1));
  EXPECT_EQ(ParseReply(parser, bytes), parts) << reply;
  std::string summary = fmt::format("{}|{}|", parts.reasoning, parts.answer.text);
  for (const CallPiece& call : parts.answer.calls) {
    summary += fmt::format("{}({})", call.name, call.arguments);
  }
  return summary;
}

std::string GlmCall(std::string_view key, std::string_view value) {
  return fmt::format("<tool_call>f<arg_key>{}</arg_key><arg_value>{}</arg_value></tool_call>", key,
                     value);
}

TEST(ReplyParserTest, ReasoningIsOpenedByTheReplyOrByThePrompt) {
  const ReplyParser parser = Thinking("hermes");
  EXPECT_EQ(Parsed(parser, "<think>\na\n\nb\n</think>\n\nc \n"), "a\n\nb|c \n|");
  EXPECT_EQ(Parsed(parser, "\n<think></think>c"), "|c|");
  EXPECT_EQ(Parsed(parser, "<think>cut </thi"), "cut </thi||");
  EXPECT_EQ(Parsed(Thinking("glm", ReplyStart::kReasoningOpened), " a</think>b"), "a|b|");
  EXPECT_EQ(Parsed(Thinking("glm", ReplyStart::kInReasoning), " a</think>b"), " a|b|");
  EXPECT_EQ(Parsed(Thinking("glm", ReplyStart::kReasoningClosed), "\na</think>b"), "|a</think>b|");
  EXPECT_EQ(Parsed(Thinking("glm", ReplyStart::kInAnswer), " <think>a"), "| <think>a|");
}

TEST(ReplyParserTest, TextWithoutMarksIsUnchanged) {
  for (const CallFormat& format : CallFormats()) {
    const ReplyStart start =
        format.reasoning->has_headers() ? ReplyStart::kInAnswer : ReplyStart::kFresh;
    for (const std::string text : {"", " \n", " a <think> b\n", "<thin", "x <tool_", "{a} "}) {
      EXPECT_EQ(Parsed(Thinking(format.name, start), text), "|" + text + "|") << format.name;
    }
  }
}

TEST(ReplyParserTest, MarksAreTextUnlessTheModelThinksOrHasTools) {
  const std::string reply = R"(<think>a</think> <tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(Parsed(ReplyParser(), reply), "|" + reply + "|");
  EXPECT_FALSE(ReplyParser().IsMark("<tool_call>"));
  EXPECT_TRUE(Thinking("hermes").IsMark("<tool_call>"));
  EXPECT_FALSE(Thinking("hermes").IsMark("<|im_end|>"));
}

TEST(ReplyParserTest, ABoundAnswerHoldsNoCalls) {
  const ReplyParser parser = Thinking("glm", ReplyStart::kFresh, {.is_calls_or_text = true});
  const std::string text = R"({"a": "<tool_call>g</tool_call>"})";
  EXPECT_EQ(Parsed(parser, text), "|" + text + "|");
  EXPECT_EQ(Parsed(parser, "\n<tool_call>g</tool_call>\n<tool_call>g</tool_call>"), "||g({})g({})");
}

TEST(ReplyParserTest, HeadersSayWhatEachMessageIs) {
  const auto parsed = [](const std::vector<std::string>& messages) {
    std::string reply;
    for (const std::string& message : messages) {
      reply += (reply.empty() ? "" : "<|end|><|start|>assistant") + message;
    }
    return Parsed(Thinking("gpt-oss"), reply);
  };
  const std::string thought = "<|channel|>analysis<|message|>a";
  EXPECT_EQ(parsed({thought, thought, "<|channel|>commentary<|message|>b",
                    "<|channel|>final <|constrain|>json<|message|>{}"}),
            "a\na|b\n{}|");
  for (const std::string header :
       {" to=functions.g<|channel|>commentary json",
        "<|channel|>commentary to=functions.g <|constrain|>json",
        "<|channel|>analysis to=functions.g", " to=g<|channel|>commentary"}) {
    EXPECT_EQ(parsed({header + "<|message|>{}"}), "||g({})");
    EXPECT_EQ(parsed({thought, "<|channel|>commentary<|message|>b", header + "<|message|>{}"}),
              "a|b|g({})");
  }
  EXPECT_EQ(parsed({thought, "<|channel|>fin"}), "a||");
  EXPECT_EQ(parsed({"No header"}), "|No header|");
}

TEST(ReplyParserTest, HermesCalls) {
  const ReplyParser parser = Thinking("hermes");
  EXPECT_EQ(
      Parsed(
          parser,
          "<think>r</think>\n\nSure.\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
          "{\"b\": 1, \"a\": [2]}}\n</tool_call>\n<tool_call>\n{\"name\": \"g\"}\n</tool_call>\n"),
      R"(r|Sure.|f({"b":1,"a":[2]})g({}))");
  EXPECT_EQ(
      Parsed(parser,
             R"(<tool_call>{"arguments": {"a": "\"</tool_call>\\"}, "name": "f"}</tool_call>)"),
      R"(||f({"a":"\"</tool_call>\\"}))");
  EXPECT_EQ(
      Parsed(parser, R"(a <tool_call>{"name": "f", "arguments": "{\"a\": 1}"}</tool_call> b)"),
      R"(|a b|f({"a":1}))");
  EXPECT_EQ(Parsed(parser, R"(<tool_call>{"name": "g"})"), "||g({})");
  EXPECT_EQ(Parsed(parser, R"(<think><tool_call>{"name": "g"}</tool_call></think>)"),
            R"(<tool_call>{"name": "g"}</tool_call>||)");
}

TEST(ReplyParserTest, LlamaCalls) {
  const ReplyParser parser = Thinking("llama");
  EXPECT_EQ(Parsed(parser, R"(<|python_tag|>{"name": "g", "parameters": {}})"), "||g({})");
  EXPECT_EQ(Parsed(parser, R"( {"name": "f", "parameters": {"text": "}"}}; {"name": "g"})"),
            R"(||f({"text":"}"})g({}))");
  for (const std::string text : {R"({"name": "Ann", "age": 3})", R"(Say {"name": "g"})",
                                 R"({"a": 1} {"name": "g"})", R"({"name": "g", "par)"}) {
    EXPECT_EQ(Parsed(parser, text), "|" + text + "|");
  }
}

TEST(ReplyParserTest, GlmCallsTakeTheirTypesFromTheSchema) {
  const ReplyParser parser = Thinking("glm");
  const auto argument = [&](std::string_view key, std::string_view value) {
    return Parsed(parser, GlmCall(key, value));
  };
  EXPECT_EQ(argument("count", "2"), R"(||f({"count":2}))");
  EXPECT_EQ(argument("count", "two"), R"(||f({"count":"two"}))");
  EXPECT_EQ(argument("text", "2"), R"(||f({"text":"2"}))");
  EXPECT_EQ(argument("text", " \"a\n</tool_call>"), R"(||f({"text":" \"a\n</tool_call>"}))");
  EXPECT_EQ(argument("choice", "1"), R"(||f({"choice":"1"}))");
  EXPECT_EQ(argument("maybe", "null"), R"(||f({"maybe":null}))");
  EXPECT_EQ(argument("maybe", "true"), R"(||f({"maybe":"true"}))");
  EXPECT_EQ(argument("maybe", "None"), R"(||f({"maybe":"None"}))");
  EXPECT_EQ(argument("list", R"(['a\'', True, None])"), R"(||f({"list":["a'",true,null]}))");
  EXPECT_EQ(argument("unlisted", R"({"a": [1]})"), R"(||f({"unlisted":{"a":[1]}}))");
  EXPECT_EQ(
      Parsed(
          parser,
          "a\n<tool_call>f\n<arg_key>count</arg_key>\n<arg_value>1</arg_value>\n"
          "<arg_key>text</arg_key>\n<arg_value></arg_value>\n</tool_call><tool_call>g</tool_call>"),
      R"(|a|f({"count":1,"text":""})g({}))");
}

TEST(ReplyParserTest, NumbersKeepTheModelsDigitsInEveryFormat) {
  const std::string numbers[] = {"89014103211118510720",
                                 "-9223372036854775809",
                                 "1.000000000000000001",
                                 "1.50",
                                 "1E2",
                                 "-0",
                                 "1e-400",
                                 std::string(617, '7')};
  for (const std::string& number : numbers) {
    const std::string arguments = fmt::format(R"({{"count":{0},"more":[{0}]}})", number);
    const std::pair<std::string_view, std::string> calls[] = {
        {"llama", R"({"name": "f", "parameters": )" + arguments + "}"},
        {"hermes", R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}"},
        {"glm", fmt::format("<tool_call>f<arg_key>count</arg_key><arg_value>{0}</arg_value>"
                            "<arg_key>more</arg_key><arg_value>[{0}]</arg_value></tool_call>",
                            number)}};
    for (const auto& [format, call] : calls) {
      EXPECT_EQ(Parsed(Thinking(format), call), "||f(" + arguments + ")");
    }
  }
  EXPECT_EQ(Parsed(Thinking("hermes"), R"(<tool_call>{"name": "f", "arguments": "{\"a\": 1.10}"})"),
            R"(||f({"a":1.10}))");
  EXPECT_EQ(Parsed(Thinking("glm"),
                   "<tool_call>f<arg_key>text</arg_key><arg_value>1.10</arg_value></tool_call>"),
            R"(||f({"text":"1.10"}))");
}

TEST(ReplyParserTest, AValueTooDeepToBeSentBackIsGivenAsAString) {
  for (const int depth : {kDefaultJsonDepth - 1, kDefaultJsonDepth}) {
    const std::string value = std::string(depth, '[') + std::string(depth, ']');
    const std::string quote = depth < kDefaultJsonDepth ? "" : "\"";
    EXPECT_EQ(Parsed(Thinking("glm"), "<tool_call>g<arg_key>k</arg_key><arg_value>" + value +
                                          "</arg_value></tool_call>"),
              fmt::format(R"(||g({{"k":{0}{1}{0}}}))", quote, value));
  }
}

TEST(ReplyParserTest, AMalformedOrUnfinishedCallIsGivenAsText) {
  const std::pair<std::string_view, std::string> cases[] = {
      {"hermes", "a\n<tool_call>{oops}</tool_call>\nb"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"a": "b\)"},
      {"glm", "<tool_call>f<arg_key>a</arg_key></tool_call>"},
      {"glm", "<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value>"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"a": "\ud800x"}}</tool_call>)"},
      {"hermes", R"(<tool_call>{"name": "f", "arguments": {"a": 01,}}</tool_call>)"},
      {"granite", R"(<|tool_call|>[])"},
      {"gemma", R"(<|tool_call>call:f{a,b:1}<tool_call|>)"},
      {"glm", "<tool_call></tool_call>"}};
  for (const auto& [format, text] : cases)
    EXPECT_EQ(Parsed(Thinking(format), text), "|" + text + "|");
}

TEST(ReplyParserTest, StringsAreRespeltAsCompactJson) {
  EXPECT_EQ(
      Parsed(Thinking("mistral"), "[TOOL_CALLS]f[ARGS]{\"a\": \"\\u00e9\\ud83e\\uddad\\/\n\"}"),
      R"(||f({"a":"é🦭/\n"}))");
}

TEST(ReplyParserTest, PartsComeAsSoonAsTheyAreCertain) {
  ReplyParser parser = Thinking("glm");
  ParsedReply parts;
  FeedPiece(parser, "<think>a <b", parts);
  EXPECT_EQ(parts.reasoning, "a <b");
  FeedPiece(parser, "</think>c <tool", parts);
  EXPECT_EQ(parts.answer.text, "c");
  FeedPiece(parser, "_call>g</tool_call>", parts);
  EXPECT_EQ(parts.answer.calls.size(), 1);
  EXPECT_EQ(parser.answer.whole_calls(), 1);
}

TEST(ReplyParserTest, ALongValueStreamsOnceItsTypeIsClear) {
  const std::string words = "So " + std::string(kBytesBeforeACallStreams, 'o');
  const std::string cases[][3] = {{"text", words, "\"" + words},
                                  {"maybe", words, "\"" + words},
                                  {"maybe", "[\"" + words, "\"[\\\"" + words},
                                  {"list", "[1, \"" + words, "[1,\"" + words}};
  for (const auto& [key, written, given] : cases) {
    ReplyParser parser = Thinking("glm");
    ParsedReply parts;
    FeedPiece(parser, fmt::format("<tool_call>f<arg_key>{}</arg_key><arg_value>{}", key, written),
              parts);
    ASSERT_EQ(parts.answer.calls.size(), 1) << written;
    EXPECT_EQ(parts.answer.calls[0].arguments, fmt::format(R"({{"{}":{})", key, given));
  }
}

TEST(ReplyParserTest, ALongCallThatIsSpoiltNeverLooksWhole) {
  const std::string arguments = fmt::format(R"({{"a":"{}")", std::string(70, 'o'));
  const std::string start = R"(<tool_call>{"name": "f", "arguments": )" + arguments;
  EXPECT_EQ(Parsed(Thinking("hermes"), start + " oops"), "|oops|f(" + arguments + ")");
  EXPECT_EQ(Parsed(Thinking("hermes"), start + "}"), "||f(" + arguments + ")");
  EXPECT_EQ(ParseReply(Thinking("hermes"), {start + "}"}).whole_calls, 0);
  const std::string list = fmt::format(R"(["{}")", std::string(70, 'o'));
  EXPECT_EQ(Parsed(Thinking("glm"), GlmCall("list", list + "€")),
            R"(|€</arg_value></tool_call>|f({"list":)" + list + ")");
}

TEST(ReplyParserTest, EveryStartOfAValueCanBeFinished) {
  const std::string json = R"({"a":[1,{"b":"c\"\u00e9"},[],true],"d":{"e":-1.5e3},"f":null})";
  for (size_t size = 1; size <= json.size(); ++size) {
    const std::optional<std::string> finished = FinishedJson(json.substr(0, size));
    ASSERT_TRUE(finished && ParseJson(*finished).ok()) << json.substr(0, size);
  }
  EXPECT_EQ(FinishedJson(R"({"a": ["b)"), R"({"a":["b"]})");
  EXPECT_EQ(FinishedJson(R"({"a": ])"), std::nullopt);
  EXPECT_EQ(FinishedJson("{} {"), std::nullopt);
}

TEST(ReplyParserTest, TypesComeFromTheWholeSchema) {
  const ArgumentTypes types(*ParseJson(R"({
      "$ref": "#/$defs/a~1b", "allOf": [{"properties": {"both": {"description": "Nothing"}}}],
      "additionalProperties": {"type": "boolean"},
      "$defs": {"text": {"type": ["string", "null"]}, "loop": {"$ref": "#/$defs/loop"},
        "a/b": {"properties": {
          "both": {"allOf": [{"$ref": "#/$defs/text"}, {"enum": ["1", 2]}]},
          "either": {"oneOf": [{"const": null}, {"$ref": "#/$defs/a~1b/properties/both/allOf/1"}]},
          "nullable": {"type": "array", "nullable": true},
          "loop": {"$ref": "#/$defs/loop"}, "lost": {"$ref": "#/nowhere"}}}}})"));
  EXPECT_EQ(types.Of("both"), kStringType);
  EXPECT_EQ(types.Of("either"), kNullType | kStringType | kIntegerType);
  EXPECT_EQ(types.Of("nullable"), kArrayType | kNullType);
  EXPECT_EQ(types.Of("loop"), kAnyType);
  EXPECT_EQ(types.Of("lost"), kAnyType);
  EXPECT_EQ(types.Of("unlisted"), kBooleanType);
}

TEST(ReplyParserTest, CallIdsRepeatOnlyForAnEqualRequest) {
  std::set<std::string> ids;
  for (const std::string_view prompt : {"one", "two", "one"}) {
    const ParsedReply parts = ParseReply(Thinking("glm", ReplyStart::kFresh, {.prompt = prompt}),
                                         {"<tool_call>g</tool_call><tool_call>g</tool_call>"});
    for (const CallPiece& call : parts.answer.calls) ids.insert(call.id);
  }
  EXPECT_EQ(ids.size(), 4);
}

TEST(ReplyParserTest, WhatIsNoCallIsNeverLost) {
  std::mt19937 random(1);
  for (const CallFormat& format : CallFormats()) {
    const TagMarks& tags = format.tags;
    const std::vector<std::string_view> fragments = {format.list_open,
                                                     format.call_open,
                                                     format.id_open,
                                                     format.arguments_open,
                                                     format.quote,
                                                     format.call_close,
                                                     format.list_close,
                                                     tags.key_open,
                                                     tags.key_close,
                                                     tags.value_open,
                                                     tags.value_close,
                                                     R"({"name":"g"})",
                                                     "{}",
                                                     "\"",
                                                     "\\",
                                                     "{",
                                                     ";",
                                                     "<",
                                                     " ",
                                                     "\n",
                                                     "g"};
    const ReplyParser parser = MakeParser({&format}, ReplyStart::kFresh, Tools());
    for (int round = 0; round < 300; ++round) {
      std::string reply = fmt::format("{}{}", format.list_open, format.call_open);
      for (size_t count = random() % 8; count > 0; --count) {
        reply += fragments[random() % fragments.size()];
      }
      const AnswerParts parts = ParseReply(parser, {reply}).answer;
      EXPECT_TRUE(!parts.calls.empty() || parts.text == reply) << reply;
      for (const CallPiece& call : parts.calls)
        EXPECT_TRUE(ParseJson(call.arguments).ok()) << reply;
    }
  }
}

}  // namespace
}  // namespace reprise
