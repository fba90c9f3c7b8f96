#include "scheduler/service/score_call.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/fault.h"
#include "scheduler/request/generation.h"
#include "scheduler/request/resolve.h"

namespace reprise {
namespace {

constexpr int kMaxContinuations = 2048;

// Gives `reader` every message as it is written, and the error if there is one.
void ReadToEnd(const std::shared_ptr<ReplyStream>& stream, ReplyStream::Reader reader) {
  stream->Read([stream, reader = std::move(reader)](StatusOr<v1::GenerateResponse> read) {
    const bool is_last = !read.ok() || read->has_finish();
    reader(std::move(read));
    if (!is_last) ReadToEnd(stream, reader);
  });
}

std::shared_ptr<ReplyStream> MakeStreamToRead(const RequestPath& path) {
  return std::make_shared<ReplyStream>(path.limits.max_unread_bytes, /*on_stalled=*/[] {});
}

v1::GenerateRequest SharedPartOf(v1::ScoreRequest& score) {
  v1::GenerateRequest request;
  request.set_model(score.model());
  request.set_fingerprint(score.fingerprint());
  if (score.has_chat()) request.mutable_chat()->Swap(score.mutable_chat());
  if (score.has_text()) request.mutable_text()->swap(*score.mutable_text());
  if (score.has_tokens()) request.mutable_tokens()->Swap(score.mutable_tokens());
  request.set_max_tokens(0);
  request.set_prompt_logprobs(score.top_logprobs());
  request.set_priority(score.priority());
  request.set_bypass_cache(score.bypass_cache());
  request.set_cache_salt(score.cache_salt());
  request.set_template_date(score.template_date());
  request.set_prompt_cache_retention(score.prompt_cache_retention());
  return request;
}

// The first continuation starts before the others, which then share its model, date and prompt.
class ScoreCall : public std::enable_shared_from_this<ScoreCall> {
 public:
  ScoreCall(const RequestPath& path, const Frontend& frontend, Caller caller,
            v1::ScoreRequest request, Frontend::Callback<v1::ScoreResponse> done)
      : path_(path),
        frontend_(frontend),
        caller_(std::move(caller)),
        shared_(SharedPartOf(request)),
        continuations_(std::move(*request.mutable_continuations())),
        done_(std::move(done)),
        unfinished_(continuations_.size()) {}

  void Start() {
    if (const Status checked = Check(); !checked.ok()) {
      frontend_.NoteRefusal(caller_, checked);
      return End(checked);
    }
    caller_.siblings.to_follow = continuations_.size() - 1;
    Launch(0);
  }

  void End(const Status& outcome) {
    absl::ReleasableMutexLock lock(&mutex_);
    if (done_ == nullptr) return;
    const auto done = std::exchange(done_, nullptr);
    const auto streams = std::exchange(streams_, {});
    v1::ScoreResponse response = std::move(response_);
    lock.Release();
    for (const std::shared_ptr<ReplyStream>& stream : streams) stream->Cancel();
    outcome.ok() ? done(std::move(response)) : done(outcome);
  }

 private:
  Status Check() const {
    const int count = continuations_.size();
    if (count < 1 || count > kMaxContinuations) {
      return BadField("continuations", "has {} entries; it must have 1 to {}", count,
                      kMaxContinuations);
    }
    if (const std::optional<int> most = caller_.tenant->max_concurrent; most && count > *most) {
      return BadField("continuations",
                      "has {} entries, over the tenant's limit of {} requests at once", count,
                      *most);
    }
    if (const int top = shared_.prompt_logprobs(); top < 0 || top > kMostTopLogprobs) {
      return BadField("top_logprobs", "is {}; it must be from 0 to {}", top, kMostTopLogprobs);
    }
    if (std::cmp_greater(count * shared_.ByteSizeLong(), path_.limits.max_request_bytes)) {
      return ResourceExhausted(
          "{} continuations each take a copy of {} bytes, which is over the limit of {}", count,
          shared_.ByteSizeLong(), path_.limits.max_request_bytes);
    }
    return OkStatus();
  }

  void Launch(int index) {
    const std::shared_ptr<ReplyStream> stream = MakeStreamToRead(path_);
    {
      absl::MutexLock lock(&mutex_);
      if (done_ == nullptr) return;
      streams_.push_back(stream);
      response_.add_scores();
    }
    ReadToEnd(stream, std::bind_front(&ScoreCall::OnRead, shared_from_this(), index));
    std::make_shared<Generation>(path_, caller_, shared_, stream,
                                 Errand{.continuation = std::move(continuations_[index])})
        ->Start();
  }

