#include "scheduler/api/grpc/session.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "scheduler/api/grpc/wire.h"
#include "scheduler/request/random_bits.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise::rpc {
namespace {

// Of one connection. docs/reference/grpc-api.md states these.
constexpr uint32_t kMaxCalls = 8192;
constexpr size_t kMaxKeylessCalls = 32;
constexpr size_t kMaxKeylessOutputBytes = 64 << 10;
constexpr size_t kMaxMetadataBytes = 32 << 10;

// HPACK lets one byte stand for a field of 4 KiB, which nghttp2 checks each time that it is named.
// So a connection ends if one call's metadata is far over the limit, or if all of it outgrows the
// input. A client that names its whole table in each of its smallest calls has half this ratio.
constexpr size_t kMaxDecodedMetadataBytes = 256 << 10;
constexpr size_t kMetadataBytesPerInputByte = 256;
constexpr size_t kMaxMetadataCredit = 8 << 20;

// Input is kept or dropped as it comes, so a wide window holds no memory.
constexpr int32_t kWindowBytes = 16 << 20;
constexpr size_t kBytesPerWrite = 64 << 10;
// A client that provokes answers and does not read them is not listened to beyond this.
constexpr size_t kMaxUnsentFrames = 64;

constexpr absl::Duration kTickPeriod = absl::Seconds(1);
constexpr absl::Duration kSilenceBeforePing = absl::Minutes(1);
constexpr absl::Duration kPingTimeout = absl::Seconds(20);
constexpr absl::Duration kDiscardTime = absl::Seconds(30);
constexpr uint8_t kPingAfterWarning[8] = {1};

// They point into `metadata`, and nghttp2 copies what they point to.
std::vector<nghttp2_nv> FieldsOf(const Metadata& metadata) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  std::vector<nghttp2_nv> fields;
  fields.reserve(metadata.size());
  for (const auto& [name, value] : metadata) {
    fields.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  }
  return fields;
}

void SubmitHead(nghttp2_session* http2, int32_t id, const Metadata& head,
                const nghttp2_data_provider* body = nullptr) {
  const std::vector<nghttp2_nv> fields = FieldsOf(head);
  nghttp2_submit_response(http2, id, fields.data(), fields.size(), body);
}

std::string* MemberFor(std::string_view name, CallHead& head) {
  constexpr std::pair<std::string_view, std::string CallHead::*> kMembers[] = {
      {":method", &CallHead::method},
      {":path", &CallHead::path},
      {"content-type", &CallHead::content_type},
      {"grpc-encoding", &CallHead::encoding},
      {"grpc-timeout", &CallHead::timeout},
      {"authorization", &CallHead::authorization},
      {"traceparent", &CallHead::traceparent},
      {"x-request-id", &CallHead::request_id}};
  for (const auto& [known, member] : kMembers) {
    if (name == known) return &(head.*member);
  }
  return nullptr;
}

Status CheckHead(const CallHead& head, size_t bytes) {
  if (bytes > kMaxMetadataBytes) {
    return ResourceExhausted("the metadata is over the limit of {} bytes", kMaxMetadataBytes);
  }
  if (head.encoding.empty() || head.encoding == "identity") return OkStatus();
  return Unimplemented("grpc-encoding is {}, and requests must not be compressed",
                       head.encoding.substr(0, 50));
}

}  // namespace

