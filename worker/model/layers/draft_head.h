// Layers of a checkpoint that guess the model's next picks. They run on the ranks, share the
// model's embedding and head, and keep all their state in the sequences' pages. When to ask them,
// and for how many guesses, is worker/draft's business.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/model/layers/layer.h"

namespace reprise {

// Both begin with the stream as the caller left it, and start it afresh.
class DraftHead {
 public:
  virtual ~DraftHead() = default;

  // Brings the head's cache up to a step of the model, whose final states are in stream.normed().
  virtual void Follow(const Pass& pass) const = 0;

  // Runs the head on one row of each sequence, and leaves states for the model's head in
  // stream.normed(). What it caches stands in for that position until Follow comes to it.
  virtual void Draft(const Pass& pass) const = 0;
};

class DraftHeadSpec {
 public:
  struct Facts {
    // A checkpoint has the head if it has this tensor, whatever its config says.
    std::string marker;
    std::string prefix;      // How the names of all its tensors begin.
    int most_drafts = 0;     // Of one sequence in a step.
    int first_position = 0;  // It has no rows before this.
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
