#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/net/http/message.h"
#include "common/net/http/request_parser.h"
#include "common/net/tcp_server.h"

namespace reprise::http {

class Connection;

// What a connection tells its server, on the socket's thread.
class ConnectionObserver {
 public:
  virtual ~ConnectionObserver() = default;

  // A request's head has arrived. The observer answers now or later, with Respond or a stream.
  virtual void OnRequest(const std::shared_ptr<Connection>& connection) = 0;
  // Follows each OnRequest once: the answer has been sent, or never can be.
  virtual void OnRequestEnd() = 0;
  // The answer to a request that is malformed, or whose body was not admitted.
  virtual Response Refusal(const Status& error) const = 0;
};

// HTTP/1.1 over one socket, a request at a time. It goes on reading while it answers, and so learns
// at once when the client leaves. A client that for `stall_timeout` sends nothing of a request it
// has begun, or takes nothing of an answer, is cut off. Threads are as for Socket. Once it has
// closed, its methods do nothing.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<net::Socket> socket, ConnectionObserver& observer,
             absl::Duration stall_timeout);

  void Start();
  void Post(std::function<void()> work) { socket_->Post(std::move(work)); }
  void Close();

  // Of its text, only the method is kept once the body has been asked for.
  const RequestHead& request() const { return parser_->head(); }

  int local_port() const { return socket_->local_port(); }
  // Counts the connection as `owner`'s, or fails: see net::ConnectionTable.
  Status Claim(const std::string& owner) { return socket_->Claim(owner); }

  // Whatever answers this request will have these too.
  void SetCommonHeaders(Headers headers) { common_headers_ = std::move(headers); }
  // So will it have those that `make` returns when its head is written.
  void SetLateHeaders(std::function<Headers()> make) { late_headers_ = std::move(make); }

  // `admit` is told the body's size each time it grows. `done` gets the body, or else the error of
  // `admit` or of a malformed body, and must answer either way.
  void ReadBody(std::function<Status(size_t)> admit,
                std::function<void(StatusOr<std::string>)> done);

  // Runs `cancel` if the connection closes before this request's answer is complete.
  void OnAbandoned(std::function<void()> cancel);

  // `count` is told the size of the body that Respond is given, and is kept until that is sent.
  void OnRespond(std::function<void(size_t)> count);
  void Respond(const Response& response);

  // A stream is StartStream, any number of Stream, then EndStream. `on_sent` runs when the system
  // has taken everything so far; wait for it, because nothing else bounds what is buffered.
  void StartStream(const Response& head);
  void Stream(std::string_view data, std::function<void()> on_sent);
  void EndStream(std::string_view data);

 private:
  enum class State : uint8_t {
    kReadingHead,
    kReadingBody,
    kAnswering,
    kEnding,  // The whole answer is in the output.
    // Closing with input unread would reset the connection, and the client might lose the answer.
    kDiscardingInput,
    kClosed,
  };

  void AwaitRequest();
  void Read();
  void OnRead(std::string_view bytes);
  void ParseHead();
  void ParseBody();

  void QueueHead(const Response& response, std::string_view framing);
  void QueueChunk(std::string_view data);
  void EndAnswer();
  void Write();
  void OnWritten(size_t size);
  void OnAllWritten();
  void EndRequest();

  const std::shared_ptr<net::Socket> socket_;
  ConnectionObserver& observer_;
  const absl::Duration stall_timeout_;
  State state_ = State::kReadingHead;

  bool is_reading_ = false;
  std::string input_;
  bool is_writing_ = false;
  std::string sending_;  // Stays in place while the socket sends from it.
  size_t sent_ = 0;
  std::string queued_;

  // Of the current request.
  std::optional<RequestParser> parser_;
  bool has_begun_ = false;
  bool is_observed_ = false;
  bool keep_alive_ = false;
  Headers common_headers_;
  std::function<Headers()> late_headers_;
  std::function<Status(size_t)> admit_body_;
  std::function<void(StatusOr<std::string>)> on_body_;
  std::function<void(size_t)> on_respond_;
  std::function<void()> on_sent_;
  std::function<void()> on_abandoned_;
};

}  // namespace reprise::http
