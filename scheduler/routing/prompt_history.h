#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "scheduler/routing/prefix_index.h"

namespace reprise {

// What recent prompts had in common, whether or not their chunks are still cached. It tells a
// conversation that comes back from one that is new, and a prefix that many share from a private
// one. Its size is fixed: a new note may overwrite an old one. Not thread-safe.
class PromptHistory {
 public:
  // A prefix from which more prompts than this go on is shared, and no one conversation's own.
  static constexpr int kPrivateForks = 4;

  PromptHistory() : ends_(kEntries), forks_(kEntries) {}

  // Notes a prompt by its chunks' keys. Returns how many earlier prompts it extends, one after
  // another: the earlier turns of its conversation.
  int NoteTurn(std::span<const IndexKey> keys);

  // Notes that a prompt's cached prefix ended with the chunk `last`. A prompt that is sent again
  // and again counts once.
  void NoteFork(IndexKey last, uint64_t prompt_hash, absl::Time now);
  // About how many prompts' cached prefixes ended with `last` in the past few minutes.
  double Forks(IndexKey last, absl::Time now) const;

 private:
  static constexpr size_t kEntries = 1 << 17;

  struct End {
    IndexKey key = 0;
    int turns = 0;
    int extensions = 0;
  };
  struct Fork {
    IndexKey key = 0;
    uint64_t prompt_hash = 0;  // Of the latest.
    double count = 0;
    absl::Time counted_at;
  };

  std::vector<End> ends_;
  std::vector<Fork> forks_;
};

}  // namespace reprise
