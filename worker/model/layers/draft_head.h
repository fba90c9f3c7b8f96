// Layers that guess the model's next picks, from its checkpoint or from one of their own. They run
// on the ranks, and keep all their state in the sequences' pages. When to ask them, and for how
// many guesses, is worker/draft's business.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/model/layers/draft_block.h"
#include "worker/model/layers/layer.h"

namespace reprise {

class DraftHead {
 public:
  virtual ~DraftHead() = default;

  // The model's stream has been through `layers` layers. It must be left as it is.
  virtual void Observe(const Pass& /*pass*/, int /*layers*/) const {}

  // Brings the head's cache up to a step of the model. It may start the stream afresh. If it reads
  // the last layer, the model's final states are in stream.normed().
  virtual void Follow(const Pass& pass) const = 0;

  // Runs the head on a row or a DraftBlock of each sequence. Returns for each row the state from
  // which the token after it is guessed. What it caches stands in for those positions until Follow
  // comes to them.
  virtual Matrix<Bf16> Draft(const Pass& pass) const = 0;
};

// Where a draft head does not read and pick tokens as the model does.
struct DraftVocabulary {
  std::optional<TensorInfo> embedding;
  bool ignores_embedding_scale = false;
  std::optional<TensorInfo> head;
  std::vector<TokenId> ids;  // One for each row of `head`.
};

class DraftHeadSpec {
 public:
  struct Facts {
    // A checkpoint has the head if it has this tensor, whatever its config says.
    std::string marker;
    std::string prefix;      // How the names of all its tensors begin.
    int most_drafts = 0;     // Of one sequence in a step.
    int first_position = 0;  // It has no rows before this.
    // Otherwise the model's last layer may skip the rows that have no output.
    bool reads_last_layer = true;
    std::optional<DraftBlock> block;
  };

  virtual ~DraftHeadSpec() = default;

  virtual Facts facts() const = 0;
  virtual void ListTensors(TensorList& list) const = 0;
  // The same head with its keys and values in `format`.
  virtual std::shared_ptr<const DraftHeadSpec> Caching(KvFormat format) const = 0;
  // Adds its layers after the model's.
  virtual void DeclareCache(const RankShare& share, CacheLayout& layout) const = 0;
  virtual void DeclareNeeds(const RankShare& share, Needs& needs) const = 0;
  // `first_layer` is the index of its first layer in the CacheLayout.
  virtual StatusOr<std::unique_ptr<DraftHead>> Load(WeightLoader& loader, const RankShare& share,
                                                    int first_layer) const = 0;
};

}  // namespace reprise
