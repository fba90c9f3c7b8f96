#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "common/base/ceil_div.h"
#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

double Length(std::span<const double> values, double divisor, double epsilon) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares / divisor + epsilon);
}

// One layer, and one history of rows that every sequence follows.
class DeltaRig {
 public:
  static constexpr int kSequences = 3;
  static constexpr float kEpsilon = 1e-6F;

  struct Piece {
    int sequence = 0;
    int rows = 0;
    int drafts = 0;  // Further rows, which hold rubbish and are taken back.
    int keep = 0;    // Unless it is 0, the state at this position is also saved aside.
  };

  DeltaRig(Backend& backend, const DeltaShape& shape, int length, int piece_bytes)
      : shape_(shape),
        length_(length),
        columns_(shape.key_heads * (shape.recorded_columns() + shape.values())),
        out_columns_(shape.key_heads * shape.group * shape.value_dim),
        // Another layer lies before it.
        cache_{.matrices = static_cast<uint32_t>(shape.group * shape.matrix_bytes()),
               .earlier_rows = 2 * cache_.matrices + kEarlierRows * shape.recorded_bytes(),
               .recent_rows = static_cast<uint32_t>(kRecentRows * shape.recorded_bytes())},
        spec_(SpecFor(piece_bytes)),
        order_(random_.Shuffled(spec_.pages)),
        history_(random_.Normal(int64_t{length} * columns_)),
        taps_(random_.Normal(shape.key_heads * shape.channels() * kConvolutionTaps, 0.5F)),
        gain_(random_.Normal(shape.value_dim)),
        rates_(random_.NormalFloats(2 * shape.key_heads * shape.group, 1)),
        device_taps_(backend, taps_),
        device_gain_(backend, gain_),
        device_rates_(backend, 1, std::ssize(rates_)),
        pages_(backend, spec_.pages, (shape.key_heads + 1) * piece_bytes),
        x_(backend, spec_.max_rows, columns_),
        out_(backend, spec_.max_rows, out_columns_) {
    // Memories of a position or two, of tens and of hundreds.
    for (int head = 0; head < shape.key_heads * shape.group; ++head) rates_[head] -= head % 3 * 3;
    device_rates_.Upload(rates_);
    cache_.memory = {pages_.data(), pages_.size() / spec_.pages,
                     static_cast<uint32_t>(piece_bytes)};
    program_ = Must(backend.Compile(spec_, [this](Operations& ops) {
      ops.ApplyDeltaRule(Layer(ops.rows()), out_.Top(ops.rows()));
    }));
    pages_.Poison();
  }

  int out_columns() const { return out_columns_; }
  int position(int sequence) const { return cursors_[sequence].position; }

  // The sequence starts afresh: at 0, or from the state that was saved aside at `position`.
  void Restart(int sequence, int position = 0) {
    cursors_[sequence] = {position, position, position > 0};
  }

  // Returns the results of each piece's sound rows.
  std::vector<std::vector<Bf16>> Run(const std::vector<Piece>& pieces) {
    StepPlan plan;
    std::vector<Bf16> x;
    for (const Piece& piece : pieces) Add(piece, plan, x);
    x_.Upload(x);
    out_.Poison(std::ssize(plan.tokens));
    RunStep(*program_, plan);
    const std::vector<Bf16> out = out_.Download(std::ssize(plan.tokens));
    std::vector<std::vector<Bf16>> results;
    for (int row = 0; const Piece& piece : pieces) {
      const std::span rows = RowsOf(out, out_columns_, row, piece.rows);
      results.emplace_back(rows.begin(), rows.end());
      row += piece.rows + piece.drafts;
    }
    return results;
  }

  // The whole history's results, from the rule as it is written, in float64.
  std::vector<Bf16> Exactly() const {
    std::vector<Bf16> out(int64_t{length_} * out_columns_);
    for (int head = 0; head < shape_.key_heads * shape_.group; ++head) {
      std::vector<double> matrix(shape_.key_dim * shape_.value_dim);
      for (int position = 0; position < length_; ++position) {
        ExactlyAt(position, head, matrix, &out[position * out_columns_ + head * shape_.value_dim]);
      }
    }
    return out;
  }

