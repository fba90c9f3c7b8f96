#include "scheduler/http/completion_call.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "scheduler/http/completion_writer.h"
#include "scheduler/http/errors.h"
#include "scheduler/tenants/quotas.h"

namespace reprise::http {
namespace {

// Many long choices with log-probabilities could otherwise pile up to gigabytes.
constexpr size_t kMaxUnstreamedBytes = size_t{128} << 20;

// What the quota sets aside for each choice as it begins.
int64_t GrantOf(const v1::GenerateRequest& request) {
  if (!request.has_max_tokens()) return Quotas::Remainder{.most_tokens = INT32_MAX}.Grant();
  return Quotas::Remainder{request.max_tokens(), request.ignore_eos()}.Grant();
}

// Lives on the connection's thread, owned by whichever callbacks are pending.
class CompletionCall : public std::enable_shared_from_this<CompletionCall> {
 public:
  CompletionCall(Frontend& frontend, std::shared_ptr<Connection> connection, Caller caller,
                 CompletionRequest request)
      : frontend_(frontend),
        connection_(std::move(connection)),
        caller_(std::move(caller)),
        shape_(request.shape),
        request_(std::move(request.generate)),
        grant_(GrantOf(request_)),
        writer_(shape_, absl::ToUnixSeconds(absl::Now())) {
    caller_.routing_hint = std::move(request.routing_hint);
  }

  void Start() {
    connection_->OnAbandoned([self = shared_from_this()] { self->End(); });
    if (has_ended_) return;
    if (const Status fits = CheckChoicesFit(0); !fits.ok()) return Fail(fits);
    Generate(shape_.choices == 1 ? std::move(request_) : request_);
  }

 private:
  // Choices that the tenant's quotas could never admit together are not worth a retry.
  Status CheckChoicesFit(int64_t prompt_tokens) const {
    const Tenant& tenant = *caller_.tenant;
    if (tenant.max_concurrent && shape_.choices > *tenant.max_concurrent) {
      return InvalidArgument("n is {}, over the tenant's limit of {} requests at once",
                             shape_.choices, *tenant.max_concurrent);
    }
    // The prompt counts once, and the last choice may run into debt.
    if (tenant.tokens_per_minute && shape_.choices > 1 &&
        prompt_tokens + (shape_.choices - 1) * grant_ >= *tenant.tokens_per_minute) {
      return InvalidArgument(
          "n is {}, and with {} tokens set aside for each choice that is over the tenant's limit "
          "of "
          "{} tokens a minute",
          shape_.choices, grant_, *tenant.tokens_per_minute);
    }
    return OkStatus();
  }

  void Generate(v1::GenerateRequest request) {
    const int index = static_cast<int>(streams_.size());
    request.set_choice_index(index);
    streams_.push_back(frontend_.Generate(caller_, std::move(request), [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->connection_->Post([self] { self->CutOff(); });
    }));
    Read(index);
  }

  // The other choices wait for the first to start, to share its seed, fingerprint and date.
  void GenerateOthers(const v1::Start& first) {
    v1::GenerateRequest request = std::move(request_);
    request.mutable_sampling()->set_seed(first.seed());
    request.set_model(first.model());
    request.set_fingerprint(first.fingerprint());
    request.set_template_date(first.template_date());
    caller_.prompt_is_paid = true;
    while (std::ssize(streams_) < shape_.choices) Generate(request);
  }

  void Read(int index) {
    streams_[index]->Read([self = shared_from_this(), index](StatusOr<v1::GenerateResponse> read) {
      self->connection_->Post([self, index, read = std::move(read)] { self->OnRead(index, read); });
    });
  }

  void OnRead(int index, const StatusOr<v1::GenerateResponse>& read) {
    if (has_ended_) return;
    if (!read.ok()) return Fail(read.status());
    if (index == 0 && read->has_start()) {
      request_id_ = read->start().request_id();
      const Status fits = CheckChoicesFit(read->start().prompt_tokens());
      if (!fits.ok()) return Fail(fits);
      if (shape_.choices > 1) GenerateOthers(read->start());
    }
    output_ += writer_.Add(index, *read);
    if (writer_.is_finished()) return Succeed();
    if (!read->has_finish()) to_read_.push_back(index);
    if (shape_.stream) return SendSoon();
    if (writer_.held_bytes() <= kMaxUnstreamedBytes) return ReadOn();
    Fail(ResourceExhausted("the answer is over the limit of {} bytes; ask for it as a stream",
                           kMaxUnstreamedBytes));
  }

  void ReadOn() {
    for (const int index : std::exchange(to_read_, {})) Read(index);
  }

  // Going to the back of the queue gathers the choices' events into one write, and lets a choice
  // that was refused at once fail the request before the stream has begun.
  void SendSoon() {
    if (std::exchange(is_sending_, true)) return;
    connection_->Post([self = shared_from_this()] { self->Send(); });
  }

  void Send() {
    if (has_ended_) return;
    OpenStream();
    connection_->Stream(std::exchange(output_, {}),
                        [self = shared_from_this()] { self->OnSent(); });
  }

  void OnSent() {
    is_sending_ = false;
    output_.empty() ? ReadOn() : SendSoon();
  }

  void OpenStream() {
    if (std::exchange(is_streaming_, true)) return;
    // The last header tells nginx, as a proxy, not to gather the events.
    connection_->StartStream({.content_type = "text/event-stream; charset=utf-8",
                              .headers = {{"X-Request-Id", request_id_},
                                          {"Cache-Control", "no-cache"},
                                          {"X-Accel-Buffering", "no"}}});
  }

  void Succeed() {
    End();
    if (shape_.stream) {
      OpenStream();
      connection_->EndStream(output_);
    } else {
      connection_->Respond(
          {.headers = {{"X-Request-Id", request_id_}}, .body = std::move(output_)});
    }
  }

  void Fail(const Status& error) {
    End();
    const Response response = ErrorResponse(error);
    if (is_streaming_) return connection_->EndStream(output_ + Event(response.body));
    connection_->Respond(response);
  }

  void CutOff() {
    if (!has_ended_) connection_->Close();
  }

  // From here on the connection may be serving another request.
  void End() {
    has_ended_ = true;
    for (const std::shared_ptr<ReplyStream>& stream : streams_) stream->Cancel();
  }

  Frontend& frontend_;
  const std::shared_ptr<Connection> connection_;
  Caller caller_;
  const ReplyShape shape_;
  v1::GenerateRequest request_;  // Kept only until every choice has its copy.
  const int64_t grant_;
  CompletionWriter writer_;
  std::string request_id_;

  std::vector<std::shared_ptr<ReplyStream>> streams_;  // By choice.
  std::vector<int> to_read_;                           // Choices that wait for `output_` to go out.
  std::string output_;
  bool is_sending_ = false;
  bool is_streaming_ = false;
  bool has_ended_ = false;
};

}  // namespace

void StartCompletion(Frontend& frontend, std::shared_ptr<Connection> connection, Caller caller,
                     CompletionRequest request) {
  std::make_shared<CompletionCall>(frontend, std::move(connection), std::move(caller),
                                   std::move(request))
      ->Start();
}

}  // namespace reprise::http
