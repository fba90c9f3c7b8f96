// Where a step finds the state of its recurrent layers, and where it leaves it.
//
// The *state at p* sums up a sequence's positions before p, which is a multiple of kStateBlock. A
// step starts from such a state, goes over the *recent rows* between it and the step's own again,
// and saves the states that it is told to. So rows are taken back by saving no state past them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/numerics/portable.h"

namespace reprise {

inline constexpr int kStateBlock = 16;
// A step records each of its rows in place of the one so many before it.
inline constexpr int kRecentRows = 32;
inline constexpr int kMostSavedStates = 6;  // By one sequence in one step.

// The last position up to `position` that has a state.
constexpr int BlockStart(int position) { return position / kStateBlock * kStateBlock; }

struct StateAt {
  int32_t position = 0;
  int32_t first_page = 0;  // Of its pages, in StatePlan::pages.
};

// One sequence's part.
struct StateRun {
  StateAt start;  // Less than kRecentRows before its first row. At 0 it is zeros, and is not read.
  int32_t first_recent_page = 0;
  // Its part of StatePlan::saves, by rising position, from the start to just past its last row. A
  // later state may replace the one that it starts from.
  int32_t first_save = 0;
  int32_t saves = 0;
};

// A sequence of a step, with its run.
struct RecurrentSequence {
  int32_t first_row = 0;
  int32_t first_position = 0;
  int32_t end = 0;  // The position past its last row.
  StateRun run;
};

struct StatePlan {
  std::vector<StateRun> runs;  // One for each sequence, if the model has recurrent layers.
  std::vector<StateAt> saves;
  std::vector<int32_t> pages;

  void AddRun(int start, std::span<const int32_t> state, std::span<const int32_t> recent);
  // For the last run, in any order.
  void AddSave(int position, std::span<const int32_t> state);
};

// A state is divided into parts, of which a rank holds some. Each part is a string of bytes, and
// each of the state's pages holds the next piece of every part. Recent rows lie likewise.
struct StateMemory {
  static constexpr int kPieceAlignment = 8192;

  std::byte* first_page = nullptr;
  int64_t page_stride = 0;
  uint32_t piece_bytes = 0;

  // `part` counts from the rank's first.
  template <typename T>
  REPRISE_HOST_DEVICE T* At(const int32_t* pages, int part, uint32_t offset) const {
    return reinterpret_cast<T*>(first_page + pages[offset / piece_bytes] * page_stride +
                                int64_t{part} * piece_bytes + offset % piece_bytes);
  }
};

}  // namespace reprise