 private:
  struct Cursor {
    int position = 0;
    int state_position = 0;
    bool from_kept = false;
  };

  ProgramSpec SpecFor(int piece_bytes) const {
    ProgramSpec spec = SpecForRows(kSequences * (length_ + kStateBlock));
    spec.page_tokens = 1024;
    spec.max_context = length_ + kStateBlock;
    spec.max_sequences = kSequences;
    spec.shapes.delta = shape_;
    spec.state_pages =
        CeilDiv(cache_.earlier_rows + kEarlierRows * shape_.recorded_bytes(), piece_bytes);
    spec.recent_pages = CeilDiv(2 * cache_.recent_rows, piece_bytes);
    spec.pages = (kSequences + 1) * (spec.state_pages + spec.recent_pages);
    return spec;
  }

  int first_rate() const { return shape_.key_heads * (shape_.channels() + shape_.values()); }

  DeltaLayer Layer(int rows) const {
    const int of_keys = shape_.key_heads * shape_.key_dim * kConvolutionTaps;
    const Bf16* const taps = device_taps_.data();
    return {.shape = shape_,
            .x = x_.Top(rows),
            .rates = {x_.data() + first_rate(), rows, columns_},
            .weights = {.query_taps = taps,
                        .key_taps = taps + of_keys,
                        .value_taps = taps + 2 * of_keys,
                        .log_rates = device_rates_.data(),
                        .rate_biases = device_rates_.data() + rates_.size() / 2,
                        .norm = {device_gain_.data(), kEpsilon}},
            .cache = cache_};
  }

  void Add(const Piece& piece, StepPlan& plan, std::vector<Bf16>& x) {
    const auto pages_of = [&](int owner) {
      return RowsOf(order_, spec_.state_pages + spec_.recent_pages, owner);
    };
    const std::span state = pages_of(piece.sequence).first(spec_.state_pages);
    const std::span kept = pages_of(kSequences).first(spec_.state_pages);
    Cursor& cursor = cursors_[piece.sequence];
    AddSequence(plan, cursor.position, std::vector<TokenId>(piece.rows + piece.drafts),
                std::array{0});
    const std::span rows = RowsOf(history_, columns_, cursor.position, piece.rows);
    x.insert(x.end(), rows.begin(), rows.end());
    for (int draft = 0; draft < piece.drafts; ++draft) {
      const std::vector<Bf16> huge = random_.Huge(columns_);
      x.insert(x.end(), huge.begin(), huge.end());
      std::fill_n(x.end() - columns_, draft % 2 * columns_, kBf16NaN);
    }

    plan.states.AddRun(cursor.state_position, cursor.from_kept ? kept : state,
                       pages_of(piece.sequence).subspan(spec_.state_pages));
    if (piece.keep > 0) plan.states.AddSave(piece.keep, kept);
    // A short piece is like a token with drafts that prove right, so only its first row is sure.
    const int sure = BlockStart(cursor.position + (piece.rows > 8 ? piece.rows - 1 : 0));
    if (sure > cursor.state_position || cursor.from_kept) plan.states.AddSave(sure, state);
    cursor = {cursor.position + piece.rows, sure};
  }

  // `first` counts a key head's channels, and `first_tap` the layer's.
  std::vector<double> Convolved(int position, int key_head, int first, int first_tap,
                                int count) const {
    std::vector<double> out(count);
    for (int i = 0; i < count; ++i) {
      for (int tap = std::max(kEarlierRows - position, 0); tap < kConvolutionTaps; ++tap) {
        const int row = position - kEarlierRows + tap;
        out[i] += double{ToFloat(taps_[(first_tap + i) * kConvolutionTaps + tap])} *
                  ToFloat(history_[row * columns_ + key_head * shape_.channels() + first + i]);
      }
      out[i] *= Logistic(out[i]);
    }
    return out;
  }