  void LaunchOthers(const v1::Start& first) {
    shared_.set_model(first.model());
    shared_.set_fingerprint(first.fingerprint());
    shared_.set_template_date(first.template_date());
    caller_.siblings = {.is_later = true,
                        .shares_prompt = !shared_.bypass_cache() && frontend_.CachesPrompts(first)};
    for (int index = 1; index < continuations_.size(); ++index) Launch(index);
  }

  void OnRead(int index, StatusOr<v1::GenerateResponse> read) {
    if (absl::IsInvalidArgument(read.status())) {
      return End(WithContext(read.status(), fmt::format("with continuations[{}]", index)));
    }
    if (!read.ok()) return End(read.status());
    if (index == 0 && read->has_start()) LaunchOthers(read->start());
    if (const std::optional<Status> outcome = Gather(index, *read)) End(*outcome);
  }

  // Returns the call's outcome, once it has one.
  std::optional<Status> Gather(int index, v1::GenerateResponse& message) {
    absl::MutexLock lock(&mutex_);
    if (done_ == nullptr) return std::nullopt;
    bytes_ += message.scores().ByteSizeLong();
    if (std::cmp_greater(bytes_, path_.limits.max_request_bytes)) {
      return ResourceExhausted("the scores are over the limit of {} bytes",
                               path_.limits.max_request_bytes);
    }
    v1::ContinuationScore& score = *response_.mutable_scores(index);
    if (message.has_start()) {
      response_.set_model(message.start().model());
      response_.set_fingerprint(message.start().fingerprint());
      response_.set_template_date(message.start().template_date());
    } else if (message.has_scores()) {
      for (v1::TokenLogprobs& token : *message.mutable_scores()->mutable_tokens()) {
        score.set_logprob(score.logprob() + token.logprob());
        score.add_tokens()->Swap(&token);
      }
    } else if (message.has_finish()) {
      score.set_digest(message.finish().prompt_digest());
      score.set_cached_tokens(message.finish().cached_tokens());
      response_.set_prompt_tokens(message.finish().prompt_tokens() - score.tokens_size());
      if (--unfinished_ == 0) return OkStatus();
    }
    return std::nullopt;
  }

  const RequestPath& path_;
  const Frontend& frontend_;
  // These three belong to whichever thread launches.
  Caller caller_;
  v1::GenerateRequest shared_;
  google::protobuf::RepeatedPtrField<v1::Continuation> continuations_;

  absl::Mutex mutex_;
  Frontend::Callback<v1::ScoreResponse> done_ ABSL_GUARDED_BY(mutex_);  // Null once it has ended.
  std::vector<std::shared_ptr<ReplyStream>> streams_ ABSL_GUARDED_BY(mutex_);
  v1::ScoreResponse response_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int unfinished_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::function<void()> StartScore(const RequestPath& path, const Frontend& frontend, Caller caller,
                                 v1::ScoreRequest request,
                                 Frontend::Callback<v1::ScoreResponse> done) {
  const auto call = std::make_shared<ScoreCall>(path, frontend, std::move(caller),
                                                std::move(request), std::move(done));
  call->Start();
  return [call] { call->End(Cancelled("the request was cancelled")); };
}

std::function<void()> StartReplay(const RequestPath& path, Caller caller, v1::ReplayRequest request,
                                  Frontend::Callback<v1::ReplayResponse> done) {
  const auto check = std::make_shared<ReceiptCheck>(std::move(*request.mutable_receipt()));
  const std::shared_ptr<ReplyStream> stream = MakeStreamToRead(path);
  ReadToEnd(stream, [check, done = std::move(done)](const StatusOr<v1::GenerateResponse>& read) {
    if (!read.ok()) return done(read.status());
    if (!read->has_finish()) return;
    v1::ReplayResponse verdict = check->verdict();
    verdict.set_worker(read->finish().worker());
    done(std::move(verdict));
  });
  std::make_shared<Generation>(path, std::move(caller), v1::GenerateRequest(), stream,
                               Errand{.check = check})
      ->Start();
  return [stream] { stream->Cancel(); };
}

}  // namespace reprise
