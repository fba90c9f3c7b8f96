#include "common/text/stream_decoder.h"

#include <utility>

#include "common/text/utf8.h"

namespace reprise {

std::string StreamDecoder::Push(TokenId id) {
  const std::string_view bytes = tokenizer_->Bytes(id);
  if (bytes.empty() || (!keep_special_ && tokenizer_->IsSpecial(id))) return "";
  if (tokenizer_->IsFallbackByte(id)) {
    fallback_run_ += bytes;
    return "";
  }
  std::string text = EndRunOfBytes();
  unfinished_ += bytes;
  const size_t held = AppendRepairedUtf8(unfinished_, text).size();
  unfinished_.erase(0, unfinished_.size() - held);
  return Release(std::move(text));
}

std::string StreamDecoder::Finish() {
  return Release(EndRunOfBytes() + RepairUtf8(std::exchange(unfinished_, "")));
}

std::string StreamDecoder::EndRunOfBytes() {
  std::string run = std::exchange(fallback_run_, "");
  if (ValidUtf8Prefix(run) == run.size()) return run;
  std::string replaced;
  for (size_t i = 0; i < run.size(); ++i) replaced += kReplacementCharacter;
  return replaced;
}

std::string StreamDecoder::Release(std::string text) {
  if (!text.empty() && std::exchange(strips_space_, false) && text[0] == ' ') text.erase(0, 1);
  return text;
}

}  // namespace reprise
