// BPE from a tokenizer.json, byte-level or with byte fallback, giving the ids that Hugging Face's
// `tokenizers` gives.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/base/token.h"
#include "common/text/byte_range.h"

namespace reprise {

class SegmentMemo;
struct TokenizerSpec;

struct EncodeOptions {
  // The parts of the text that came from messages, ascending and disjoint. No token flagged
  // `special` matches where it would share a byte with one of them.
  std::span<const ByteRange> message_ranges;

  // Adds what the file's post-processor adds, such as Llama 3's BOS. Right for plain text, and
  // wrong for a rendered chat, whose template has placed it already.
  bool post_process = false;

  // The text goes on from another, so no space is put at its start, as SentencePiece would.
  bool continues_text = false;

  // Spares the work of encoding text that `tenant` has sent before. It never changes the ids.
  SegmentMemo* memo = nullptr;
  std::string_view tenant;

  // A text of more ids than this is RESOURCE_EXHAUSTED, as soon as that is certain.
  size_t max_tokens = SIZE_MAX;
};

// Immutable, and so thread-safe.
class Tokenizer {
 public:
  // A malformed file is INVALID_ARGUMENT and an unsupported feature UNIMPLEMENTED; both are named.
  static StatusOr<std::unique_ptr<Tokenizer>> FromJson(std::string_view tokenizer_json);
  static StatusOr<std::unique_ptr<Tokenizer>> FromParsedJson(const Json& file);
  ~Tokenizer();

  // Takes O(n log n) time at worst. Text that is not UTF-8 is INVALID_ARGUMENT.
  StatusOr<std::vector<TokenId>> Encode(std::string_view text,
                                        const EncodeOptions& options = {}) const;

  // One more than the largest id, added tokens included. A model's head may be wider.
  int vocab_size() const;

  // Unique within the process.
  uint64_t identity() const;

  // What a token stands for within a text, which may be part of a character. Empty for an unknown
  // id. With byte fallback, two tokens may stand for the same byte.
  std::string_view Bytes(TokenId id) const;

  // Whether `id` is an added token flagged `special`.
  bool IsSpecial(TokenId id) const;

  // Whether `id` is one such as <0x0A>, of a file with byte fallback.
  bool IsFallbackByte(TokenId id) const;

  // Whether decoding drops a space at the very start of a text, where encoding may have put one.
  bool strips_first_space() const;

  // The token, added or not, that stands for exactly `bytes`.
  std::optional<TokenId> Find(std::string_view bytes) const;

 private:
  struct Pipeline;

  static StatusOr<std::unique_ptr<Tokenizer>> FromSpec(StatusOr<TokenizerSpec> spec);
  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace reprise
