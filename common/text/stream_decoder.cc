#include "common/text/stream_decoder.h"

#include <utility>

#include "common/text/utf8.h"

namespace reprise {

std::string StreamDecoder::Push(TokenId id) {
  std::string text;
  if (!keep_special_ && tokenizer_->IsSpecial(id)) return text;
  unfinished_ += tokenizer_->Bytes(id);
  const size_t held = AppendRepairedUtf8(unfinished_, text).size();
  unfinished_.erase(0, unfinished_.size() - held);
  return text;
}

std::string StreamDecoder::Finish() { return RepairUtf8(std::exchange(unfinished_, "")); }

}  // namespace reprise
