#include "cli/bench/workload.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/trace/trace.h"

namespace reprise::cli {
namespace {

// Common enough to be one token each in any vocabulary.
constexpr std::string_view kPlainWords[] = {
    "time",  "year",  "people", "way",   "day",   "thing", "world", "life",
    "hand",  "part",  "child",  "eye",   "place", "work",  "week",  "case",
    "point", "group", "number", "fact",  "water", "room",  "story", "book",
    "word",  "house", "friend", "power", "game",  "line",  "city",  "light"};

// The engine's output is fixed by the standard, so a seed means the same everywhere.
std::mt19937_64 GeneratorFor(uint64_t seed, int conversation, int turn) {
  std::seed_seq sequence = {seed, seed >> 32, static_cast<uint64_t>(conversation),
                            static_cast<uint64_t>(turn)};
  return std::mt19937_64(sequence);
}

std::string MadeUpWords(std::mt19937_64 random, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    if (i > 0) text += ' ';
    text += kPlainWords[random() % std::size(kPlainWords)];
  }
  return text;
}

void AddMadeUpTokens(std::mt19937_64 random, int64_t count, int vocabulary,
                     v1::GenerateRequest& request) {
  for (int64_t i = 0; i < count; ++i) {
    request.mutable_tokens()->add_ids(static_cast<TokenId>(random() % vocabulary));
  }
}

StatusOr<std::vector<std::string>> ParseQuestion(std::string_view line) {
  ASSIGN_OR_RETURN(const Json question, ParseJson(line));
  const auto turns = question.find("turns");
  if (turns == question.end() || !turns->is_array() || turns->empty() ||
      !std::ranges::all_of(*turns, &Json::is_string)) {
    return InvalidArgument(R"("turns" must be a list of one or more strings)");
  }
  return turns->get<std::vector<std::string>>();
}

}  // namespace

Workload MakeUpChats(const MadeUpChats& shape, int conversations, uint64_t seed,
                     const v1::ModelInfo& model) {
  Workload workload;
  for (int index = 0; index < conversations; ++index) {
    const auto extend = [=, chats = model.accepts_chat(), vocabulary = model.vocabulary()](
                            int turn, const Reply* previous, v1::GenerateRequest& request) {
      const auto system = GeneratorFor(seed, -1, 0);
      const auto message = GeneratorFor(seed, index, turn);
      const int system_words = turn == 0 ? shape.system_words : 0;
      if (chats) {
        if (system_words > 0) AddMessage(request, "system", MadeUpWords(system, system_words));
        if (previous != nullptr) AddReply(request, *previous);
        AddMessage(request, "user", MadeUpWords(message, shape.message_words));
        return;
      }
      AddMadeUpTokens(system, system_words, vocabulary, request);
      if (previous != nullptr) {
        for (const TokenId id : previous->tokens) request.mutable_tokens()->add_ids(id);
      }
      AddMadeUpTokens(message, shape.message_words, vocabulary, request);
    };
    workload.conversations.push_back({.turns = shape.turns, .extend = extend});
  }
  return workload;
}

StatusOr<Workload> ReadQuestions(const std::filesystem::path& path, int conversations) {
  ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  Workload workload;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(content, '\n')) {
    if (std::ssize(workload.conversations) == conversations) break;
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const auto messages = ParseQuestion({line.data(), line.size()});
    RETURN_IF_ERROR(WithContext(messages.status(), fmt::format("{}:{}", path.string(), number)));
    const auto extend = [messages = *messages](int turn, const Reply* previous,
                                               v1::GenerateRequest& request) {
      if (previous != nullptr) AddReply(request, *previous);
      AddMessage(request, "user", messages[turn]);
    };
    workload.conversations.push_back(
        {.turns = static_cast<int>(messages->size()), .extend = extend});
  }
  return workload;
}

StatusOr<Workload> ReadTraceWorkload(const std::filesystem::path& path, int conversations,
                                     const TraceReplay& replay, const v1::ModelInfo& model) {
  ASSIGN_OR_RETURN(std::vector<TraceRequest> trace, ReadTrace(path));
  Workload workload;
  const int64_t block = replay.block_tokens;
  const auto scaled = [&](int64_t tokens) {
    return std::max<int64_t>(1, tokens * block / kTraceBlockTokens);
  };
  for (const TraceRequest& entry : trace) {
    if (std::ssize(workload.conversations) == conversations) break;
    const int64_t prompt = scaled(entry.prompt_tokens);
    const int64_t reply = scaled(entry.reply_tokens);
    if (prompt + reply > model.max_context()) {
      ++workload.too_long;
      continue;
    }
    const auto extend = [=, blocks = entry.blocks, vocabulary = model.vocabulary()](
                            int, const Reply*, v1::GenerateRequest& request) {
      request.set_max_tokens(static_cast<int>(reply));
      for (const auto id : blocks) {
        const int64_t count = std::min(block, prompt - request.tokens().ids_size());
        AddMadeUpTokens(std::mt19937_64(id), count, vocabulary, request);
      }
    };
    workload.conversations.push_back(
        {.start = (entry.arrival - trace.front().arrival) / replay.speed, .extend = extend});
  }
  return workload;
}

}  // namespace reprise::cli
