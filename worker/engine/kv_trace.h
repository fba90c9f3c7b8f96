// A hash of each KV row of a request, and the step that wrote it: enough to say where two runs that
// should agree first part.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "worker/engine/sequence.h"
#include "worker/model/model.h"

namespace reprise {

// The step that wrote a position's rows, perhaps for another request.
struct RowOrigin {
  int64_t step =
      0;  // Counts the engine's steps from 1. 0: the row came from a lower tier or a peer.
  int step_rows = 0;
  int step_sequences = 0;
  bool decoded = false;

  const char* phase() const {
    if (step == 0) return "restore";
    return decoded ? "decode" : "prefill";
  }
};

struct KvTrace {
  RequestId id = 0;
  int layers = 0;                  // A draft head counts.
  std::vector<TokenId> tokens;     // [position], for the positions that have rows.
  std::vector<RowOrigin> origins;  // [position]
  std::vector<uint64_t> hashes;    // [position][layer]

  uint64_t Hash(int position, int layer) const { return hashes[position * layers + layer]; }
};

// Writes tab-separated text with a line for each position (docs/reference/exactness.md).
Status WriteKvTrace(const KvTrace& trace, const std::filesystem::path& path);

// Remembers which step last wrote each slot of a runner's cache.
class KvTracer {
 public:
  // `runner` outlives the tracer.
  KvTracer(Runner& runner, const ModelTraits& traits, int pages, int page_tokens);

  void NoteLaunch(const Step& step);
  void NoteRestore(int32_t page);
  // Of a sequence that has ended. No step may be in flight.
  StatusOr<KvTrace> Read(const Sequence& sequence);

 private:
  RowOrigin& OriginOf(std::span<const int32_t> table, int position);

  Runner& runner_;
  const ModelTraits traits_;
  const int page_tokens_;
  std::vector<RowOrigin> origins_;  // [page][slot]
  int64_t steps_ = 0;
};

}  // namespace reprise
