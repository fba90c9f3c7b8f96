#include "worker/constraint/mask_maker.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

namespace reprise {
namespace {

constexpr int64_t kCacheBytes = 16 << 20;  // Of text. Compiled, it may be 30 times as large.
constexpr int64_t kLiveBytesForTenant = 16 << 20;  // Of text too.
constexpr size_t kSmallGrammarBytes = 16 << 10;
constexpr int kThreadsAhead = 2;
constexpr int kJobsForThread = 4;  // Fewer are done before another thread could wake.
// A tenant's effort within one step, as Matcher counts it. With a large vocabulary, the first is
// about eight walks over all of it, and the second is about an ordinary mask.
constexpr int64_t kEffortForTenant = 2'000'000;
constexpr int64_t kEffortForJob = 20'000;

// A helper that starts late finds nothing left, so nobody waits for it.
class Batch {
 public:
  explicit Batch(std::span<MaskJob> jobs) : jobs_(jobs) {
    for (const MaskJob& job : jobs) {
      allowances_.try_emplace(job.tenant, kEffortForTenant).first->second += kEffortForJob;
    }
  }

  void Work() {
    for (size_t i = next_++; i < jobs_.size(); i = next_++) {
      MaskJob& job = jobs_[i];
      job.made = job.guide->Fill(job.drafts, job.masks, allowances_.at(job.tenant));
      job.status = job.guide->status();
      const absl::MutexLock lock(&mutex_);
      ++finished_;
    }
  }

  void Await() { const absl::MutexLock lock(&mutex_, absl::Condition(this, &Batch::IsDone)); }

 private:
  bool IsDone() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return finished_ == jobs_.size(); }

  const std::span<MaskJob> jobs_;
  std::map<TenantTag, std::atomic<int64_t>> allowances_;
  std::atomic<size_t> next_ = 0;
  absl::Mutex mutex_;
  size_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

MaskMaker::MaskMaker(int vocabulary_size, std::shared_ptr<Lazy<Vocabulary>> vocabulary, int threads)
    : vocabulary_size_(vocabulary_size),
      vocabulary_(vocabulary ? std::move(vocabulary) : std::make_shared<Lazy<Vocabulary>>([] {
        return NotFound("this engine has none");
      })),
      threads_(threads),
      cache_(kCacheBytes) {}

// Tasks post more tasks, so the queue must outlast them.
MaskMaker::~MaskMaker() {
  const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return waiting_.empty(); };
  const absl::MutexLock lock(&mutex_, absl::Condition(&idle));
}

StatusOr<GrammarCache::Grammar> MaskMaker::Hold(TenantTag tenant,
                                                const GrammarCache::Grammar& grammar,
                                                int64_t bytes) {
  std::erase_if(live_, [](const LiveGrammar& live) { return live.hold.expired(); });
  int64_t total = bytes;
  for (const LiveGrammar& live : live_) {
    if (live.tenant != tenant) continue;
    const auto hold = live.hold.lock();
    if (hold != nullptr && *hold == grammar) return GrammarCache::Grammar(hold, grammar.get());
    total += live.bytes;
  }
  if (total > kLiveBytesForTenant) {
    return ResourceExhausted(
        "the grammars of this tenant's requests on one worker would have {} bytes, and the limit "
        "is {}",
        total, kLiveBytesForTenant);
  }
  const auto hold = std::make_shared<GrammarCache::Grammar>(grammar);
  live_.push_back({tenant, bytes, hold});
  return GrammarCache::Grammar(hold, grammar.get());
}

StatusOr<std::shared_ptr<Guide>> MaskMaker::MakeGuide(TokenRules constraint, const Reply& reply) {
  if (constraint.empty()) return std::shared_ptr<Guide>();
  Guide::Parts parts{.vocabulary_size = vocabulary_size_,
                     .grammar_is_small = constraint.grammar.size() <= kSmallGrammarBytes,
                     .min_tokens = constraint.min_tokens,
                     .thinking = std::move(constraint.thinking),
                     .stop_ids = {reply.stop_ids.begin(), reply.stop_ids.end()}};
  if (parts.thinking || !constraint.grammar.empty()) parts.vocabulary = vocabulary_;
  if (!constraint.grammar.empty()) {
    const int64_t bytes = std::ssize(constraint.grammar);
    GrammarCache::Grammar own;
    GrammarCache::Grammar& grammar =
        reply.bypass_cache
            ? own
            : cache_.Use(reply.tenant, fmt::format("{}:{}{}", reply.cache_salt.size(),
                                                   reply.cache_salt, constraint.grammar));
    if (grammar == nullptr) {
      grammar = std::make_shared<Lazy<CompiledGrammar>>(
          [text = std::move(constraint.grammar), vocabulary = vocabulary_] {
            return CompiledGrammar::Compile(text, *vocabulary->Get());
          });
    }
    ASSIGN_OR_RETURN(parts.grammar, Hold(reply.tenant, grammar, bytes));
  }
  return std::make_shared<Guide>(std::move(parts),
                                 std::vector(reply.generated.begin(), reply.generated.end()));
}

void MaskMaker::Run(std::span<MaskJob> jobs) {
  const auto batch = std::make_shared<Batch>(jobs);
  const int helpers = std::min<int>(threads_ - 1, (std::ssize(jobs) - 1) / kJobsForThread);
  if (helpers > 0 && !helpers_) helpers_.emplace(threads_ - 1);
  for (int i = 0; i < helpers; ++i) helpers_->Post([batch] { batch->Work(); });
  batch->Work();
  batch->Await();
  for (const MaskJob& job : jobs) {
    if (job.made == 0 && job.status.ok()) WorkAhead(job.tenant, job.guide);
  }
}

bool MaskMaker::working_ahead() const {
  const absl::MutexLock lock(&mutex_);
  return !waiting_.empty();
}

void MaskMaker::WorkAhead(TenantTag tenant, const std::shared_ptr<Guide>& guide) {
  if (!ahead_) ahead_.emplace(kThreadsAhead);
  guide->set_busy();
  const absl::MutexLock lock(&mutex_);
  const auto [line, fresh] = waiting_.try_emplace(tenant);
  line->second.push_back(guide);
  if (fresh) ahead_->Post([this, tenant] { ServeTenant(tenant); });
}

void MaskMaker::ServeTenant(TenantTag tenant) {
  std::shared_ptr<Guide> guide;  // Null if its request has ended.
  {
    const absl::MutexLock lock(&mutex_);
    guide = waiting_[tenant].front().lock();
    waiting_[tenant].pop_front();
  }
  if (guide) guide->WorkAhead();
  const absl::MutexLock lock(&mutex_);
  if (waiting_[tenant].empty()) {
    waiting_.erase(tenant);
  } else {
    ahead_->Post([this, tenant] { ServeTenant(tenant); });
  }
}

}  // namespace reprise
