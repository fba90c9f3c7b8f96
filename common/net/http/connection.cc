#include "common/net/http/connection.h"

#include <utility>

namespace reprise::http {
namespace {

// Longer than load balancers keep an idle connection, so that they are the ones to close it.
constexpr absl::Duration kIdleTimeout = absl::Minutes(11);
constexpr absl::Duration kDiscardTimeout = absl::Seconds(30);
constexpr size_t kReadAheadBytes = 1024;

}  // namespace

Connection::Connection(std::shared_ptr<net::Socket> socket, ConnectionObserver& observer,
                       absl::Duration stall_timeout)
    : socket_(std::move(socket)), observer_(observer), stall_timeout_(stall_timeout) {}

void Connection::Start() {
  socket_->OnClosed([self = shared_from_this()] { self->Close(); });
  AwaitRequest();
}

void Connection::Close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  const std::shared_ptr<Connection> self = shared_from_this();
  socket_->Close();
  if (const auto cancel = std::exchange(on_abandoned_, nullptr)) cancel();
  EndRequest();
}

void Connection::OnAbandoned(std::function<void()> cancel) {
  if (state_ == State::kClosed) return cancel();
  on_abandoned_ = std::move(cancel);
}

void Connection::AwaitRequest() {
  // Only a client that has had an answer may idle.
  socket_->CloseAfter(parser_ ? kIdleTimeout : stall_timeout_);
  state_ = State::kReadingHead;
  parser_.emplace();
  has_begun_ = false;
  common_headers_.clear();
  late_headers_ = nullptr;
  socket_->SetIdle(true);
  ParseHead();
  Read();
}

void Connection::Read() {
  if (is_reading_ || state_ == State::kClosed) return;
  // A client that runs ahead of its answers waits here.
  const bool is_answering = state_ == State::kAnswering || state_ == State::kEnding;
  if (is_answering && input_.size() > kReadAheadBytes) return;
  is_reading_ = true;
  socket_->Read([self = shared_from_this()](std::string_view bytes) { self->OnRead(bytes); });
}

void Connection::OnRead(std::string_view bytes) {
  is_reading_ = false;
  // The client may have shut only its sending side, so a finished answer still goes out.
  if (bytes.empty() && state_ == State::kEnding) return;
  if (bytes.empty()) return Close();
  if (state_ != State::kDiscardingInput) input_ += bytes;
  if (state_ == State::kReadingHead) {
    ParseHead();
  } else if (state_ == State::kReadingBody) {
    ParseBody();
  } else if (state_ == State::kEnding && !keep_alive_) {
    input_.clear();
  }
  Read();
}

void Connection::ParseHead() {
  if (input_.empty()) return;
  if (!std::exchange(has_begun_, true)) socket_->CloseAfter(stall_timeout_);
  const Status status = parser_->Consume(input_);
  if (status.ok() && !parser_->has_head()) return;
  state_ = State::kAnswering;
  socket_->CloseAfter(absl::InfiniteDuration());
  if (!status.ok()) return Respond(observer_.Refusal(status));
  is_observed_ = true;
  observer_.OnRequest(shared_from_this());
}

void Connection::ReadBody(std::function<Status(size_t)> admit,
                          std::function<void(StatusOr<std::string>)> done) {
  if (state_ != State::kAnswering) return;
  state_ = State::kReadingBody;
  admit_body_ = std::move(admit);
  on_body_ = std::move(done);
  if (request().expects_continue) {
    queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
    Write();
  }
  // The request may wait long, and no quota counts its headers. Assigning would keep their memory.
  RequestHead& head = parser_->head();
  const RequestHead whole = std::move(head);
  head = {.method = whole.method,
          .content_length = whole.content_length,
          .is_http_1_0 = whole.is_http_1_0,
          .keep_alive = whole.keep_alive};
  ParseBody();
  Read();
}

