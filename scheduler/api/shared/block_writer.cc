#include "scheduler/api/shared/block_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/escaping.h"
#include "common/base/json_digits.h"
#include "common/text/utf8.h"

namespace reprise::api {
namespace {

constexpr std::string_view kPackedPrefix = "reprise:";

}  // namespace

bool BlockWriter::Block::IsBrokenCall() const {
  if (kind != Kind::kCall || text.empty()) return false;
  const StatusOr<Json> parsed = ParseJsonKeepingDigits(text, KeepDigits::kAlways);
  return !parsed.ok() || !parsed->is_object();
}

std::string BlockWriter::Add(int /*choice*/, const v1::GenerateResponse& message) {
  if (message.has_start()) {
    start_ = message.start();
    return stream_ ? StartEvents() : "";
  }
  const v1::Delta& delta = message.delta();
  bytes_ += delta.ByteSizeLong();
  for (const int32_t id : delta.token_ids()) token_ids_.Add(std::to_string(id));
  waiting_.mutable_reasoning()->append(delta.reasoning());
  waiting_.mutable_text()->append(delta.text());
  waiting_.mutable_tool_calls()->MergeFrom(delta.tool_calls());
  if (stream_ || message.has_finish()) Release();
  if (!message.has_finish()) return std::exchange(events_, {});

  finish_ = message.finish();
  call_.reset();
  Release();
  if (!stream_) return Whole();
  if (!blocks_.empty()) events_ += CloseEvents(/*is_last=*/true);
  return events_ + FinishEvents();
}

void BlockWriter::Release() {
  const auto release = [this](Kind kind, std::string& text) {
    if (text.empty() || call_) return;
    if (blocks_.empty() || blocks_.back().kind != kind) Open({.kind = kind});
    Extend(std::exchange(text, {}));
  };
  release(Kind::kReasoning, *waiting_.mutable_reasoning());
  release(Kind::kText, *waiting_.mutable_text());
  for (const v1::ToolCallDelta& piece : waiting_.tool_calls()) {
    if (std::exchange(call_, piece.index()) != piece.index()) {
      Open({.kind = Kind::kCall, .call_id = piece.id(), .name = piece.name()});
    }
    if (!piece.arguments().empty()) Extend(piece.arguments());
  }
  waiting_.clear_tool_calls();
}

void BlockWriter::Open(Block block) {
  if (stream_ && !blocks_.empty()) events_ += CloseEvents(/*is_last=*/false);
  blocks_.push_back(std::move(block));
  if (stream_) events_ += OpenEvents();
}

void BlockWriter::Extend(std::string_view piece) {
  blocks_.back().text += piece;
  if (stream_) events_ += PieceEvents(piece);
}

std::string PackReasoning(std::string_view reasoning) {
  return std::string(kPackedPrefix) + absl::Base64Escape({reasoning.data(), reasoning.size()});
}

std::optional<std::string> UnpackReasoning(std::string_view packed) {
  if (!packed.starts_with(kPackedPrefix)) return std::nullopt;
  packed.remove_prefix(kPackedPrefix.size());
  std::string reasoning;
  if (!absl::Base64Unescape({packed.data(), packed.size()}, &reasoning) ||
      ValidUtf8Prefix(reasoning) != reasoning.size()) {
    return std::nullopt;
  }
  return reasoning;
}

}  // namespace reprise::api
