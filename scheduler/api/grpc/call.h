#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/tcp_server.h"

namespace reprise::rpc {

class Session;

// As much of a call's headers as Reprise looks at.
struct CallHead {
  std::string method;
  std::string path;  // "/reprise.v1.Inference/Generate"
  std::string content_type;
  std::string encoding;
  std::string timeout;
  std::string authorization;
  std::string traceparent;
  std::string request_id;  // x-request-id.
};

// One gRPC call, as its handler sees it. Threads are as for net::Socket. Once it has ended, by
// either side's doing, its methods do nothing.
class Call {
 public:
  struct Reader {
    size_t max_bytes = 0;
    // Is told a message's size before any of it is kept. If it refuses, that ends the call.
    std::function<Status(size_t)> admit;
    std::function<void(std::string)> on_message;
    // If set, any number of messages may come before this runs. Otherwise exactly one is read.
    std::function<void()> on_last;
    // If set, it is told why a message was refused before it was read.
    std::function<void(const Status&)> on_refusal;
  };

  Call(Session& session, std::shared_ptr<net::Socket> socket, int32_t id, absl::Duration timeout)
      : session_(&session), socket_(std::move(socket)), id_(id), time_left_(timeout) {}

  void Post(std::function<void()> work) { socket_->Post(std::move(work)); }
  bool is_open() const { return session_ != nullptr && !outcome_; }

  // Counts the call and its connection as `owner`'s, or fails: see net::ConnectionTable.
  Status Claim(const std::string& owner);

  // The answer's initial metadata will have what `make` returns at that time.
  using MetadataMaker = std::function<std::vector<std::pair<std::string, std::string>>()>;
  void SetLateMetadata(MetadataMaker make) { late_metadata_ = std::move(make); }

  // Call it as soon as the head has come. Messages that have no reader are dropped as they arrive.
  void Read(Reader reader);
  // Takes a Frame. `on_sent` runs when the client has made room for everything so far; wait for
  // it, because nothing else bounds what an owner's call buffers.
  void Write(std::string framed, std::function<void()> on_sent = nullptr);
  // Ends the call after what has been written.
  void Finish(const Status& status);
  // Ends it at once, as CANCELLED.
  void Reset();
  // `ended` runs once the client has been sent all that it ever will, in place of an earlier one.
  void OnEnd(std::function<void()> ended);

 private:
  friend class Session;

  void Receive(std::string_view bytes);
  Status BeginMessage();
  void OnClientDone();
  // Moves output into `buffer`, and returns how much.
  size_t TakeOutput(std::span<uint8_t> buffer);
  size_t unsent_bytes() const { return output_.size() - sent_; }
  void Tick(absl::Duration elapsed, absl::Duration stall_timeout);
  void End();

  Session* session_;  // Null once it has ended.
  const std::shared_ptr<net::Socket> socket_;
  const int32_t id_;
  bool is_owned_ = false;
  absl::Duration time_left_;
  absl::Duration stalled_for_;
  std::function<void()> on_end_;

  std::optional<Reader> reader_;
  std::string input_;  // The prefix until `message_size_` is known, and then the message.
  std::optional<size_t> message_size_;

  MetadataMaker late_metadata_;
  bool has_sent_head_ = false;
  std::string output_;
  size_t sent_ = 0;
  std::function<void()> on_sent_;
  std::optional<Status> outcome_;
};

using CallPointer = std::shared_ptr<Call>;

}  // namespace reprise::rpc