  void ExactlyAt(int position, int head, std::vector<double>& matrix, Bf16* out) const {
    const auto [key_heads, group, key_dim, value_dim] = shape_;
    const int key_head = head / group;
    const int member = head % group;
    const std::vector q = Convolved(position, key_head, 0, key_head * key_dim, key_dim);
    const std::vector k =
        Convolved(position, key_head, key_dim, (key_heads + key_head) * key_dim, key_dim);
    const std::vector v = Convolved(position, key_head, 2 * key_dim + member * value_dim,
                                    2 * key_heads * key_dim + head * value_dim, value_dim);
    const double of_q = 1 / Length(q, 1, 1e-6) / std::sqrt(key_dim);
    const double of_k = 1 / Length(k, 1, 1e-6);
    const Bf16* const row = &history_[position * columns_];
    const Bf16* const rates = row + first_rate() + key_head * DeltaShape::kRateColumns + member;
    const double a =
        ToFloat(rates[key_heads * DeltaShape::kRateColumns]) + rates_[key_heads * group + head];
    const double decay = std::exp(-std::exp(rates_[head]) * std::log1p(std::exp(a)));
    const double beta = Logistic(ToFloat(rates[0]));

    std::vector<double> o(value_dim);
    for (int column = 0; column < value_dim; ++column) {
      double* const own = &matrix[column * key_dim];
      double change = v[column];
      for (int dim = 0; dim < key_dim; ++dim) change -= of_k * k[dim] * (own[dim] *= decay);
      for (int dim = 0; dim < key_dim; ++dim) {
        o[column] += of_q * q[dim] * (own[dim] += of_k * k[dim] * beta * change);
      }
    }
    const Bf16* const gates = row + key_heads * shape_.channels() + head * value_dim;
    const double scale = 1 / Length(o, value_dim, kEpsilon);
    for (int i = 0; i < value_dim; ++i) {
      const double gate = ToFloat(gates[i]);
      out[i] = ToBf16(static_cast<float>(o[i] * scale * ToFloat(gain_[i]) * gate * Logistic(gate)));
    }
  }

  Random random_{31};
  const DeltaShape shape_;
  const int length_;
  const int columns_;
  const int out_columns_;
  DeltaCache cache_;
  const ProgramSpec spec_;
  const std::vector<int> order_;
  const std::vector<Bf16> history_;
  const std::vector<Bf16> taps_;
  const std::vector<Bf16> gain_;
  std::vector<float> rates_;  // Their logarithms, and then their biases.
  DeviceMatrix<Bf16> device_taps_;
  DeviceMatrix<Bf16> device_gain_;
  DeviceMatrix<float> device_rates_;
  DeviceMatrix<std::byte> pages_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> out_;
  std::unique_ptr<Program> program_;
  std::array<Cursor, kSequences> cursors_;
};

std::vector<DeltaShape> DeltaShapes(bool gpu) {
  if (!gpu) return {{2, 3, 16, 24}, {1, 5, 8, 72}};
  return {{3, 1, 128, 128}, {2, 2, 128, 128}, {2, 3, 128, 128}, {1, 4, 128, 128}};
}

TEST_P(KernelTest, TheDeltaRuleIsAccurate) {
  for (const DeltaShape& shape : DeltaShapes(gpu())) {
    const int length = gpu() ? 1000 : 100;
    DeltaRig rig(backend(), shape, length, StateMemory::kPieceAlignment);
    const std::vector<Bf16> out = rig.Run({{.rows = length}})[0];
    const std::vector<Bf16> exact = rig.Exactly();
    // Tensor cores take factors in bf16, whose error is up to 4e-3 in each.
    for (int first = 0; first < length; first += 10) {
      EXPECT_LT(RelativeDistance(RowsOf(out, rig.out_columns(), first, 10),
                                 RowsOf(exact, rig.out_columns(), first, 10)),
                gpu() ? 1e-2 : 1e-3)
          << "from position " << first << " in a group of " << shape.group;
    }
    Witness(out);
  }
}