void Connection::ParseBody() {
  Status status = parser_->Consume(input_);
  if (status.ok()) status = admit_body_(parser_->body().size());
  if (status.ok() && !parser_->is_done()) return socket_->CloseAfter(stall_timeout_);
  state_ = State::kAnswering;
  socket_->CloseAfter(absl::InfiniteDuration());
  admit_body_ = nullptr;
  const auto done = std::exchange(on_body_, nullptr);
  std::string body = std::move(parser_->body());
  input_.shrink_to_fit();
  if (!status.ok()) return done(status);
  done(std::move(body));
}

void Connection::OnRespond(std::function<void(size_t)> count) {
  if (state_ == State::kAnswering) on_respond_ = std::move(count);
}

void Connection::Respond(const Response& response) {
  if (state_ != State::kAnswering) return;
  if (on_respond_) on_respond_(response.body.size());
  QueueHead(response, fmt::format("Content-Length: {}\r\n", response.body.size()));
  if (request().method != "HEAD") queued_ += response.body;
  EndAnswer();
}

void Connection::StartStream(const Response& head) {
  if (state_ != State::kAnswering) return;
  // HTTP/1.0 has no chunks, and ends a stream by closing.
  QueueHead(head, request().is_http_1_0 ? "" : "Transfer-Encoding: chunked\r\n");
}

void Connection::Stream(std::string_view data, std::function<void()> on_sent) {
  if (state_ != State::kAnswering) return;
  QueueChunk(data);
  on_sent_ = std::move(on_sent);
  Write();
}

void Connection::EndStream(std::string_view data) {
  if (state_ != State::kAnswering) return;
  QueueChunk(data);
  if (!request().is_http_1_0) queued_ += "0\r\n\r\n";
  EndAnswer();
}

void Connection::QueueHead(const Response& response, std::string_view framing) {
  // After a 503, a new connection gives a load balancer the chance to pick another replica.
  keep_alive_ = request().keep_alive && parser_->is_done() && response.status != 503;
  queued_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", response.status,
                         ReasonPhrase(response.status), response.content_type, framing);
  const Headers late = late_headers_ ? late_headers_() : Headers();
  for (const Headers* headers : {&response.headers, &std::as_const(common_headers_), &late}) {
    for (const auto& [name, value] : *headers) queued_ += fmt::format("{}: {}\r\n", name, value);
  }
  queued_ += keep_alive_ ? "\r\n" : "Connection: close\r\n\r\n";
}

void Connection::QueueChunk(std::string_view data) {
  if (data.empty()) return;  // An empty chunk would end the stream.
  queued_ +=
      request().is_http_1_0 ? std::string(data) : fmt::format("{:x}\r\n{}\r\n", data.size(), data);
}

void Connection::EndAnswer() {
  state_ = State::kEnding;
  on_abandoned_ = nullptr;
  on_sent_ = nullptr;
  Write();
}

void Connection::Write() {
  if (is_writing_) return;
  if (sent_ == sending_.size()) {
    sending_ = std::exchange(queued_, {});
    sent_ = 0;
    if (sending_.empty()) return OnAllWritten();
  }
  is_writing_ = true;
  socket_->CloseAfter(stall_timeout_);
  socket_->Write(std::string_view(sending_).substr(sent_),
                 [self = shared_from_this()](size_t size) { self->OnWritten(size); });
}

void Connection::OnWritten(size_t size) {
  is_writing_ = false;
  if (size == 0 || state_ == State::kClosed) return Close();
  sent_ += size;
  Write();
}

void Connection::OnAllWritten() {
  sending_.shrink_to_fit();
  if (state_ == State::kAnswering) {
    socket_->CloseAfter(absl::InfiniteDuration());
    if (const auto on_sent = std::exchange(on_sent_, nullptr)) on_sent();
  } else if (state_ == State::kEnding) {
    EndRequest();
    if (keep_alive_) return AwaitRequest();
    state_ = State::kDiscardingInput;
    input_.clear();
    socket_->StopSending();
    socket_->CloseAfter(kDiscardTimeout);
    Read();
  }
}

void Connection::EndRequest() {
  // These may own this connection.
  admit_body_ = nullptr;
  on_body_ = nullptr;
  on_respond_ = nullptr;
  on_sent_ = nullptr;
  if (std::exchange(is_observed_, false)) observer_.OnRequestEnd();
}

}  // namespace reprise::http
