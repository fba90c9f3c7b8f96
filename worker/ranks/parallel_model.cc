#include "worker/ranks/parallel_model.h"

#include <algorithm>
#include <atomic>

#include "worker/ranks/remote_pages.h"

namespace reprise::ranks {
namespace {

template <typename T>
StatusOr<std::vector<T>> UnpackEach(const StatusOr<std::vector<std::string>>& answers) {
  RETURN_IF_ERROR(answers.status());
  std::vector<T> values(answers->size());
  for (size_t rank = 0; rank < values.size(); ++rank) {
    RETURN_IF_ERROR(Unpack((*answers)[rank], values[rank]));
  }
  return values;
}

bool Agree(const Pick& first, const Pick& second) {
  return first.finite == second.finite && first.token == second.token &&
         (!first.finite || first.logits_hash == second.logits_hash);
}

class ParallelModel final : public Model {
 public:
  ParallelModel(std::unique_ptr<Group> group, ModelTraits traits)
      : group_(std::move(group)), traits_(std::move(traits)) {}

  ModelTraits traits() const override { return traits_; }
  Status health() const override { return group_->alarm().status(); }

  // If these two cannot ask, neither can MakeRunner, which says why.

  int64_t FixedBytes(const RunnerLimits& limits) const override {
    struct Memory {
      int64_t fixed;
      int64_t free;
    };
    const auto ranks = UnpackEach<Memory>(group_->AskAll({Verb::kFixedBytes, 0, limits}));
    if (!ranks.ok()) return 0;
    int64_t bytes = 0;
    for (const Memory& rank : *ranks) {
      // What a device has less than rank 0's counts as taken.
      const int64_t shortfall = share_memory() ? 0 : ranks->front().free - rank.free;
      bytes = Combine(bytes, rank.fixed + shortfall);
    }
    return bytes;
  }

  int64_t PageBytes(int page_tokens) const override {
    const auto ranks = UnpackEach<int64_t>(group_->AskAll({Verb::kPageBytes, 0, {page_tokens}}));
    if (!ranks.ok()) return 1;
    int64_t bytes = 0;
    for (const int64_t of_rank : *ranks) bytes = Combine(bytes, of_rank);
    return bytes;
  }

  StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) override;

 private:
  class ParallelRunner;

  bool share_memory() const { return group_->options().share_memory; }
  int64_t Combine(int64_t a, int64_t b) const { return share_memory() ? a + b : std::max(a, b); }

  const std::unique_ptr<Group> group_;
  const ModelTraits traits_;
  std::atomic<int32_t> next_runner_ = 0;
};

class ParallelModel::ParallelRunner final : public Runner {
 public:
  ParallelRunner(Group& group, int32_t id) : group_(group), id_(id) {}

  ~ParallelRunner() override {
    remote_pages_.clear();
    group_.AskAll({Verb::kDropRunner, id_}).IgnoreError();
  }

  Status Launch(const StepPlan& plan) override {
    return group_.AskAll({Verb::kLaunch, id_}, plan).status();
  }

  Status LaunchDraft(const StepPlan& plan) override {
    return group_.AskAll({Verb::kLaunchDraft, id_}, plan).status();
  }

  Status SupplyMasks(std::span<const uint32_t> masks) override {
    return group_.AskAll({Verb::kSupplyMasks, id_}, {}, masks).status();
  }

  Status WriteAdapters(int64_t offset,
                       std::span<const std::span<const std::byte>> by_rank) override {
    std::vector<std::span<const uint32_t>> words;
    for (const std::span<const std::byte> piece : by_rank) {
      words.emplace_back(reinterpret_cast<const uint32_t*>(piece.data()),
                         piece.size() / sizeof(uint32_t));
    }
    return group_.AskEach({.verb = Verb::kWriteAdapters, .runner = id_, .offset = offset}, words);
  }

  // Every rank has sampled the same logits, so comparing their picks checks every step.
  StatusOr<std::vector<Pick>> Await() override {
    ASSIGN_OR_RETURN(auto picks, UnpackEach<std::vector<Pick>>(group_.AskAll({Verb::kAwait, id_})));
    for (size_t rank = 1; rank < picks.size(); ++rank) {
      if (std::ranges::equal(picks[rank], picks[0], Agree)) continue;
      group_.alarm().Raise(Internal("rank {} is out of step: its logits are not rank 0's", rank));
      return group_.alarm().status();
    }
    return std::move(picks[0]);
  }

