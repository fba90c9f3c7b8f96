#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/model/layers/model_spec.h"

namespace reprise {

// One rank's share of a model's weights on a backend, and the passes that run them.
class Decoder {
 public:
  // Where a runner keeps what the passes read and write. Null `communicator`: there is one rank.
  struct Memory {
    const Workspace& workspace;
    const DeviceCache& cache;
    Communicator* communicator;
    Bf16* inbox;          // ResidualStream::InboxRows of hidden states.
    int logit_rows;       // How many outputs are sampled at once.
    float* logits;        // [logit_rows][logit_columns()]
    float* logit_shards;  // The same, rank by rank. Unused on one rank.
  };

  // The matrices are filled by `loader.FillAll()`.
  static StatusOr<Decoder> Load(WeightLoader& loader, const ModelSpec& spec,
                                const RankShare& share);

  // What the passes need beside the layers.
  void DeclareNeeds(Needs& needs) const;
  int hidden_size() const { return hidden_size_; }
  // Every rank's part of the vocabulary, side by side.
  int logit_columns() const { return ranks_ * vocabulary_.size(); }

  // A ForwardPass of the model, which also keeps the draft head's cache up to date.
  void Run(const Memory& memory, Operations& ops) const;
  // A ForwardPass of the draft head alone.
  void RunDraft(const Memory& memory, Operations& ops) const;

 private:
  ResidualStream MakeStream(const Memory& memory, Operations& ops) const;
  // Copies the outputs' rows of the stream's normalised states aside.
  Matrix<Bf16> GatherStates(const Pass& pass) const;
  // May overwrite `states`.
  void PickTokens(const Memory& memory, Operations& ops, Matrix<Bf16> states) const;
  Matrix<float> ComputeLogits(const Memory& memory, Operations& ops, Matrix<Bf16> states) const;

  int hidden_size_ = 0;
  int ranks_ = 1;
  Range vocabulary_;
  std::unique_ptr<Weight> embedding_;
  std::optional<float> embedding_scale_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  std::optional<float> head_input_scale_;
  std::optional<float> logit_cap_;
  std::unique_ptr<Weight> untied_head_;    // Null if the embedding serves.
  std::unique_ptr<DraftHead> draft_head_;  // May be null.
};

}  // namespace reprise
