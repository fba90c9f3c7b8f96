// Usage: tokenizer_bench TOKENIZER_JSON TEXT_FILE [Google Benchmark's flags]
#include <benchmark/benchmark.h>

#include "common/base/file.h"
#include "common/text/segment_memo.h"
#include "common/text/tokenizer.h"

namespace reprise {
namespace {

constexpr int kHistoryTokens = 32'768;

void TimeEncoding(const std::string& name, const Tokenizer& tokenizer, const std::string& text,
                  SegmentMemo* memo = nullptr) {
  benchmark::RegisterBenchmark(name.c_str(), [&tokenizer, text, memo](benchmark::State& state) {
    size_t tokens = 0;
    while (state.KeepRunning()) tokens = tokenizer.Encode(text, {.memo = memo})->size();
    state.counters["tokens"] = static_cast<double>(tokens);
    state.SetBytesProcessed(state.iterations() * std::ssize(text));
  })->Unit(benchmark::kMillisecond);
}

// As much of `prose`, repeated if need be, as makes a history of kHistoryTokens.
StatusOr<std::string> HistoryFrom(const Tokenizer& tokenizer, const std::string& prose) {
  ASSIGN_OR_RETURN(const std::vector<TokenId> ids, tokenizer.Encode(prose));
  if (ids.empty()) return InvalidArgument("the text is empty");
  std::string history;
  for (size_t i = 0; i < kHistoryTokens || !tokenizer.Encode(history).ok(); ++i) {
    history += tokenizer.Bytes(ids[i % ids.size()]);
  }
  return history;
}

Status RunTokenizerBench(const char* tokenizer_path, const char* text_path) {
  ASSIGN_OR_RETURN(const std::string json, ReadFile(tokenizer_path));
  ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::FromJson(json));
  ASSIGN_OR_RETURN(const std::string prose, ReadFile(text_path));
  ASSIGN_OR_RETURN(const std::string history, HistoryFrom(*tokenizer, prose));

  SegmentMemo memo(64 << 20);
  TimeEncoding("history/cold", *tokenizer, history);
  TimeEncoding("history/remembered", *tokenizer, history, &memo);
  for (const auto& [name, unit] :
       {std::pair{"spaces", " "}, {"letters", "a"}, {"digits", "7"}, {"marks", "\u0301\u0323"}}) {
    for (const size_t mebibytes : {1, 4}) {
      std::string text;
      while (text.size() < mebibytes << 20) text += unit;
      TimeEncoding(fmt::format("{}/{}MiB", name, mebibytes), *tokenizer, text);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  return OkStatus();
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const reprise::Status status =
      argc == 3 ? reprise::RunTokenizerBench(argv[1], argv[2])
                : reprise::InvalidArgument("usage: tokenizer_bench TOKENIZER_JSON TEXT_FILE");
  if (!status.ok()) fmt::print(stderr, "{}\n", reprise::MessageOf(status));
  return status.ok() ? 0 : 1;
}