// nghttp2 allows frames to be submitted from these, but not sent: that is left to Flush.
struct Session::Callbacks {
  static Session& Self(void* user) { return *static_cast<Session*>(user); }
  static bool BeginsCall(const nghttp2_frame& frame) {
    return frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
  }
  static bool EndsStream(const nghttp2_frame& frame) {
    return (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) &&
           (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
  }

  static int OnHeadersBegin(nghttp2_session*, const nghttp2_frame*, void* user) {
    Self(user).head_ = {};
    Self(user).head_bytes_ = 0;
    return 0;
  }

  static int OnHeader(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name,
                      size_t name_size, const uint8_t* value, size_t value_size, uint8_t,
                      void* user) {
    Session& self = Self(user);
    const size_t size = name_size + value_size;
    self.head_bytes_ += size;
    if (self.head_bytes_ > kMaxDecodedMetadataBytes || size > self.metadata_credit_) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
    self.metadata_credit_ -= size;
    std::string* const member =
        MemberFor({reinterpret_cast<const char*>(name), name_size}, self.head_);
    if (member != nullptr && BeginsCall(*frame) && self.head_bytes_ <= kMaxMetadataBytes) {
      member->assign(reinterpret_cast<const char*>(value), value_size);
    }
    return 0;
  }

  static int OnFrame(nghttp2_session*, const nghttp2_frame* frame, void* user) {
    Session& self = Self(user);
    if (frame->hd.type == NGHTTP2_SETTINGS) self.has_settings_ = true;
    if (frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK) != 0) {
      self.OnPingAnswered(frame->ping.opaque_data);
    }
    if (BeginsCall(*frame)) self.OnHead(frame->hd.stream_id);
    if (!EndsStream(*frame)) return 0;
    if (const CallPointer call = self.Find(frame->hd.stream_id)) call->OnClientDone();
    return 0;
  }

  static int OnData(nghttp2_session*, uint8_t, int32_t id, const uint8_t* bytes, size_t size,
                    void* user) {
    if (const CallPointer call = Self(user).Find(id)) {
      call->Receive({reinterpret_cast<const char*>(bytes), size});
    }
    return 0;
  }

  // A client that has had its whole answer is told to stop sending.
  static int OnFrameSent(nghttp2_session* http2, const nghttp2_frame* frame, void*) {
    const int32_t id = frame->hd.stream_id;
    if (EndsStream(*frame) && nghttp2_session_get_stream_remote_close(http2, id) == 0) {
      nghttp2_submit_rst_stream(http2, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    }
    return 0;
  }

  static int OnStreamClosed(nghttp2_session*, int32_t id, uint32_t, void* user) {
    Self(user).EndCall(id);
    return 0;
  }

  static ssize_t FillFrame(nghttp2_session* http2, int32_t id, uint8_t* buffer, size_t room,
                           uint32_t* flags, nghttp2_data_source*, void* user) {
    const CallPointer call = Self(user).Find(id);
    if (call == nullptr) return NGHTTP2_ERR_DEFERRED;
    const auto size = static_cast<ssize_t>(call->TakeOutput({buffer, room}));
    if (call->unsent_bytes() > 0 || !call->outcome_) {
      return size > 0 ? size : ssize_t{NGHTTP2_ERR_DEFERRED};
    }
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const Metadata trailers = TrailersOf(*call->outcome_);
    const std::vector<nghttp2_nv> fields = FieldsOf(trailers);
    nghttp2_submit_trailer(http2, id, fields.data(), fields.size());
    return size;
  }

  static nghttp2_session* MakeSession(Session& self) {
    nghttp2_session_callbacks* callbacks = nullptr;
    nghttp2_option* option = nullptr;
    REPRISE_CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    REPRISE_CHECK(nghttp2_option_new(&option) == 0);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, OnHeadersBegin);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, OnHeader);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, OnFrame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, OnData);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, OnFrameSent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, OnStreamClosed);
    nghttp2_option_set_no_closed_streams(option, 1);
    // gRPC's clients send metadata as it is given, such as a key with a space after it.
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
    // A client may cancel all of its calls at once.
    nghttp2_option_set_stream_reset_rate_limit(option, /*burst=*/2 * uint64_t{kMaxCalls},
                                               /*rate=*/kMaxCalls);
    nghttp2_session* http2 = nullptr;
    REPRISE_CHECK(nghttp2_session_server_new2(&http2, callbacks, &self, option) == 0);
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return http2;
  }
};

Session::Session(std::shared_ptr<net::Socket> socket, const SessionOptions& options,
                 std::function<void(Session&)> on_done)
    : socket_(std::move(socket)),
      options_(options),
      on_done_(std::move(on_done)),
      http2_(Callbacks::MakeSession(*this)),
      // Clients that came together should not all come back together.
      max_age_(options.max_age * (0.9 + 0.002 * static_cast<double>(SecureRandomBits() % 100))) {}

Session::~Session() { nghttp2_session_del(http2_); }

