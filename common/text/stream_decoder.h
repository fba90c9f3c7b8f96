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
      : tokenizer_(&tokenizer),
        keep_special_(keep_special),
        strips_space_(tokenizer.strips_first_space()) {}

  // Before the first token: says that the tokens go on from earlier text, so that a space at their
  // start is kept.
  void ContinueText() { strips_space_ = false; }

  // The text that `id` completes. The start of an unfinished character is held back, and bytes
  // that can never become a character turn into U+FFFD. A run of fallback bytes is held to its end,
  // because one bad byte turns each of them into U+FFFD.
  std::string Push(TokenId id);

  // Ends the stream: what was held back, with U+FFFD if it stopped inside a character.
  std::string Finish();

 private:
  std::string EndRunOfBytes();
  std::string Release(std::string text);

  const Tokenizer* tokenizer_;
  bool keep_special_;
  bool strips_space_;       // Until some text has been given.
  std::string unfinished_;  // At most three bytes.
  std::string fallback_run_;
};

}  // namespace reprise
