// The seam between the engine, which plans steps, and a model, which runs them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/cache/chunk_key.h"
#include "kernels/contract/backend.h"
#include "worker/cache/layout/page_region.h"
#include "worker/cache/layout/state_sizes.h"
#include "worker/model/layers/draft_block.h"

namespace reprise {

struct RunnerLimits {
  int page_tokens = 64;
  int pages = 0;
  int max_context = 0;
  int max_rows = 0;
  int max_sequences = 0;
  int max_outputs = 0;  // Sampled at once. A step may have more: see ProgramSpec.
  bool profile = false;
  int64_t adapter_bytes = 0;  // On each rank, for adapters' images.
};

// A model's program with a KV cache of its own. Beyond that cache and the last step's picks it
// keeps no state, and it knows nothing of requests. It must not outlive its model.
class Runner : public Program {
 public:
  // Like Launch, but runs the draft head alone, whose picks are guesses at the model's. A sequence
  // has one row or a DraftBlock, past position 0, and its row before came from a step of either
  // kind. A PreviousPick is of the last step of this kind. Each pick is left as the kLoggedToken of
  // the position after its output's. Otherwise the pages' slots for these rows hold anything
  // afterwards.
  virtual Status LaunchDraft(const StepPlan& /*plan*/) {
    return Unimplemented("the model has no draft head");
  }

  // Copies a piece for each rank to `offset` in that rank's memory for adapters. It waits for the
  // steps launched so far, and they do not see it. A piece is a multiple of kAdapterAlignment.
  virtual Status WriteAdapters(int64_t /*offset*/,
                               std::span<const std::span<const std::byte>> /*by_rank*/) {
    return Unimplemented("the model takes no adapters");
  }

  // One layer's rows of one page, as [page_tokens][CacheLayout::WidestRow], in an order that
  // is the same on every backend. A token's row is that of each of the layer's components in turn,
  // and then zeros; keys come head by head, and then values. A draft head's layers come after the
  // model's. The page is one of the layer's own table. No step may be in flight.
  virtual StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) = 0;

  // The raw logits, one for each id, of one of the last step's first `max_outputs` outputs. No step
  // may be in flight.
  virtual StatusOr<std::vector<float>> ReadLogits(int output) = 0;

  // Where all that a page holds lies, with each backend's regions together.
  virtual StatusOr<std::vector<PageRegion>> PageRegions() const = 0;
};

struct DraftHeadTraits {
  int layers = 0;
  int most_drafts = 0;  // Of one sequence in a step.
  std::optional<DraftBlock> block;
  // Of its files, if it has a checkpoint of its own. Then it is above 1.
  std::optional<uint64_t> hash;
};

// Of the whole model, however it is divided between ranks.
struct ModelTraits {
  int layers = 0;
  int vocabulary = 0;   // The ids that may be read and picked; the tokenizer knows each.
  int max_context = 0;  // The longest sequence that the model was made for.
  LayerShapes shapes;
  std::optional<DraftHeadTraits> draft_head;  // If one is loaded. Then pages hold its cache too.
  WindowTables windows;
  std::vector<int> layer_tables;  // Each layer's page table. Empty without window tables.
  StateSizes states;

  int TableOf(int layer) const { return layer_tables.empty() ? 0 : layer_tables[layer]; }
  // On which any match of a whole chunk counts.
  CacheGrid Grid(int chunk_tokens) const {
    return {chunk_tokens, chunk_tokens, windows, states.Tables(chunk_tokens)};
  }
  int cached_layers() const { return layers + (draft_head ? draft_head->layers : 0); }
};

// Weights on a backend, which outlives them.
class Model {
 public:
  virtual ~Model() = default;

  virtual ModelTraits traits() const = 0;

  // Not OK once the model is lost, as when one of its ranks dies, even if no step has run since.
  // Any thread may ask.
  virtual Status health() const { return OkStatus(); }

  // A runner takes FixedBytes + limits.pages * PageBytes of the backend's memory, at most.
  virtual int64_t FixedBytes(const RunnerLimits& limits) const = 0;
  virtual int64_t PageBytes(int page_tokens) const = 0;

  virtual StatusOr<std::unique_ptr<Runner>> MakeRunner(const RunnerLimits& limits) = 0;
};

}  // namespace reprise
