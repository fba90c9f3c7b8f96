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
    float* draft_logits;  // [logit_rows][draft_logit_columns()]
  };

  // The matrices are filled by `loader.FillAll()`.
  static StatusOr<Decoder> Load(WeightLoader& loader, const ModelSpec& spec,
                                const RankShare& share);

  // What the passes need beside the layers.
  void DeclareNeeds(Needs& needs) const;
  int hidden_size() const { return hidden_size_; }
  // Every rank's part of the vocabulary, side by side.
  int logit_columns() const { return ranks_ * vocabulary_.size(); }
  // The same for a draft head's own vocabulary. 0 if it has none.
  int draft_logit_columns() const { return ranks_ * draft_vocabulary_.size(); }

  // A ForwardPass of the model, which also keeps the draft head's cache up to date.
  void Run(const Memory& memory, Operations& ops) const;
  // A ForwardPass of the draft head alone.
  void RunDraft(const Memory& memory, Operations& ops) const;

 private:
  Status LoadDraftHead(WeightLoader& loader, const ModelSpec& spec, const RankShare& share);

  ResidualStream MakeStream(const Memory& memory, Operations& ops, bool drafts) const;
  // Runs the layers, and returns the outputs' final states. These outlast DraftHead::Follow.
  Matrix<Bf16> RunLayers(const Pass& pass) const;
  // Copies the outputs' rows of `states` aside.
  Matrix<Bf16> GatherStates(const Pass& pass, Matrix<Bf16> states) const;
  // May overwrite `states`.
  void PickTokens(const Memory& memory, Operations& ops, Matrix<Bf16> states) const;
  // All ranks' products with their rows of `head`, side by side at `out`.
  static Matrix<float> ComputeLogits(const Memory& memory, Operations& ops, Matrix<Bf16> states,
                                     const Weight& head, std::optional<float> cap, float* out);

  int hidden_size_ = 0;
  int ranks_ = 1;
  Range vocabulary_;
  std::unique_ptr<Weight> embedding_;
  std::optional<float> embedding_scale_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  std::optional<float> head_input_scale_;
  std::optional<float> logit_cap_;
  std::unique_ptr<Weight> untied_head_;  // Null if the embedding serves.

  std::unique_ptr<DraftHead> draft_head_;  // May be null.
  bool draft_head_reads_last_layer_ = false;
  std::optional<float> draft_embedding_scale_;
  // These are null, or empty, where the model's serve.
  std::unique_ptr<Weight> draft_embedding_;
  std::unique_ptr<Weight> draft_output_;
  Range draft_vocabulary_;  // The rank's rows of that.
  Buffer draft_sources_;    // As Operations::SpreadLogits has them.
};

}  // namespace reprise
