// A hash of each KV row of a request, and the step that wrote it: enough to say where two runs that
// should agree first part.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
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
  // In place of the hash of a row that lay before its layer's window when the request resumed.
  static constexpr uint64_t kNeverHeld = 0;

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
  // Reads the rows of a running sequence's window pages before `chunk`, which are about to go. No
  // step may be in flight.
  Status ReadBefore(const Sequence& sequence, int chunk);
  // One of these two is called when a sequence has ended. No step may be in flight.
  void Forget(const Sequence& sequence) { hashes_.erase(sequence.request().id); }
  StatusOr<KvTrace> Read(const Sequence& sequence);

 private:
  RowOrigin& OriginOf(std::span<const int32_t> table, int position);
  // Hashes those of the rows from `first_chunk` up to position `end` that the sequence holds.
  Status Hash(const Sequence& sequence, int first_chunk, int end);

  Runner& runner_;
  const ModelTraits traits_;
  const int page_tokens_;
  std::vector<RowOrigin> origins_;                     // [page][slot]
  std::map<RequestId, std::vector<uint64_t>> hashes_;  // As in KvTrace, so far.
  int64_t steps_ = 0;
};

}  // namespace reprise
