#include "scheduler/api/shared/generate_call.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/fault.h"
#include "common/base/sha256.h"
#include "scheduler/api/http/event_stream.h"

namespace reprise::api {
namespace {

// Many long choices with log-probabilities could otherwise pile up to gigabytes.
constexpr size_t kMaxUnstreamedBytes = size_t{128} << 20;

// The tokens that each choice is sure to come to, as far as its request tells.
int64_t LeastReplyOf(const v1::GenerateRequest& request) {
  return request.ignore_eos() && request.has_max_tokens() ? request.max_tokens() : 1;
}

// Says which of several prompts a request was refused for.
Status ForPrompt(int prompt, const Status& error) {
  if (!absl::IsInvalidArgument(error)) return error;
  Status named = WithContext(error, fmt::format("with prompt[{}]", prompt));
  error.ForEachPayload([&](auto type, const auto& payload) { named.SetPayload(type, payload); });
  return named;
}

// Lives on the connection's thread, owned by whichever callbacks are pending.
class GenerateCall : public std::enable_shared_from_this<GenerateCall> {
 public:
  GenerateCall(Frontend& frontend, std::shared_ptr<http::Connection> connection, Caller caller,
               Request request, std::shared_ptr<ReplyWriter> writer)
      : frontend_(frontend),
        connection_(std::move(connection)),
        caller_(std::move(caller)),
        choices_(request.choices),
        replies_(choices_ * std::max<int>(request.prompts.size(), 1)),
        stream_(request.stream),
        spellings_(std::move(request.spellings)),
        request_(std::move(request.generate)),
        prompts_(std::move(request.prompts)),
        writer_(std::move(writer)) {
    caller_.routing_hint = std::move(request.routing_hint);
    caller_.siblings.to_follow = replies_ - 1;
    if (const std::optional<int> tokens = request.default_max_tokens;
        tokens && !request_.has_max_tokens()) {
      request_.set_max_tokens(std::min(*tokens, caller_.tenant->max_tokens.value_or(*tokens)));
    }
  }

  void Start() {
    connection_->OnAbandoned([self = shared_from_this()] { self->End(); });
    if (has_ended_) return;
    const Status fits = CheckChoicesFit(/*prompt_tokens=*/0, /*share_prompt=*/true);
    if (!fits.ok()) {
      frontend_.NoteRefusal(caller_, fits);
      return Fail(fits);
    }
    Generate(replies_ == 1 ? std::move(request_) : request_);
  }

 private:
  // Choices that the tenant's quotas could never admit together are not worth a retry.
  Status CheckChoicesFit(int64_t prompt_tokens, bool share_prompt) const {
    const Tenant& tenant = *caller_.tenant;
    if (tenant.max_concurrent && choices_ > *tenant.max_concurrent) {
      return BadField("n", "is {}, over the tenant's limit of {} requests at once", choices_,
                      *tenant.max_concurrent);
    }
    if (tenant.max_concurrent && replies_ > *tenant.max_concurrent) {
      return BadField(
          "prompt",
          "is a list that asks for {} replies, over the tenant's limit of {} requests at once",
          replies_, *tenant.max_concurrent);
    }
    if (!tenant.tokens_per_minute || choices_ == 1) return OkStatus();
    // Choices wait for the quota to refill, but none should be sure to wait for over a minute.
    const int64_t before_last =
        (share_prompt ? 1 : choices_ - 1) * prompt_tokens + (choices_ - 1) * LeastReplyOf(request_);
    if (before_last / 2 >= *tenant.tokens_per_minute) {
      return BadField(
          "n",
          "is {}, and the choices come to more than {} tokens, which is over two minutes' worth "
          "of the tenant's limit of {} tokens a minute",
          choices_, before_last, *tenant.tokens_per_minute);
    }
    return OkStatus();
  }

  void Generate(v1::GenerateRequest request) {
    const int index = static_cast<int>(streams_.size());
    request.set_choice_index(index % choices_);
    if (!prompts_.empty()) request.MergeFrom(prompts_[index / choices_]);
    streams_.push_back(frontend_.Generate(caller_, std::move(request), [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->connection_->Post([self] { self->CutOff(); });
    }));
    Read(index);
  }

