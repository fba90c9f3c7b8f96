#pragma once

#include <string>

#include "common/base/token.h"
#include "common/text/tokenizer.h"

namespace reprise {

// Turns a reply's tokens into text as they arrive. Every piece is valid UTF-8, and the pieces
// joined are what `tokenizers` decodes from all the ids at once. Not thread-safe.
class StreamDecoder {
 public:
  // `tokenizer` must outlive the decoder. Tokens flagged `special` give no text unless kept.
  explicit StreamDecoder(const Tokenizer& tokenizer, bool keep_special = false)
      : tokenizer_(&tokenizer), keep_special_(keep_special) {}

  // The text that `id` completes. The start of an unfinished character is held back, and bytes
  // that can never become a character turn into U+FFFD.
  std::string Push(TokenId id);

  // Ends the stream: U+FFFD if it stopped inside a character, else nothing.
  std::string Finish();

 private:
  const Tokenizer* tokenizer_;
  bool keep_special_;
  std::string unfinished_;  // At most three bytes.
};

}  // namespace reprise
