// The seam between the engine, which plans steps, and a model, which runs them.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/contract/backend.h"

namespace reprise {

struct RunnerLimits {
  int page_tokens = 64;
  int pages = 0;
  int max_context = 0;
  int max_rows = 0;
  int max_sequences = 0;
  int max_outputs = 0;
  bool profile = false;
};

// A part of each of a runner's pages, and its place in the page's image: all of the page's bytes in
// one piece, in an order that does not depend on the ranks. Row r of page p is the `row_bytes`
// bytes at first_page + p * row_bytes + r * device_stride.
struct PageRegion {
  Copier* backend = nullptr;
  std::byte* first_page = nullptr;
  int64_t row_bytes = 0;
  int rows = 1;
  int64_t device_stride = 0;
  int64_t image_offset = 0;
  int64_t image_stride = 0;
  // It holds the drafter's state, which follows all else in the image. A runner with no drafter has
  // the same image without it.
  bool drafter = false;
  bool remote = false;  // It lies in another process, and copies cross a socket.
};

// The most drafts of one sequence in a step of a model with an MTP layer. More would displace the
// state of a row that the sequence may have to go on from.
inline constexpr int kMostDraftsWithMtp = kStatesPerPage - 1;

// A model's program with a KV cache of its own. Beyond that cache and the last step's picks it
// keeps no state, and it knows nothing of requests. It must not outlive its model.
class Runner : public Program {
 public:
  // Like Launch, but runs the MTP layer alone, whose picks are guesses at the model's. A sequence
  // has one row, past position 0, and its row before came from a step of either kind. A
  // PreviousPick is of the last step of this kind. The pages' slots for these rows hold anything
  // afterwards.
  virtual Status LaunchMtp(const StepPlan& /*plan*/) {
    return Unimplemented("the model has no MTP layer");
  }

  // One layer's rows of one page, as [page_tokens][ModelTraits::kv_row_elements]. The order is the
  // same on every backend: a token's keys head by head, then its values. With latent
  // attention: its latent, its rotary key, and its index key, which is zeros in a layer with no
  // indexer. An MTP layer comes after the others. No step may be in flight.
  virtual StatusOr<std::vector<Bf16>> ReadKv(int layer, int page) = 0;

  // The raw logits, one for each id, of an output of the last step. No step may be in flight.
  virtual StatusOr<std::vector<float>> ReadLogits(int output) = 0;

  // Where all that a page holds lies, with each backend's regions together.
  virtual StatusOr<std::vector<PageRegion>> PageRegions() const = 0;
};

struct ModelTraits {
  int layers = 0;
  int kv_row_elements = 0;  // What one token adds to one layer's cache.
  int vocabulary = 0;       // The ids that may be read and picked; the tokenizer knows each.
  int max_context = 0;      // The longest sequence that the model was made for.
  // Of the whole model, however it is sharded. One of the two has no heads.
  AttentionShape attention;
  LatentShape latent;
  bool mtp = false;  // Whether an MTP layer is loaded, so that pages hold its cache too.

  int layers_with_mtp() const { return mtp ? layers + 1 : layers; }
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
