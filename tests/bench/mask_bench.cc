// What constraints cost the CPU: `mask_bench MODEL_FOLDER SCHEMAS`, where SCHEMAS has a JSON object
// on each line with a "schema" and "tests", as JSONSchemaBench does. For each schema that is
// accepted, it makes the masks for the tokens of the first valid instance, with a cold matcher.
#include <algorithm>
#include <ctime>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "common/checkpoint/token_settings.h"
#include "common/grammar/json_schema.h"
#include "common/text/tokenizer.h"
#include "kernels/contract/token_mask.h"
#include "worker/constraint/matcher.h"

namespace reprise {
namespace {

class Times {
 public:
  template <typename Work>
  auto Of(const Work& work) {
    const std::clock_t start = std::clock();
    auto result = work();
    microseconds_.push_back(1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    return result;
  }

  void Print(std::string_view name) {
    std::ranges::sort(microseconds_);
    const size_t count = microseconds_.size();
    if (count == 0) return;
    fmt::print("| {} | {} | {:.0f} | {:.0f} | {:.0f} | {:.0f} |\n", name, count,
               std::reduce(microseconds_.begin(), microseconds_.end()) / static_cast<double>(count),
               microseconds_[count / 2], microseconds_[count * 99 / 100], microseconds_.back());
  }

 private:
  std::vector<double> microseconds_;
};

StatusOr<std::string> Translate(const Json& schema) {
  grammar::Grammar parts;
  ASSIGN_OR_RETURN(const grammar::Part root, AddJsonValue(parts, schema, "schema"));
  return parts.Write(root, "schema");
}

void Follow(Matcher matcher, const std::vector<TokenId>& reply, int vocabulary, Times& times) {
  std::vector<uint32_t> mask(MaskWords(vocabulary));
  grammar::Budget budget(INT64_MAX);
  Matcher::State state = matcher.start();
  for (const TokenId token : reply) {
    state = times.Of([&] {
      const Matcher::State tidy = matcher.Tidy(state, budget);
      matcher.Fill(tidy, mask, budget);
      return matcher.After(tidy, token, budget);
    });
    REPRISE_CHECK(IsAllowed(mask.data(), token) == (state != kDeadTerm));
    if (state == kDeadTerm) return;
  }
}

void Run(const char* model, const char* schemas) {
  const ModelFiles files = ModelFiles::Read(model).value();
  const auto tokenizer = Tokenizer::FromParsedJson(ReadWholeTokenizer(files).value()).value();
  Times reading;
  Times translating;
  Times compiling;
  Times masking;
  const Vocabulary vocabulary =
      reading.Of([&] { return Vocabulary::Read(files, tokenizer->vocab_size()).value(); });
  std::ifstream lines(schemas);
  for (std::string line; std::getline(lines, line);) {
    const Json entry = ParseJson(line).value();
    const StatusOr<std::string> text = translating.Of([&] { return Translate(entry["schema"]); });
    if (!text.ok()) continue;
    const CompiledGrammar compiled =
        compiling.Of([&] { return CompiledGrammar::Compile(*text, vocabulary).value(); });
    for (const Json& test : entry["tests"]) {
      if (test["valid"] != true) continue;
      Follow({compiled, vocabulary}, tokenizer->Encode(DumpJson(test["data"])).value(),
             vocabulary.size(), masking);
      break;
    }
  }
  fmt::print(
      "| Microseconds, {} ids | Count | Mean | Median | 99th percentile | Most |\n"
      "|---|--:|--:|--:|--:|--:|\n",
      vocabulary.size());
  reading.Print("Reading the tokenizer, once");
  translating.Print("Translating a schema, in the scheduler");
  compiling.Print("Compiling it, in the worker");
  masking.Print("A mask");
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  if (argc != 3) {
    fmt::print(stderr, "Usage: mask_bench MODEL_FOLDER SCHEMAS\n");
    return 2;
  }
  reprise::Run(argv[1], argv[2]);
}
