#include "common/reply/reply_format.h"

#include "common/reply/cursor.h"

namespace reprise {
namespace {

constexpr ReasoningFormat kThink = {.open = "<think>", .close = "</think>"};
constexpr ReasoningFormat kMistralThink = {.open = "[THINK]", .close = "[/THINK]"};
constexpr ReasoningFormat kGemmaThought = {.open = "<|channel>thought", .close = "<channel|>"};
constexpr ReasoningFormat kChannels = {.open = "<|channel|>analysis<|message|>",
                                       .close = "<|end|>",
                                       .next_message = "<|start|>assistant",
                                       .text_open = "<|channel|>final<|message|>",
                                       .header_close = "<|message|>"};

constexpr TagMarks kDsmlTags = {.key_open = "<｜DSML｜parameter name=\"",
                                .key_close = "\"",
                                .value_open = " string=\"false\">",
                                .string_open = " string=\"true\">",
                                .value_close = "</｜DSML｜parameter>\n"};

constexpr CallFormat kCallFormats[] = {
    {.name = "hermes",
     .call_open = "<tool_call>\n",
     .arguments = ArgumentStyle::kJsonWithName,
     .call_close = "\n</tool_call>",
     .separator = "\n",
     .reasoning = &kThink,
     .instruction = "<tool_call>{"},
    {.name = "qwen-xml",
     .call_open = "<tool_call>\n<function=",
     .arguments_open = ">\n",
     .arguments = ArgumentStyle::kTags,
     .tags = {.key_open = "<parameter=",
              .key_close = ">",
              .padding = "\n",
              .value_close = "</parameter>\n",
              .has_python_words = true},
     .call_close = "</function>\n</tool_call>",
     .separator = "\n",
     .reasoning = &kThink},
    {.name = "glm",
     .call_open = "<tool_call>",
     .arguments_open = "\n",
     .arguments = ArgumentStyle::kTags,
     .tags = {.key_open = "<arg_key>",
              .key_close = "</arg_key>",
              .value_open = "\n<arg_value>",
              .value_close = "</arg_value>\n"},
     .call_close = "</tool_call>",
     .separator = "\n",
     .reasoning = &kThink},
    {.name = "name-and-json",
     .call_open = "<tool_call>",
     .arguments_open = " ",
     .call_close = "</tool_call>",
     .separator = "\n",
     .reasoning = &kThink},
    {.name = "mistral",
     .call_open = "[TOOL_CALLS]",
     .id_open = "[CALL_ID]",
     .arguments_open = "[ARGS]",
     .ids = IdStyle::kNineCharacters,
     .reasoning = &kMistralThink},
    {.name = "mistral-list",
     .list_open = "[TOOL_CALLS][",
     .arguments = ArgumentStyle::kJsonWithName,
     .separator = ", ",
     .list_close = "]",
     .ids = IdStyle::kNineCharacters,
     .reasoning = &kMistralThink},
    {.name = "deepseek-v3",
     .list_open = "<｜tool▁calls▁begin｜>",
     .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
     .arguments_open = "\n```json\n",
     .call_close = "\n```<｜tool▁call▁end｜>",
     .separator = "\n",
     .list_close = "<｜tool▁calls▁end｜>",
     .reasoning = &kThink},
    {.name = "deepseek-v3.1",
     .list_open = "<｜tool▁calls▁begin｜>",
     .call_open = "<｜tool▁call▁begin｜>",
     .arguments_open = "<｜tool▁sep｜>",
     .call_close = "<｜tool▁call▁end｜>",
     .list_close = "<｜tool▁calls▁end｜>",
     .reasoning = &kThink},
    {.name = "deepseek-v3.2",
     .list_open = "<｜DSML｜function_calls>\n",
     .call_open = "<｜DSML｜invoke name=\"",
     .arguments_open = "\">\n",
     .arguments = ArgumentStyle::kTags,
     .tags = kDsmlTags,
     .call_close = "</｜DSML｜invoke>\n",
     .list_close = "</｜DSML｜function_calls>",
     .reasoning = &kThink},
    {.name = "kimi",
     .list_open = "<|tool_calls_section_begin|>",
     .call_open = "<|tool_call_begin|>functions.",
     .id_open = ":",
     .arguments_open = "<|tool_call_argument_begin|>",
     .call_close = "<|tool_call_end|>",
     .list_close = "<|tool_calls_section_end|>",
     .ids = IdStyle::kNumbered,
     .reasoning = &kThink},
    {.name = "gemma",
     .call_open = "<|tool_call>call:",
     .quote = "<|\"|>",
     .call_close = "<tool_call|>",
     .reasoning = &kGemmaThought},
    {.name = "phi",
     .list_open = "<|tool_call|>[",
     .arguments = ArgumentStyle::kJsonWithName,
     .separator = ", ",
     .list_close = "]\n<|/tool_call|>",
     .reasoning = &kThink,
     .instruction = "<|/tool|>"},
    {.name = "functools",
     .list_open = "functools[",
     .arguments = ArgumentStyle::kJsonWithName,
     .separator = ", ",
     .list_close = "]",
     .reasoning = &kThink,
     .instruction = "functools["},
    {.name = "granite",
     .list_open = "<|tool_call|>[",
     .arguments = ArgumentStyle::kJsonWithName,
     .separator = ", ",
     .list_close = "]",
     .reasoning = &kThink,
     .instruction = "<|tool_call|>"},
    // Headers vary, and ReasoningSplitter respells each call's like this. A stop id ends the call.
    {.name = "gpt-oss",
     .call_open = "<|channel|>commentary to=functions.",
     .arguments_open = " <|constrain|>json<|message|>",
     .reasoning = &kChannels},
    {.name = "llama",
     .arguments = ArgumentStyle::kJsonWithName,
     .arguments_key = "parameters",
     .separator = "; ",
     .preamble = "<|python_tag|>",
     .reasoning = &kThink},
};

}  // namespace

std::string_view CallFormat::trigger() const {
  return FirstWord(list_open.empty() ? call_open : list_open);
}

std::span<const CallFormat> CallFormats() { return kCallFormats; }

const ReasoningFormat* ReasoningFormatIn(std::string_view source) {
  const auto has = [&](std::string_view mark) {
    return source.find(mark) != std::string_view::npos;
  };
  // Its closing mark is common as the end of a turn.
  if (has(kChannels.open)) return &kChannels;
  for (const ReasoningFormat* format : {&kThink, &kMistralThink, &kGemmaThought}) {
    if (has(format->open) || has(format->close)) return format;
  }
  return nullptr;
}

StatusOr<ReplyFormat> ReplyFormatNamed(std::string_view name) {
  if (name == "none") return ReplyFormat{};
  std::string names;
  for (const CallFormat& format : kCallFormats) {
    if (format.name == name) return ReplyFormat{&format, format.reasoning};
    names += fmt::format("{}, ", format.name);
  }
  return InvalidArgument("--reply-format is '{}', and must be one of {}none", name, names);
}

std::string CallId(IdStyle style, std::string_view tool, int number, std::string_view hash) {
  if (style == IdStyle::kNumbered) return fmt::format("functions.{}:{}", tool, number);
  if (style == IdStyle::kNineCharacters) return std::string(hash.substr(0, 9));
  return fmt::format("call_{}", hash);
}

}  // namespace reprise
