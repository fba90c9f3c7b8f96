// The input is a tokenizer.json. If it loads, its words add up to the text, its ids are within its
// vocabulary, and they decode to whole characters.
#include "common/text/stream_decoder.h"
#include "common/text/tokenizer.h"
#include "common/text/tokenizer_spec.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

constexpr std::string_view kText =
    "<s>ab aab's  12345 <L> e\u0301é<R> word\r\n😀</s>aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab";

void CheckWords(const PreTokenizer& pre_tokenizer) {
  std::string_view rest = kText;
  const Status status = pre_tokenizer.Split(kText, [&](std::string_view word) {
    REPRISE_CHECK(!word.empty() && IsUtf8(word) && rest.starts_with(word));
    rest.remove_prefix(word.size());
    return OkStatus();
  });
  REPRISE_CHECK(IsRefusal(status) || rest.empty());
}

void CheckIds(const Tokenizer& tokenizer) {
  const StatusOr<std::vector<TokenId>> ids = tokenizer.Encode(kText, {.post_process = true});
  if (IsRefusal(ids.status())) return;
  StreamDecoder decoder(tokenizer, /*keep_special=*/true);
  for (const TokenId id : *ids) {
    REPRISE_CHECK(id >= 0 && id < tokenizer.vocab_size());
    REPRISE_CHECK(IsUtf8(decoder.Push(id)));
    const std::string_view bytes = tokenizer.Bytes(id);
    REPRISE_CHECK(bytes.empty() || tokenizer.Bytes(tokenizer.Find(bytes).value()) == bytes);
  }
  REPRISE_CHECK(IsUtf8(decoder.Finish()));
}

}  // namespace

void Fuzz(std::string_view input) {
  using enum absl::StatusCode;
  StatusOr<TokenizerSpec> spec = ParseTokenizerSpec(input);
  if (IsRefusal(spec.status(), {kInvalidArgument, kUnimplemented})) return;
  CheckWords(PreTokenizer(std::move(spec->stages)));
  CheckIds(*Tokenizer::FromJson(input).value());
}

}  // namespace reprise