void Session::Start() {
  socket_->OnClosed([self = shared_from_this()] { self->Leave(Phase::kClosed); });
  const nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxCalls},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, kMaxMetadataBytes}};
  nghttp2_submit_settings(http2_, NGHTTP2_FLAG_NONE, settings, std::size(settings));
  nghttp2_session_set_local_window_size(http2_, NGHTTP2_FLAG_NONE, 0, kWindowBytes);
  socket_->After(kTickPeriod, [this] { Tick(); });
  Read();  // Nothing can be written before the first read has shaken hands.
}

void Session::Stop() {
  if (phase_ >= Phase::kDiscardingInput) return;
  if (!has_settings_) return socket_->Close();
  for (const auto& [id, call] : calls_) {
    if (!call->is_owned_) call->Finish(Unavailable("the scheduler is stopping"));
  }
  RefuseCalls();
}

void Session::OnHead(int32_t id) {
  const CallHead head = std::move(head_);
  // No web page can send this type to another site unasked.
  const bool is_grpc = head.method == "POST" && head.content_type.starts_with("application/grpc");
  if (!is_grpc && head_bytes_ <= kMaxMetadataBytes) {
    return SubmitHead(http2_, id, {{":status", "415"}});
  }
  const StatusOr<absl::Duration> timeout = ReadTimeout(head.timeout);
  const auto call =
      std::make_shared<Call>(*this, socket_, id, timeout.value_or(absl::InfiniteDuration()));
  calls_[id] = call;
  Status status = CheckHead(head, head_bytes_);
  status.Update(timeout.status());
  status.ok() ? options_.on_call(call, head) : call->Finish(status);
}

CallPointer Session::Find(int32_t id) const {
  const auto found = calls_.find(id);
  return found != calls_.end() ? found->second : nullptr;
}

void Session::EndCall(int32_t id) {
  const CallPointer call = Find(id);
  if (call == nullptr) return;
  calls_.erase(id);
  std::erase(keyless_calls_, call.get());
  if (call->is_owned_ && --owned_calls_ == 0) socket_->SetIdle(true);
  call->End();
}

bool Session::EndsWithNextWrite(const Call& call) const {
  return call.outcome_ &&
         std::cmp_less_equal(
             call.unsent_bytes(),
             std::min(nghttp2_session_get_remote_window_size(http2_),
                      nghttp2_session_get_stream_remote_window_size(http2_, call.id_)));
}

Status Session::AdmitKeyless(const Call& call) {
  // One read can bring hundreds of health checks, each answered before the next is looked at.
  const size_t lasting = std::ranges::count_if(
      keyless_calls_, [this](const Call* other) { return !EndsWithNextWrite(*other); });
  if (lasting >= kMaxKeylessCalls) {
    return RetrySoon(ResourceExhausted(
        "the connection is at its limit of {} open calls that need no key", kMaxKeylessCalls));
  }
  keyless_calls_.push_back(&call);
  return OkStatus();
}

bool Session::HasRoomForKeylessOutput() const {
  size_t bytes = 0;
  for (const Call* call : keyless_calls_) bytes += call->unsent_bytes();
  return bytes < kMaxKeylessOutputBytes;
}

void Session::Send(Call& call) {
  FlushSoon();
  if (std::exchange(call.has_sent_head_, true)) {
    nghttp2_session_resume_data(http2_, call.id_);
    return;
  }
  Metadata head = {{":status", "200"},
                   {"content-type", "application/grpc"},
                   {"grpc-accept-encoding", "identity"}};
  const auto late =
      call.late_metadata_ ? call.late_metadata_() : Call::MetadataMaker::result_type();
  head.insert(head.end(), late.begin(), late.end());
  if (call.unsent_bytes() > 0) {
    const nghttp2_data_provider body = {.source = {}, .read_callback = Callbacks::FillFrame};
    return SubmitHead(http2_, call.id_, head, &body);
  }
  // Clients retry by themselves only a call whose status comes with its headers.
  std::ranges::move(TrailersOf(*call.outcome_), std::back_inserter(head));
  SubmitHead(http2_, call.id_, head);
}

void Session::Reset(Call& call) {
  nghttp2_submit_rst_stream(http2_, NGHTTP2_FLAG_NONE, call.id_, NGHTTP2_CANCEL);
  FlushSoon();
  EndCall(call.id_);  // The frame may never get out.
}