  // The other choices wait for the first to start, to share its seed, fingerprint and date.
  Status GenerateOthers(const v1::Start& first) {
    const bool share_prompt = !request_.bypass_cache() && !request_.has_prompt_logprobs() &&
                              frontend_.CachesPrompts(first);
    RETURN_IF_ERROR(CheckChoicesFit(first.prompt_tokens(), share_prompt));
    if (!share_prompt) writer_->CountEachPrompt();
    v1::GenerateRequest request = std::move(request_);
    request.mutable_sampling()->set_seed(first.seed());
    request.set_model(first.model());
    request.set_fingerprint(first.fingerprint());
    request.set_template_date(first.template_date());
    for (int index = 1; index < replies_; ++index) {
      caller_.siblings = {.is_later = true, .shares_prompt = share_prompt && index % choices_ > 0};
      Generate(request);
    }
    prompts_.clear();
    return OkStatus();
  }

  void Read(int index) {
    streams_[index]->Read([self = shared_from_this(), index](StatusOr<v1::GenerateResponse> read) {
      self->connection_->Post([self, index, read = std::move(read)] { self->OnRead(index, read); });
    });
  }

  void OnRead(int index, const StatusOr<v1::GenerateResponse>& read) {
    if (has_ended_) return;
    if (!read.ok()) return Fail(read.status(), index);
    if (index == 0 && read->has_start()) {
      request_id_ = read->start().request_id();
      const Status others = replies_ > 1 ? GenerateOthers(read->start()) : OkStatus();
      if (!others.ok()) return Fail(others);
    }
    std::string text = writer_->Add(index, *read);
    // A whole answer may be megabytes long.
    output_ = output_.empty() ? std::move(text) : std::move(output_) + text;
    if (read->has_finish() && ++finished_ == replies_) return Succeed();
    if (!read->has_finish()) to_read_.push_back(index);
    if (stream_) return SendSoon();
    if (writer_->held_bytes() <= kMaxUnstreamedBytes) return ReadOn();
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
    connection_->StartStream(http::EventStreamHead(writer_->HeadersOf(request_id_)));
  }

  void Succeed() {
    End();
    if (stream_) {
      OpenStream();
      connection_->EndStream(output_);
    } else {
      connection_->Respond(
          {.headers = writer_->HeadersOf(request_id_), .body = std::move(output_)});
    }
  }

  void Fail(const Status& error, std::optional<int> index = std::nullopt) {
    End();
    Status reworded = Reword(error, spellings_);
    if (index && replies_ > choices_) reworded = ForPrompt(*index / choices_, reworded);
    if (is_streaming_) return connection_->EndStream(output_ + writer_->FailureEvent(reworded));
    connection_->Respond(writer_->Refusal(reworded));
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
  const std::shared_ptr<http::Connection> connection_;
  Caller caller_;
  const int choices_;  // Of each prompt.
  const int replies_;
  const bool stream_;
  const Spellings spellings_;
  v1::GenerateRequest request_;  // These two are kept only until every choice has its copy.
  std::vector<v1::GenerateRequest> prompts_;
  const std::shared_ptr<ReplyWriter> writer_;
  std::string request_id_;

  std::vector<std::shared_ptr<ReplyStream>> streams_;  // By choice.
  std::vector<int> to_read_;                           // Choices that wait for `output_` to go out.
  std::string output_;
  int finished_ = 0;
  bool is_sending_ = false;
  bool is_streaming_ = false;
  bool has_ended_ = false;
};

}  // namespace

http::Dialect::Answerer Generating(Frontend& frontend, Request request,
                                   std::shared_ptr<ReplyWriter> writer) {
  // A hint of any length is only ever compared, and is held for as long as its request waits.
  std::string& hint = request.routing_hint;
  if (!hint.empty()) ToHex(Sha256().Add(hint).Finish()).swap(hint);
  size_t held_bytes = BytesOf(request.spellings) + writer->echoed_bytes();
  for (const v1::GenerateRequest& prompt : request.prompts) held_bytes += prompt.SpaceUsedLong();
  return {
      .answer =
          [&frontend, request = std::move(request), writer = std::move(writer)](
              const std::shared_ptr<http::Connection>& connection, const Caller& caller) mutable {
            std::make_shared<GenerateCall>(frontend, connection, caller, std::move(request),
                                           std::move(writer))
                ->Start();
          },
      .held_bytes = held_bytes};
}

}  // namespace reprise::api
