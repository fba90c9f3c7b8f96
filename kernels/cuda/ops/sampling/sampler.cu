// A cluster takes one output and makes a few passes over its logits, each block over a run of ids.
// Nothing is sorted. Every reduction is over integers, so its order cannot matter.
#include <algorithm>
#include <bit>

#include "kernels/contract/token_mask.h"
#include "kernels/cuda/device/cluster_reducer.cuh"
#include "kernels/cuda/device/threshold.cuh"
#include "kernels/cuda/ops/sampling/sampler.h"

namespace reprise::cuda {
namespace {

constexpr int kThreads = 1024;
static_assert(ThresholdFinder::Suits(kThreads));

// A value for each id, and the run of ids that is this block's.
class Row {
 public:
  __device__ Row(const float* data, int size)
      : data_(data),
        size_(size),
        begin_(PlaceInCluster() * CeilDiv(size, ClusterBlocks())),
        end_(min(size, begin_ + CeilDiv(size, ClusterBlocks()))) {}

  // Another block's values may be read only after a reduction that follows their writing.
  __device__ float operator[](TokenId id) const { return data_[id]; }
  __device__ int size() const { return size_; }
  __device__ bool Owns(TokenId id) const { return id >= begin_ && id < end_; }

  // Calls `visit(id, value)` for this thread's share of the run.
  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
    constexpr int kAtOnce = 8;  // Loads in flight, to cover L2's latency.
    for (int first = begin_ + threadIdx.x; first < end_; first += kAtOnce * kThreads) {
      float value[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) value[i] = data_[min(first + i * kThreads, end_ - 1)];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kThreads < end_) visit(first + i * kThreads, value[i]);
      }
    }
  }

 private:
  const float* data_;
  int size_;
  int begin_;
  int end_;
};

struct Survey {
  TokenId best;
  bool finite;
  uint64_t hash;
};

__device__ Survey SurveyOf(Row values, ClusterReducer& reduce) {
  float best_value = -INFINITY;
  TokenId best_id = 0;
  bool finite = true;
  uint64_t hash = 0;
  values.ForEach([&](TokenId id, float value) {
    if (value > best_value) best_value = value, best_id = id;
    finite &= IsFinite(value);
    hash += LogitHashTerm(id, value);
  });
  // A row that is not finite has no best id, so a rank above all others stands for that.
  constexpr uint64_t kNotFinite = ~uint64_t{0};
  const uint64_t best = reduce(finite ? RankOf(best_value, best_id) : kNotFinite, Greater{});
  return {IdOfRank(best), best != kNotFinite, reduce(hash, Plus{})};
}

// Applies penalties and biases into `scores`, which first serves to count each id's occurrences.
__device__ void Adjust(const Sampling& sampling, const OutputView& output, Row logits,
                       float* scores) {
  constexpr uint32_t kInPrompt = 1U << 31;
  const StepOutput& request = output.request;
  auto* counts = reinterpret_cast<uint32_t*>(scores);
  const bool penalises = request.sampling.HasPenalties();
  if (penalises) {
    logits.ForEach([&](TokenId id, float) { counts[id] = 0; });
    __syncthreads();
    const int32_t* pages = sampling.step->pages.data + output.first_page;
    for (int position = threadIdx.x; position <= request.position; position += kThreads) {
      const TokenId id =
          sampling.token_log[pages[position / sampling.page_tokens] * sampling.page_tokens +
                             position % sampling.page_tokens];
      if (!logits.Owns(id)) continue;
      position < request.reply_start ? atomicOr(counts + id, kInPrompt) : atomicAdd(counts + id, 1);
    }
    __syncthreads();
  }
  logits.ForEach([&](TokenId id, float logit) {
    const uint32_t count = penalises ? __ldcg(counts + id) : 0;
    scores[id] = Penalised(logit, count != 0, count & ~kInPrompt, request.sampling);
  });
  __syncthreads();
  for (int i = threadIdx.x; i < request.bias_count; i += kThreads) {
    const LogitBias bias = sampling.step->biases.data[request.first_bias + i];
    if (logits.Owns(bias.id)) scores[bias.id] += bias.bias;
  }
  __syncthreads();
}

