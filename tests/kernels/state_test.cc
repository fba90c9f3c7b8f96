#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

constexpr int kStateColumns = 136;
constexpr int kStateContext = 200;

// A step recalls each row's previous state and then keeps the row's own, as a model's does.
class StateRig {
 public:
  struct Piece {
    int sequence = 0;
    int first = 0;
    int rows = 0;
    int sound = INT32_MAX;  // The rows past these are drafts that will be rejected.
  };

  StateRig(Backend& backend, int page_tokens)
      : spec_(SpecFor(page_tokens)),
        order_(random_.Shuffled(spec_.pages)),
        // For each sequence, zeros and then a row for each position.
        history_(random_.Normal(2 * (kStateContext + 1) * kStateColumns)),
        states_(backend, kStatesPerPage * spec_.pages, kStateColumns),
        x_(backend, spec_.max_rows, kStateColumns),
        out_(backend, spec_.max_rows, kStateColumns) {
    for (const int sequence : {0, 1}) {
      std::fill_n(&history_[IndexOf(sequence, -1) * kStateColumns], kStateColumns, Bf16{});
    }
    program_ = Must(backend.Compile(spec_, [this](Operations& ops) {
      ops.RecallStates(x_.Top(ops.rows()), states_.data(), out_.Top(ops.rows()));
      ops.KeepStates(x_.Top(ops.rows()), states_.data());
    }));
    states_.Poison();
  }

  void RunAndCheck(const std::vector<Piece>& pieces) {
    StepPlan plan;
    std::vector<Bf16> x;
    for (const Piece& piece : pieces) {
      AddSequence(plan, piece.first, std::vector<TokenId>(piece.rows), PagesOf(piece.sequence));
      const int sound = std::min(piece.sound, piece.rows);
      const std::span rows = StatesOf(piece.sequence, piece.first, sound);
      x.insert(x.end(), rows.begin(), rows.end());
      x.insert(x.end(), (piece.rows - sound) * kStateColumns, kBf16NaN);
    }
    x_.Upload(x);
    out_.Poison(std::ssize(plan.tokens));
    RunStep(*program_, plan);
    const std::vector<Bf16> out = out_.Download(std::ssize(plan.tokens));
    for (int row = 0; const Piece& piece : pieces) {
      const int sound = std::min(piece.sound, piece.rows);
      EXPECT_TRUE(SameBits(RowsOf(out, kStateColumns, row, sound),
                           StatesOf(piece.sequence, piece.first - 1, sound), kStateColumns))
          << piece.rows << " rows from position " << piece.first;
      row += piece.rows;
    }
  }

  // Of each full page below `length`, in the last of the page's places.
  void CheckLastStates(int sequence, int length) const {
    const std::vector<Bf16> states = states_.Download(kStatesPerPage * spec_.pages);
    for (int index = 0; index < length / spec_.page_tokens; ++index) {
      const int place = (kStatesPerPage - 1) * spec_.pages + PagesOf(sequence)[index];
      EXPECT_TRUE(SameBits(RowsOf(states, kStateColumns, place),
                           StatesOf(sequence, (index + 1) * spec_.page_tokens - 1, 1),
                           kStateColumns));
    }
  }

 private:
  static ProgramSpec SpecFor(int page_tokens) {
    ProgramSpec spec = SpecForRows(2 * kStateContext);
    spec.page_tokens = page_tokens;
    spec.pages = 2 * (kStateContext / page_tokens + 1);
    spec.max_context = kStateContext;
    spec.max_sequences = 3;
    return spec;
  }

  static int IndexOf(int sequence, int position) {
    return sequence * (kStateContext + 1) + position + 1;
  }
  std::span<const Bf16> StatesOf(int sequence, int first, int count) const {
    return RowsOf(history_, kStateColumns, IndexOf(sequence, first), count);
  }
  std::span<const int32_t> PagesOf(int sequence) const {
    return RowsOf(order_, spec_.pages / 2, sequence);
  }

  Random random_{22};
  ProgramSpec spec_;
  std::vector<int> order_;
  std::vector<Bf16> history_;
  DeviceMatrix<Bf16> states_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> out_;
  std::unique_ptr<Program> program_;
};

TEST_P(KernelTest, EachRowRecallsTheStateBeforeItsOwnHoweverItIsRun) {
  for (const int page_tokens : {16, 64}) {
    StateRig rig(backend(), page_tokens);
    // One sequence goes on at the position after the other's, whose row is not its own.
    rig.RunAndCheck({{1, 0, 5}});
    rig.RunAndCheck({{0, 0, 5}, {1, 5, 1}});

    Random random(page_tokens);
    std::array<int, 2> lengths = {5, 6};
    while (std::max(lengths[0], lengths[1]) + 70 <= kStateContext) {
      std::vector<StateRig::Piece> pieces;
      for (const int sequence : random.Shuffled(2)) {
        const int rows = random.OneOf({1, 2, kStatesPerPage, kStatesPerPage, 9, 17, 70});
        const int sound = rows <= kStatesPerPage ? 1 + random.Below(rows) : rows;
        pieces.push_back({sequence, lengths[sequence], rows, sound});
        lengths[sequence] += sound;
      }
      rig.RunAndCheck(pieces);
    }
    for (const int sequence : {0, 1}) rig.CheckLastStates(sequence, lengths[sequence]);
  }
}

}  // namespace
}  // namespace reprise
