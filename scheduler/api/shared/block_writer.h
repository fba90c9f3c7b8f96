#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/v1/inference.pb.h"
#include "scheduler/api/http/json_text.h"
#include "scheduler/api/shared/reply_writer.h"

namespace reprise::api {

// For dialects that have one choice, and show it as a row of blocks of which each ends before the
// next begins. A whole reply has its reasoning, then its text, then its calls. In a stream,
// whatever the model says once it has begun to call tools comes after the last call.
class BlockWriter : public ReplyWriter {
 public:
  std::string Add(int choice, const v1::GenerateResponse& message) final;
  size_t held_bytes() const final { return bytes_; }

 protected:
  enum class Kind : uint8_t { kReasoning, kText, kCall };

  struct Block {
    Kind kind = Kind::kText;
    std::string text;  // Of a call, its arguments.
    std::string call_id;
    std::string name;

    // Of a block that has ended: whether it is a call that was malformed or cut short.
    bool IsBrokenCall() const;
  };

  explicit BlockWriter(bool stream) : stream_(stream) {}

  // The events of a stream. Those of a block are about the last of blocks().
  virtual std::string StartEvents() = 0;
  virtual std::string OpenEvents() = 0;
  virtual std::string PieceEvents(std::string_view piece) = 0;
  virtual std::string CloseEvents(bool is_last) = 0;
  virtual std::string FinishEvents() = 0;

  virtual std::string Whole() const = 0;

  const v1::Start& start() const { return start_; }
  const v1::Finish& finish() const { return finish_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  http::JsonObject WholeExtension() const { return Extension(start_, finish_, token_ids_); }

 private:
  void Release();
  void Open(Block block);
  void Extend(std::string_view piece);

  const bool stream_;
  v1::Start start_;
  v1::Finish finish_;
  http::JsonList token_ids_;
  size_t bytes_ = 0;

  v1::Delta waiting_;  // What is in no block yet.
  std::vector<Block> blocks_;
  std::optional<int> call_;  // The index of the latest call that has a block.
  std::string events_;
};

// Reasoning in the opaque form that clients send back, where an API has one. It is no secret.
std::string PackReasoning(std::string_view reasoning);
// Unset for text that PackReasoning did not write, such as another provider's.
std::optional<std::string> UnpackReasoning(std::string_view packed);

}  // namespace reprise::api