// Writes the scores with the mask applied to `masked`, where they may be already. Returns the best.
__device__ TokenId ApplyMask(Row scores, const uint32_t* mask, float* masked,
                             ClusterReducer& reduce) {
  float best_score = -INFINITY;
  TokenId best_id = 0;
  scores.ForEach([&](TokenId id, float score) {
    if (!IsAllowed(mask, id)) score = -INFINITY;
    if (score > best_score) best_score = score, best_id = id;
    masked[id] = score;
  });
  return IdOfRank(reduce(RankOf(best_score, best_id), Greater{}));
}

// Sampling at a temperature above 0.
class NoisyPicker {
 public:
  __device__ NoisyPicker(Row scores, TokenId best, const StepOutput& request,
                         ClusterReducer& reduce)
      : reduce_(reduce),
        scores_(scores),
        best_score_(scores[best]),
        params_(request.sampling),
        noise_key_(NoiseKey(request.sampling, request.position + 1)) {}

  // Top-p needs no threshold. The winner among all ids is also the winner among those that top-p
  // keeps, if it is kept. If it is not, then neither is any id at or below it, so the race is run
  // again above it. That happens with probability 1 - p.
  __device__ TokenId Pick() const {
    const bool has_top_k = params_.top_k > 0 && params_.top_k < scores_.size();
    const float top_k_floor = has_top_k ? Z(KthHighest()) : -INFINITY;
    float floor = params_.min_p > 0 ? fmaxf(top_k_floor, MinPFloor(params_.min_p)) : top_k_floor;
    while (true) {
      const TokenId winner = Race(floor);
      const float z = Z(scores_[winner]);
      if (params_.top_p >= 1 || z == 0 || TopPKeeps(z, top_k_floor)) return winner;
      floor = FloatOfOrder(OrderOf(z) + 1);
    }
  }

 private:
  __device__ float Z(float score) const {
    return Tempered(score, best_score_, params_.temperature);
  }

  __device__ float KthHighest() const {
    const Threshold threshold = ThresholdFinder().Find(params_.top_k, [&](const auto& visit) {
      scores_.ForEach([&](TokenId, float score) { visit(OrderOf(score)); });
    });
    return FloatOfOrder(threshold.order);
  }

  // The id with the highest z + noise, among those whose z is at least `floor`.
  __device__ TokenId Race(float floor) const {
    // Noise costs two logarithms, and its leading zeros bound it for less. So an id is skipped when
    // even its bound is under the best that any thread has seen; such an id could not have won.
    __shared__ uint32_t leader;
    if (threadIdx.x == 0) leader = OrderOf(kLeastGumbelNoise);
    __syncthreads();
    uint64_t best = 0;
    scores_.ForEach([&](TokenId id, float score) {
      const float z = Z(score);
      if (z < floor) return;
      const uint64_t bits = RandomBits(noise_key_, id);
      const float most_noise = fmaf(static_cast<float>(__clzll(bits)), kLnOf2, 0.75F);
      if (OrderOf(z + most_noise) < *static_cast<volatile uint32_t*>(&leader)) return;
      const float value = z + GumbelOfBits(bits);
      best = max(best, RankOf(value, id));
      atomicMax(&leader, OrderOf(value));
    });
    return IdOfRank(reduce_(best, Greater{}));
  }

  __device__ bool TopPKeeps(float z_of_id, float top_k_floor) const {
    uint64_t total = 0;
    uint64_t above = 0;
    scores_.ForEach([&](TokenId, float score) {
      const float z = Z(score);
      const uint64_t mass = z >= top_k_floor ? Mass(z) : 0;
      total += mass;
      above += z > z_of_id ? mass : 0;
    });
    total = reduce_(total, Plus{});
    return reduce_(above, Plus{}) < TopPMass(params_.top_p, total);
  }

  ClusterReducer& reduce_;
  const Row scores_;
  const float best_score_;
  const SamplingParams params_;
  const uint64_t noise_key_;
};

__device__ bool WritesPick() { return threadIdx.x == 0 && PlaceInCluster() == 0; }

// The highest rank below `limit` in this thread's share. 0 if there is none.
__device__ uint64_t OwnHighestBelow(Row logits, uint64_t limit) {
  uint64_t highest = 0;
  logits.ForEach([&](TokenId id, float logit) {
    if (const uint64_t rank = RankOf(logit, id); rank < limit) highest = max(highest, rank);
  });
  return highest;
}