void Session::Read() {
  if (is_reading_ || phase_ == Phase::kClosed) return;
  if (is_writing_ && nghttp2_session_get_outbound_queue_size(http2_) > kMaxUnsentFrames) return;
  is_reading_ = true;
  socket_->Read([self = shared_from_this()](std::string_view bytes) { self->OnRead(bytes); });
}

void Session::OnRead(std::string_view bytes) {
  is_reading_ = false;
  if (bytes.empty()) return socket_->Close();
  if (phase_ >= Phase::kDiscardingInput) return Read();
  silence_ = absl::ZeroDuration();
  metadata_credit_ =
      std::min(metadata_credit_ + bytes.size() * kMetadataBytesPerInputByte, kMaxMetadataCredit);
  const auto* const data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (nghttp2_session_mem_recv(http2_, data, bytes.size()) < 0) return socket_->Close();
  Flush();
  Read();
}

// Going to the back of the queue gathers the messages of many calls into one write.
void Session::FlushSoon() {
  if (std::exchange(will_flush_, true)) return;
  Post([self = shared_from_this()] {
    self->will_flush_ = false;
    self->Flush();
  });
}

void Session::Flush() {
  if (is_writing_ || phase_ >= Phase::kDiscardingInput) return;
  while (output_.size() < kBytesPerWrite) {
    const uint8_t* bytes = nullptr;
    const ssize_t size = nghttp2_session_mem_send(http2_, &bytes);
    if (size < 0) return socket_->Close();
    if (size == 0) break;
    output_.append(reinterpret_cast<const char*>(bytes), size);
  }
  if (output_.empty()) {
    if (calls_.empty()) output_.shrink_to_fit();
    if (nghttp2_session_want_read(http2_) != 0 || nghttp2_session_want_write(http2_) != 0) return;
    socket_->StopSending();
    socket_->CloseAfter(kDiscardTime);
    return Leave(Phase::kDiscardingInput);
  }
  is_writing_ = true;
  socket_->Write(output_, [self = shared_from_this()](size_t size) {
    if (size == 0) return self->socket_->Close();
    self->is_writing_ = false;
    self->output_.erase(0, size);
    self->Flush();
    self->Read();
  });
}

void Session::Tick() {
  age_ += kTickPeriod;
  silence_ += kTickPeriod;
  const bool has_gone = silence_ > kSilenceBeforePing + kPingTimeout;
  if (has_gone || (!has_settings_ && age_ >= options_.stall_timeout)) return socket_->Close();
  socket_->After(kTickPeriod, [this] { Tick(); });
  if (!has_settings_) return;

  // Ticking a call may end it.
  const std::vector<std::pair<int32_t, CallPointer>> calls(calls_.begin(), calls_.end());
  for (const auto& [id, call] : calls) call->Tick(kTickPeriod, options_.stall_timeout);
  if (silence_ == kSilenceBeforePing) nghttp2_submit_ping(http2_, NGHTTP2_FLAG_NONE, nullptr);
  if (phase_ == Phase::kOpen && age_ >= max_age_) {
    phase_ = Phase::kWarned;
    nghttp2_submit_shutdown_notice(http2_);
    Flush();  // Or the ping would overtake it.
    nghttp2_submit_ping(http2_, NGHTTP2_FLAG_NONE, kPingAfterWarning);
  }
  if (age_ >= max_age_ + kPingTimeout) RefuseCalls();
  Flush();
}

void Session::OnPingAnswered(const uint8_t* payload) {
  const bool has_heard = std::memcmp(payload, kPingAfterWarning, sizeof kPingAfterWarning) == 0;
  if (has_heard && phase_ == Phase::kWarned) RefuseCalls();
}

void Session::RefuseCalls() {
  if (phase_ >= Phase::kRefusing) return;
  phase_ = Phase::kRefusing;
  nghttp2_submit_goaway(http2_, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(http2_),
                        NGHTTP2_NO_ERROR, nullptr, 0);
  FlushSoon();
}

void Session::Leave(Phase phase) {
  phase_ = phase;
  keyless_calls_.clear();
  for (const auto& [id, call] : std::exchange(calls_, {})) call->End();
  socket_->SetIdle(true);
  if (const auto done = std::exchange(on_done_, nullptr)) done(*this);
}

}  // namespace reprise::rpc
