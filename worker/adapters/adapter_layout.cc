#include "worker/adapters/adapter_layout.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "common/base/sha256.h"
#include "worker/model/decoder.h"

namespace reprise {
namespace {

// The recipe is permanent, for the hash enters fingerprints.
std::string HashOf(const AdapterWeights& weights) {
  Sha256 hash;
  hash.AddField("reprise adapter");
  for (const auto& [name, factors] : weights) {
    hash.AddField(name).AddInteger(factors.rank).AddInteger(BitsOf(factors.scale));
    hash.Add(std::as_bytes(std::span(factors.a))).Add(std::as_bytes(std::span(factors.b)));
  }
  return ToHex(hash.Finish());
}

// The columns of A and the rows of B that belong to `windows`, which have the same columns.
LowRank CutTo(const LowRank& whole, std::span<const TensorWindow> windows) {
  LowRank cut = {.rank = whole.rank, .scale = whole.scale};
  const TensorWindow& first = windows.front();
  for (int64_t k = 0; k < whole.rank; ++k) {
    const auto row = whole.a.begin() + k * first.tensor.columns;
    cut.a.insert(cut.a.end(), row + first.columns.begin, row + first.columns.end);
  }
  for (const TensorWindow& window : windows) {
    const Range elements = window.rows.Scaled(whole.rank);
    cut.b.insert(cut.b.end(), whole.b.begin() + elements.begin, whole.b.begin() + elements.end);
  }
  return cut;
}

std::vector<Bf16> RandomValues(uint64_t key, int count, float deviation) {
  const RandomTensor source = {.key = key, .deviation = deviation};
  std::vector<Bf16> values(count);
  for (int i = 0; i < count; ++i) values[i] = source.At(0, i);
  return values;
}

}  // namespace

StatusOr<AdapterLayout> AdapterLayout::Of(const Checkpoint& checkpoint, int slices, int ranks) {
  AdapterLayout layout;
  for (int rank = 0; rank < ranks; ++rank) {
    ASSIGN_OR_RETURN(const RankShare share, RankShare::Make(slices, rank, ranks));
    WeightLoader surveyor(nullptr, checkpoint.tensors());
    RETURN_IF_ERROR(Decoder::Load(surveyor, checkpoint.spec(), share).status());
    for (const Block& block : layout.blocks_.emplace_back(surveyor.adapted_blocks())) {
      layout.matrices_.emplace(block.front().tensor.name, block.front().tensor);
    }
  }
  return layout;
}

std::shared_ptr<const Adapter> AdapterLayout::Pack(const AdapterWeights& weights,
                                                   std::shared_ptr<AdapterMeter> meter) const {
  Adapter adapter = {.hash = HashOf(weights), .meter = std::move(meter)};
  size_t largest = 0;
  for (const std::vector<Block>& of_rank : blocks_) {
    std::vector<LowRank> cuts;
    for (const Block& block : of_rank) {
      const auto found = weights.find(block.front().tensor.name);
      cuts.push_back(found == weights.end() ? LowRank() : CutTo(found->second, block));
    }
    largest = std::max(largest, adapter.images.emplace_back(MakeAdapterImage(cuts)).size());
  }
  for (std::vector<std::byte>& image : adapter.images) image.resize(largest);
  return std::make_shared<const Adapter>(std::move(adapter));
}

AdapterWeights AdapterLayout::RandomWeights(uint64_t seed, int rank) const {
  AdapterWeights weights;
  for (uint64_t keys = 0; const auto& [name, matrix] : matrices_) {
    const auto values = [&](int count, float deviation) {
      return RandomValues(RandomBits(Mix64(seed), keys++), count, deviation);
    };
    // An output moves by about a tenth of an input's size.
    weights[name] = {
        .rank = rank,
        .scale = 2,
        .a = values(rank * matrix.columns, 1 / std::sqrt(static_cast<float>(matrix.columns))),
        .b = values(matrix.rows * rank, 0.05F / std::sqrt(static_cast<float>(rank)))};
  }
  return weights;
}

}  // namespace reprise