__device__ void ReportLogprobs(Row logits, TokenId best, TokenId picked, const StepOutput& request,
                               ClusterReducer& reduce, Pick& pick) {
  const float best_logit = logits[best];
  const float picked_logit = logits[picked];
  const int top_count = min(request.top_logprobs, logits.size());
  uint64_t total = 0;
  uint32_t place = 0;
  logits.ForEach([&](TokenId id, float logit) {
    total += Mass(logit - best_logit);
    place += logit > picked_logit || (logit == picked_logit && id <= picked);
  });
  total = reduce(total, Plus{});
  if (request.given >= 0) place = reduce(place, Plus{});
  if (WritesPick()) {
    pick.logprob = LogProbability(picked_logit, best_logit, total);
    pick.top_count = top_count;
    if (request.given >= 0) pick.rank = place;
  }
  // Each thread offers the highest of its share, and looks again only once that has been taken.
  uint64_t taken = RankOf(best_logit, best);
  uint64_t offer = taken;
  for (int index = 0; index < top_count; ++index) {
    if (index > 0) {
      if (offer == taken) offer = OwnHighestBelow(logits, taken);
      taken = reduce(offer, Greater{});
    }
    if (const TokenId id = IdOfRank(taken); WritesPick()) {
      pick.top[index] = {id, LogProbability(logits[id], best_logit, total)};
    }
  }
}

__global__ void __launch_bounds__(kThreads) Sample(const __grid_constant__ Sampling sampling) {
  ClusterReducer reduce;
  AwaitEarlierKernels();
  const int64_t row = blockIdx.x / ClusterBlocks();
  const int index = sampling.first_output + row;
  if (index >= sampling.step->outputs.size) return;
  const OutputView& output = sampling.step->outputs.data[index];
  const StepOutput& request = output.request;
  const Row logits(sampling.logits.data + row * sampling.logits.columns, sampling.vocabulary);
  const Survey raw = SurveyOf(logits, reduce);

  Row scores = logits;
  Survey adjusted = raw;
  float* const scratch = sampling.scores + row * sampling.vocabulary;
  if (raw.finite && (request.sampling.HasPenalties() || request.bias_count > 0)) {
    Adjust(sampling, output, logits, scratch);
    scores = {scratch, sampling.vocabulary};
    adjusted = SurveyOf(scores, reduce);
  }
  if (adjusted.finite && request.mask >= 0) {
    const uint32_t* mask =
        sampling.step->masks.data + int64_t{request.mask} * MaskWords(sampling.vocabulary);
    adjusted.best = ApplyMask(scores, mask, scratch, reduce);
    scores = {scratch, sampling.vocabulary};
  }

  TokenId token = adjusted.finite ? adjusted.best : 0;
  if (adjusted.finite && request.given >= 0) {
    token = request.given;
  } else if (adjusted.finite && request.sampling.temperature > 0) {
    token = NoisyPicker(scores, adjusted.best, request, reduce).Pick();
  }
  Pick& pick = sampling.picks[index];
  if (WritesPick()) pick = {.logits_hash = raw.hash, .token = token, .finite = adjusted.finite};
  if (adjusted.finite && request.top_logprobs >= 0) {
    ReportLogprobs(logits, raw.best, token, request, reduce, pick);
  }
}

__global__ void LogPicks(const StepView* step, const Pick* picks, TokenId* token_log,
                         int page_tokens) {
  AwaitEarlierKernels();
  for (int index = threadIdx.x; index < step->outputs.size; index += blockDim.x) {
    const OutputView& output = step->outputs.data[index];
    const int position = output.request.position + 1;
    const int page = step->pages.data[output.first_page + position / page_tokens];
    token_log[page * page_tokens + position % page_tokens] = picks[index].token;
  }
}

}  // namespace

cudaError_t LaunchLogPicks(const Queue& queue, const StepView* step, const Pick* picks,
                           TokenId* token_log, int page_tokens) {
  return Launch<LogPicks>(queue, {dim3(1), 4 * kWarpSize}, step, picks, token_log, page_tokens);
}

cudaError_t LaunchSampler(const Queue& queue, const Sampling& sampling) {
  const int rows = sampling.logits.rows;
  const int spare = std::bit_floor<unsigned>(queue.multiprocessors / rows);
  const int cluster = queue.hopper ? std::clamp(spare, 1, kMostClusterBlocks) : 1;
  return Launch<Sample>(queue, {dim3(rows * cluster), kThreads, {}, cluster}, sampling);
}

}  // namespace reprise::cuda
