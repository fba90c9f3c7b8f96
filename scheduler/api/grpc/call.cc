#include "scheduler/api/grpc/call.h"

#include <algorithm>
#include <utility>

#include "scheduler/api/grpc/session.h"
#include "scheduler/api/grpc/wire.h"

namespace reprise::rpc {

Status Call::Claim(const std::string& owner) {
  RETURN_IF_ERROR(socket_->Claim(owner));
  if (session_ != nullptr && !std::exchange(is_owned_, true)) session_->NoteOwned();
  return OkStatus();
}

void Call::Read(Reader reader) {
  if (!is_open()) return;
  if (!is_owned_) {
    if (const Status room = session_->AdmitKeyless(*this); !room.ok()) return Finish(room);
  }
  reader_ = std::move(reader);
}

void Call::Receive(std::string_view bytes) {
  if (reader_ && unsent_bytes() == 0) stalled_for_ = absl::ZeroDuration();
  while (reader_) {
    const size_t wanted = message_size_.value_or(kPrefixBytes);
    const std::string_view piece = bytes.substr(0, wanted - input_.size());
    input_ += piece;
    bytes.remove_prefix(piece.size());
    if (input_.size() < wanted) return;
    if (!message_size_) {
      const Status begun = BeginMessage();
      if (!begun.ok() && reader_->on_refusal) reader_->on_refusal(begun);
      if (!begun.ok()) Finish(begun);
      continue;
    }
    message_size_.reset();
    const auto deliver = reader_->on_message;  // It may end the call.
    if (!reader_->on_last) reader_.reset();
    deliver(std::exchange(input_, {}));
  }
}

Status Call::BeginMessage() {
  ASSIGN_OR_RETURN(const size_t size, ReadPrefix(input_));
  if (size > reader_->max_bytes) {
    return ResourceExhausted("the message has {} bytes, and the limit is {}", size,
                             reader_->max_bytes);
  }
  if (reader_->admit) RETURN_IF_ERROR(reader_->admit(size));
  message_size_ = size;
  input_.clear();
  input_.reserve(size);
  return OkStatus();
}

void Call::OnClientDone() {
  if (!reader_) return;
  if (!reader_->on_last || message_size_ || !input_.empty()) {
    return Finish(InvalidArgument("the call ended before a whole message had come"));
  }
  std::exchange(reader_, std::nullopt)->on_last();
}

void Call::Write(std::string framed, std::function<void()> on_sent) {
  if (!is_open()) return;
  if (!is_owned_ && !session_->HasRoomForKeylessOutput()) return Reset();
  if (output_.empty()) {
    output_ = std::move(framed);
  } else {
    output_.erase(0, std::exchange(sent_, 0));
    output_ += framed;
  }
  on_sent_ = std::move(on_sent);
  session_->Send(*this);
}

void Call::Finish(const Status& status) {
  if (!is_open()) return;
  outcome_ = status;
  reader_.reset();
  std::string().swap(input_);
  session_->Send(*this);
}

void Call::Reset() {
  if (session_ != nullptr) session_->Reset(*this);
}

void Call::OnEnd(std::function<void()> ended) {
  if (session_ == nullptr) return ended();
  on_end_ = std::move(ended);
}

size_t Call::TakeOutput(std::span<uint8_t> buffer) {
  const size_t size = output_.copy(reinterpret_cast<char*>(buffer.data()), buffer.size(), sent_);
  sent_ += size;
  if (size == 0) return 0;
  stalled_for_ = absl::ZeroDuration();
  if (unsent_bytes() > 0) return size;
  std::string().swap(output_);
  sent_ = 0;
  if (const auto on_sent = std::exchange(on_sent_, nullptr)) on_sent();
  return size;
}

// The first tick may come at once, so a limit is passed only when it is a whole tick behind.
void Call::Tick(absl::Duration elapsed, absl::Duration stall_timeout) {
  const bool awaits_message = reader_ && (!reader_->on_last || message_size_ || !input_.empty());
  const bool awaits_client = awaits_message || unsent_bytes() > 0 || outcome_;
  if (!awaits_client) stalled_for_ = absl::ZeroDuration();
  if (stalled_for_ >= stall_timeout) return Reset();
  if (time_left_ <= absl::ZeroDuration()) {
    if (unsent_bytes() > 0) return Reset();
    Finish(DeadlineExceeded("the call's deadline has passed"));
  }
  if (awaits_client) stalled_for_ += elapsed;
  time_left_ -= elapsed;
}

void Call::End() {
  session_ = nullptr;
  // These may own this call.
  reader_.reset();
  on_sent_ = nullptr;
  std::string().swap(input_);
  std::string().swap(output_);
  sent_ = 0;
  if (const auto ended = std::exchange(on_end_, nullptr)) ended();
}

}  // namespace reprise::rpc