  // Rank 0's.
  std::vector<OperationTime> Profile() const override {
    std::vector<std::string> names;
    std::vector<int64_t> calls;
    std::vector<double> seconds;
    const StatusOr<std::string> answer = group_.AskFirst({Verb::kProfile, id_});
    if (!answer.ok() || !Unpack(*answer, names, calls, seconds).ok()) return {};
    std::vector<OperationTime> times(names.size());
    for (size_t i = 0; i < times.size(); ++i) times[i] = {names[i], calls[i], seconds[i]};
    return times;
  }

  StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) override {
    const Command command = {.verb = Verb::kReadKv, .runner = id_, .layer = layer, .page = page};
    ASSIGN_OR_RETURN(const auto shards, UnpackEach<std::vector<Bf16>>(group_.AskAll(command)));
    // Each rank gives zeros for what it does not hold, and ranks that share a part agree on it.
    std::vector<Bf16> rows(shards.front().size());
    for (size_t rank = 0; rank < shards.size(); ++rank) {
      if (shards[rank].size() != rows.size()) {
        return DataLoss("rank {} sent a page of {} elements", rank, shards[rank].size());
      }
      for (size_t i = 0; i < rows.size(); ++i) rows[i].bits |= shards[rank][i].bits;
    }
    return rows;
  }

  StatusOr<std::vector<float>> ReadLogits(int output) override {
    ASSIGN_OR_RETURN(const std::string answer,
                     group_.AskFirst({.verb = Verb::kReadLogits, .runner = id_, .output = output}));
    std::vector<float> logits;
    RETURN_IF_ERROR(Unpack(answer, logits));
    return logits;
  }

  StatusOr<std::vector<PageRegion>> PageRegions() const override {
    if (!regions_.empty()) return regions_;
    const Verb verb = group_.in_one_process() ? Verb::kPageRegions : Verb::kServePages;
    ASSIGN_OR_RETURN(auto by_rank, UnpackEach<std::vector<PageRegion>>(group_.AskAll({verb, id_})));
    const absl::Duration patience = (kMaxStepsInFlight + 1) * group_.options().timeout;
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      std::vector<PageRegion>& of_rank = by_rank[rank];
      if (rank > 0 && verb == Verb::kServePages) {
        remote_pages_.push_back(
            std::make_unique<RemotePages>(*group_.link(rank), of_rank, patience));
        of_rank = remote_pages_.back()->regions();
      }
      regions_.insert(regions_.end(), of_rank.begin(), of_rank.end());
    }
    return regions_;
  }

 private:
  Group& group_;
  const int32_t id_;
  mutable std::vector<PageRegion> regions_;  // These two are made when they are first needed.
  mutable std::vector<std::unique_ptr<RemotePages>> remote_pages_;
};

StatusOr<std::unique_ptr<Runner>> ParallelModel::MakeRunner(const RunnerLimits& limits) {
  const int32_t id = next_runner_++;
  RETURN_IF_ERROR(group_->AskAll({Verb::kMakeRunner, id, limits}).status());
  return std::make_unique<ParallelRunner>(*group_, id);
}

}  // namespace

StatusOr<std::unique_ptr<Model>> MakeParallelModel(std::unique_ptr<Group> group,
                                                   ModelTraits traits) {
  RETURN_IF_ERROR(group->AwaitShards());
  return std::make_unique<ParallelModel>(std::move(group), std::move(traits));
}

StatusOr<std::unique_ptr<Model>> LoadOnThreads(std::span<Backend* const> backends,
                                               const Connector& connect,
                                               const Checkpoint& checkpoint,
                                               const GroupOptions& options) {
  REPRISE_CHECK(std::ssize(backends) == options.ranks);
  auto group = std::make_unique<Group>(options);
  for (int rank = 0; rank < options.ranks; ++rank) {
    group->alarm().Raise(
        group->AddThread({rank, options.slices, backends[rank], connect, checkpoint}));
    RETURN_IF_ERROR(group->alarm().status());
  }
  return MakeParallelModel(std::move(group), checkpoint.Traits());
}

}  // namespace reprise::ranks