TEST_P(KernelTest, TheDeltaRuleGivesARowTheSameBitsHoweverItIsRun) {
  constexpr int kLength = 150;
  constexpr int kKept = 48;
  for (int pieces_of_a_page = 1; const DeltaShape& shape : DeltaShapes(gpu())) {
    DeltaRig rig(backend(), shape, kLength, pieces_of_a_page * StateMemory::kPieceAlignment);
    pieces_of_a_page += 2;
    const std::vector<Bf16> whole = rig.Run({{.rows = kLength}})[0];
    const auto run_and_check = [&](const std::vector<DeltaRig::Piece>& pieces) {
      const std::vector<std::vector<Bf16>> results = rig.Run(pieces);
      for (size_t i = 0; i < pieces.size(); ++i) {
        const int first = rig.position(pieces[i].sequence) - pieces[i].rows;
        EXPECT_TRUE(SameBits(results[i], RowsOf(whole, rig.out_columns(), first, pieces[i].rows),
                             rig.out_columns()))
            << pieces[i].rows << " rows and " << pieces[i].drafts << " drafts from " << first;
      }
    };

    // One decodes up to a state that it keeps, from which another goes on.
    rig.Restart(0);
    while (rig.position(0) < kKept - 1) run_and_check({{.rows = 1}});
    run_and_check({{.rows = 1, .drafts = 2, .keep = kKept}});
    rig.Restart(1, kKept);
    Random random(shape.group);
    for (int step = 0; step < 30; ++step) {
      std::vector<DeltaRig::Piece> pieces;
      for (const int sequence : random.Shuffled(DeltaRig::kSequences)) {
        if (rig.position(sequence) == kLength) rig.Restart(sequence, random.OneOf({0, kKept}));
        const int rows =
            std::min(random.OneOf({1, 1, 2, 5, 8, 16, 17, 50}), kLength - rig.position(sequence));
        pieces.push_back({sequence, rows, random.OneOf({0, 1, 8})});
      }
      run_and_check(pieces);
    }

    // A state that is kept in the middle of a prefill, which starts just before it.
    rig.Restart(0);
    run_and_check({{.rows = 2 * kKept - 1}});
    run_and_check({{.rows = 50, .keep = 2 * kKept}});
    rig.Restart(1, 2 * kKept);
    run_and_check({{.sequence = 1, .rows = 20}});
  }
}

TEST_P(KernelTest, ScaleBySigmoidTakesAGateForEachColumnOrForEachRow) {
  constexpr int kRows = 8;
  constexpr int kColumns = 136;
  constexpr int kParts = 2;
  Random random(32);
  const std::vector<Bf16> gates = random.Normal(kRows * kColumns, 4);
  const std::vector<Bf16> x = random.Normal(kParts * kRows * kColumns);
  DeviceMatrix<Bf16> device_gates(backend(), kRows, kColumns);
  DeviceMatrix<Bf16> device_x(backend(), kParts * kRows, kColumns);
  for (const Gating gating : {Gating::kByColumn, Gating::kByRow}) {
    const auto program = Must(backend().Compile(SpecForRows(kRows), [&](Operations& ops) {
      ops.ScaleBySigmoid(device_gates.Top(ops.rows()), gating, {device_x.Top(ops.rows()), kParts});
    }));
    device_gates.Upload(gates);
    device_x.Upload(x);
    RunStep(*program, PlanOfRows(kRows));
    ExactRow expected;
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t gate = i % gates.size() - (gating == Gating::kByRow ? i % kColumns : 0);
      const double value = ToFloat(x[i]) * Logistic(ToFloat(gates[gate]));
      expected.push_back({value, 1e-5 * std::abs(value)});
    }
    EXPECT_TRUE(Near(device_x.Download(kParts * kRows), expected));
  }
}

}  // namespace
}  // namespace reprise
