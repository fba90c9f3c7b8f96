#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/base/task_queue.h"
#include "worker/constraint/grammar_cache.h"
#include "worker/constraint/guide.h"

namespace reprise {

// One sequence's masks for a step.
struct MaskJob {
  std::shared_ptr<Guide> guide;
  TenantTag tenant{};
  std::span<const TokenId> drafts;
  std::span<uint32_t> masks;

  int made = 0;  // These two are the result, as Guide::Fill and Guide::status give it.
  Status status;
};

// An engine's guides, with the grammars that they share and the threads that they work on. It has
// no thread until it is first used. For one thread at a time.
class MaskMaker {
 public:
  // Without `vocabulary`, it takes no grammar and no thinking budget.
  MaskMaker(int vocabulary_size, std::shared_ptr<Lazy<Vocabulary>> vocabulary, int threads);
  ~MaskMaker();

  struct Reply {
    TenantTag tenant{};
    std::string_view cache_salt;
    bool bypass_cache = false;
    std::span<const TokenId> stop_ids;
    std::span<const TokenId> generated;
  };
  // Null for an empty constraint. Nothing is compiled yet. RESOURCE_EXHAUSTED if the grammars of
  // the tenant's guides would be too large together.
  StatusOr<std::shared_ptr<Guide>> MakeGuide(TokenRules constraint, const Reply& reply);

  // Does the jobs on several threads. A guide that makes no mask and has not failed is busy
  // afterwards: it works ahead on another thread, and so holds up no step. The jobs of
  // one tenant share a bounded amount of work.
  void Run(std::span<MaskJob> jobs);
  // Makes the guide busy, and has it work ahead in its tenant's turn.
  void WorkAhead(TenantTag tenant, const std::shared_ptr<Guide>& guide);
  bool working_ahead() const;

  void Purge(const TenantSet& tenants) { cache_.Purge(tenants); }

 private:
  struct LiveGrammar {
    TenantTag tenant{};
    int64_t bytes = 0;
    std::weak_ptr<GrammarCache::Grammar> hold;  // The guides own it, and the cache does not.
  };

  // The same grammar, which counts against its tenant for as long as the result lives.
  StatusOr<GrammarCache::Grammar> Hold(TenantTag tenant, const GrammarCache::Grammar& grammar,
                                       int64_t bytes);
  void ServeTenant(TenantTag tenant);

  const int vocabulary_size_;
  const std::shared_ptr<Lazy<Vocabulary>> vocabulary_;
  const int threads_;
  GrammarCache cache_;
  std::vector<LiveGrammar> live_;
  mutable absl::Mutex mutex_;
  // A tenant has one task in `ahead_` at a time, so tenants take turns.
  std::map<TenantTag, std::deque<std::weak_ptr<Guide>>> waiting_ ABSL_GUARDED_BY(mutex_);
  std::optional<TaskQueue> helpers_;
  std::optional<TaskQueue> ahead_;
};

}  // namespace reprise
