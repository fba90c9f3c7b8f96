#include <algorithm>
#include <cmath>

#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

// Where some backend's page, tile or span ends.
constexpr std::array kBoundaries = {16, 64, 128, 256, 512, 768, 1024, 1536, 4096, 5120};

AttentionShape InFp8(AttentionShape shape) {
  shape.format = KvFormat::kFp8;
  return shape;
}

struct Sequence {
  int length = 0;
  std::vector<Bf16> qkv;
  std::vector<Bf16> attended;  // By a prefill alone: what every other way must equal.
  std::vector<int32_t> pages;
};

struct Piece {
  const Sequence* sequence = nullptr;
  int first = 0;
  int rows = 0;
};

// Stores and attends. The rotation is the identity, so the cache holds the keys as given. A shape
// with a window is in the last of three page tables. One whose heads are a multiple of three has
// sinks.
class AttentionRig {
 public:
  static constexpr int kMaxSequences = 40;

  AttentionRig(Backend& backend, const AttentionShape& shape, int page_tokens, int context,
               int max_rows, int max_outputs = 1)
      : spec_{.page_tokens = page_tokens,
              .pages = 2 * context / page_tokens + kMaxSequences,
              .vocabulary = 8,
              .max_context = context,
              .max_rows = max_rows,
              .max_sequences = kMaxSequences,
              .max_outputs = max_outputs,
              .shapes = {.attention = {shape}},
              .tables = shape.window == kNoWindow ? 1 : 3},
        garbage_(shape.window == kNoWindow ? std::vector(layout().layer_elements(), kBf16NaN)
                                           : random_.Huge(layout().layer_elements())),
        sinks_(Random(5).Normal(shape.heads % 3 == 0 ? shape.heads : 0, 4)),
        device_sinks_(backend, sinks_),
        table_(backend, IdentityRotations(context, shape.head_dim)),
        cache_(backend, garbage_),
        qkv_(backend, max_rows, shape.qkv_columns()),
        out_(backend, max_rows, out_columns()) {
    program_ = Must(backend.Compile(spec_, [this](Operations& ops) {
      const KvCache cache{layout(), cache_.data(), spec_.tables - 1};
      ops.RotateAndStore(qkv_.Top(ops.rows()), {.rotary_table = table_.data()}, cache);
      ops.Attend(qkv_.Top(ops.rows()), cache, this->shape().head_dim,
                 sinks_.empty() ? nullptr : device_sinks_.data(), out_.Top(ops.rows()));
    }));
  }

  const AttentionShape& shape() const { return spec_.shapes.attention.front(); }
  // Pages of 16 tokens have gaps between them.
  KvLayout layout() const {
    KvLayout layout = {shape(), spec_.page_tokens, spec_.pages};
    if (spec_.page_tokens == 16)
      layout.page_stride = 2 * (layout.page_elements() + 24 * shape().head_dim);
    return layout;
  }
  int out_columns() const { return shape().heads * shape().head_dim; }
  int max_rows() const { return spec_.max_rows; }

  std::span<const Bf16> sinks() const { return sinks_; }

  // The rows, with their keys and values as the cache holds them.
  std::vector<Bf16> AsStored(std::vector<Bf16> qkv) const {
    if (shape().format == KvFormat::kBf16) return qkv;
    for (int64_t i = 0; i < std::ssize(qkv); i += shape().head_dim) {
      if (i % shape().qkv_columns() < out_columns()) continue;
      RoundAsFp8Group(std::span(qkv).subspan(i, shape().head_dim));
    }
    return qkv;
  }

  // Fills the cache with garbage, and deals its pages out anew.
  void Reset(std::span<Sequence> sequences) {
    cache_.Upload(garbage_);
    free_pages_ = random_.Shuffled(spec_.pages);
    for (Sequence& sequence : sequences) {
      sequence.pages.clear();
      TakePages(sequence);
    }
  }

  std::vector<Bf16> Run(const std::vector<Piece>& pieces) {
    StepPlan plan;
    std::vector<Bf16> rows;
    for (const auto& [sequence, first, count] : pieces) {
      const int pages = (first + count - 1) / spec_.page_tokens + 1;
      AddSequence(plan, first, std::vector<TokenId>(count),
                  std::span(sequence->pages).first(pages));
      const std::span part = RowsOf(sequence->qkv, shape().qkv_columns(), first, count);
      rows.insert(rows.end(), part.begin(), part.end());
    }
    if (spec_.tables > 1) MoveToLastTable(plan);
    // Only a step with outputs is replayed from a graph.
    if (spec_.max_outputs > 1) plan.outputs.push_back({.position = pieces.front().first});
    qkv_.Upload(rows);
    out_.Poison(std::ssize(plan.tokens));
    RunStep(*program_, plan);
    return out_.Download(std::ssize(plan.tokens));
  }

  Sequence Prefilled(int length) {
    // This deviation makes a few keys count for much, so that a lost one shows.
    return Prefilled(Random(length).Normal(int64_t{length} * shape().qkv_columns(), 1.6F));
  }

  Sequence Prefilled(const std::vector<Bf16>& qkv) {
    Sequence sequence{static_cast<int>(qkv.size() / shape().qkv_columns()), qkv};
    Reset({&sequence, 1});
    Prefill(sequence, 0);
    return sequence;
  }

  // Equals `parent` for `common` tokens, and has its pages for those of them that fill one.
  Sequence Branch(const Sequence& parent, int common, int length) {
    const int columns = shape().qkv_columns();
    Sequence branch{length, random_.Normal(int64_t{length - common} * columns, 1.6F)};
    branch.qkv.insert(branch.qkv.begin(), parent.qkv.begin(),
                      parent.qkv.begin() + common * columns);
    const int kept = common / spec_.page_tokens * spec_.page_tokens;
    branch.pages.assign(parent.pages.begin(), parent.pages.begin() + kept / spec_.page_tokens);
    branch.attended.assign(parent.attended.begin(), parent.attended.begin() + kept * out_columns());
    TakePages(branch);
    Prefill(branch, kept);
    return branch;
  }

  testing::AssertionResult EqualsPrefill(const std::vector<Piece>& pieces) {
    const std::vector<Bf16> out = Run(pieces);
    int row = 0;
    for (const auto& [sequence, first, count] : pieces) {
      testing::AssertionResult same =
          SameBits(RowsOf(out, out_columns(), row, count),
                   RowsOf(sequence->attended, out_columns(), first, count), out_columns());
      if (!same) {
        return same << fmt::format(", in {} rows from position {}, in a step of {} sequences",
                                   count, first, pieces.size());
      }
      row += count;
    }
    return testing::AssertionSuccess();
  }

 private:
  // The other tables name wrong pages, and so do the entries before each sequence's window.
  void MoveToLastTable(StepPlan& plan) const {
    std::vector<int32_t> last = plan.pages;
    for (int32_t& page : plan.pages) page = spec_.pages - 1 - page;
    const std::vector<int32_t> wrong = plan.pages;
    for (const StepSequence& sequence : plan.sequences) {
      std::copy_n(&wrong[sequence.first_page],
                  shape().FirstKey(sequence.first_position) / spec_.page_tokens,
                  &last[sequence.first_page]);
    }
    plan.pages.insert(plan.pages.end(), wrong.begin(), wrong.end());
    plan.pages.insert(plan.pages.end(), last.begin(), last.end());
  }

  void TakePages(Sequence& sequence) {
    while (std::ssize(sequence.pages) * spec_.page_tokens < sequence.length) {
      REPRISE_CHECK(!free_pages_.empty());
      sequence.pages.push_back(free_pages_.back());
      free_pages_.pop_back();
    }
  }

  void Prefill(Sequence& sequence, int from) {
    for (int first = from; first < sequence.length; first += max_rows()) {
      const std::vector<Bf16> out =
          Run({{&sequence, first, std::min(max_rows(), sequence.length - first)}});
      sequence.attended.insert(sequence.attended.end(), out.begin(), out.end());
    }
  }

  static std::vector<float> IdentityRotations(int context, int head_dim) {
    std::vector<float> table(int64_t{context} * head_dim);
    for (int64_t i = 0; i < context; ++i) std::fill_n(&table[i * head_dim], head_dim / 2, 1.0F);
    return table;
  }

  Random random_{6};
  ProgramSpec spec_;
  std::vector<int> free_pages_;
  std::vector<Bf16> garbage_;
  std::vector<Bf16> sinks_;
  DeviceMatrix<Bf16> device_sinks_;
  DeviceMatrix<float> table_;
  DeviceMatrix<Bf16> cache_;
  DeviceMatrix<Bf16> qkv_;
  DeviceMatrix<Bf16> out_;
  std::unique_ptr<Program> program_;
};

void CheckAccuracy(const AttentionRig& rig, const Sequence& sequence) {
  std::vector<int> positions = {0, 1, 2, sequence.length - 1};
  for (const int boundary : kBoundaries) {
    if (boundary < sequence.length) positions.insert(positions.end(), {boundary - 1, boundary});
  }
  const std::vector<Bf16> stored = rig.AsStored(sequence.qkv);
  for (const int position : positions) {
    ASSERT_TRUE(Near(RowsOf(sequence.attended, rig.out_columns(), position),
                     ExactAttention(rig.shape(), stored, position, rig.sinks())))
        << "position " << position;
  }
}

// Runs a sequence into a fresh cache: near each boundary in steps of the `sizes` in turn, and
// between them in long steps, which thus resume at odd offsets.
void CheckSteps(AttentionRig& rig, Sequence& sequence, const std::vector<int>& sizes) {
  rig.Reset({&sequence, 1});
  const int reach = std::ranges::max(sizes) + 2;
  size_t turn = 0;
  for (int first = 0; first < sequence.length;) {
    const auto* next = std::ranges::upper_bound(kBoundaries, first - reach);
    const int end = next == kBoundaries.end() ? sequence.length : std::min(*next, sequence.length);
    const int wanted =
        first > 0 && first < end - reach ? end - reach - first : sizes[turn++ % sizes.size()];
    const int rows = std::min({wanted, rig.max_rows(), sequence.length - first});
    ASSERT_TRUE(rig.EqualsPrefill({{&sequence, first, rows}}));
    first += rows;
  }
}

// Runs all the sequences together, each in pieces of random sizes.
void CheckMixedBatches(AttentionRig& rig, std::vector<Sequence>& sequences) {
  rig.Reset(sequences);
  Random random(7);
  std::vector<int> done(sequences.size());
  while (true) {
    std::vector<Piece> pieces;
    int room = rig.max_rows();
    for (const int i : random.Shuffled(std::ssize(sequences))) {
      const int length = sequences[i].length;
      const int wanted = random.OneOf({1, 1, 1, 2, 3, 5, 16, 64, length / 7 + 1, length / 3 + 1});
      const int rows = std::min({wanted, room, length - done[i]});
      if (rows == 0) continue;
      pieces.push_back({&sequences[i], done[i], rows});
      done[i] += rows;
      room -= rows;
    }
    if (pieces.empty()) break;
    ASSERT_TRUE(rig.EqualsPrefill(pieces));
  }
  // Now that the cache is full, any rows can be run again: batches of decodes, then of drafts.
  for (const int most_rows : {1, 5}) {
    for (const int batch : {2, 9, static_cast<int>(sequences.size())}) {
      std::vector<Piece> pieces;
      for (const Sequence& sequence : std::span(sequences).first(batch)) {
        const int rows = std::min(1 + random.Below(most_rows), sequence.length);
        pieces.push_back({&sequence, sequence.length - rows, rows});
      }
      ASSERT_TRUE(rig.EqualsPrefill(pieces));
    }
  }
}

// A step's later rows are in the cache while its earlier ones attend.
void CheckLaterRowsCannotReachEarlierOnes(AttentionRig& rig, const Sequence& sound) {
  const int columns = rig.shape().qkv_columns();
  for (const auto& [first, good, bad] : {std::array{0, 37, 60}, {250, 3, 2}, {130, 127, 9}}) {
    Sequence spoilt = sound;
    for (int i = (first + good) * columns; i < (first + good + bad) * columns; ++i) {
      spoilt.qkv[i] = i % 3 == 0 ? kBf16Infinity : kBf16NaN;
    }
    rig.Reset({&spoilt, 1});
    if (first > 0) rig.Run({{&spoilt, 0, first}});
    const int width = rig.out_columns();
    EXPECT_TRUE(SameBits(RowsOf(rig.Run({{&spoilt, first, good + bad}}), width, 0, good),
                         RowsOf(sound.attended, width, first, good), width))
        << "from position " << first;
  }
}

TEST_P(KernelTest, AttentionIsAccurateAndEqualHoweverItIsRun) {
  using Shapes = std::vector<AttentionShape>;
  const Shapes shapes = gpu() ? Shapes{{2, 2, 64},
                                       {9, 3, 64},
                                       {8, 2, 128},
                                       {7, 1, 128},
                                       {8, 1, 64},
                                       {16, 1, 128},
                                       {2, 2, 96},
                                       {4, 2, 256},
                                       {2, 1, 128, /*window=*/1},
                                       {6, 2, 64, /*window=*/128},
                                       {3, 1, 96, /*window=*/2047},
                                       {6, 1, 256, /*window=*/1000},
                                       {8, 1, 512},
                                       {9, 1, 512},
                                       InFp8({8, 2, 128}),
                                       InFp8({9, 1, 64, /*window=*/128}),
                                       InFp8({2, 2, 96}),
                                       InFp8({4, 2, 256}),
                                       InFp8({2, 1, 512})}
                              : Shapes{{2, 2, 38},
                                       {3, 1, 64},
                                       {8, 2, 6},
                                       {7, 1, 16},
                                       {8, 1, 2},
                                       {2, 1, 8, /*window=*/1},
                                       {3, 1, 16, /*window=*/37},
                                       {2, 2, 6, /*window=*/260},
                                       InFp8({3, 1, 10, /*window=*/300})};
  const int context = gpu() ? 5300 : 530;
  const int max_rows = RowCounts().back();
  int other_page_tokens = 16;
  for (const AttentionShape& shape : shapes) {
    SCOPED_TRACE(fmt::format("{} heads over {} of {}, in a window of {}", shape.heads,
                             shape.kv_heads, shape.head_dim, shape.window));
    AttentionRig rig(backend(), shape, 64, context, max_rows);
    std::vector<Sequence> sequences = {rig.Prefilled(context), rig.Prefilled(context / 4)};
    for (int i = 0; i < 31; ++i) sequences.push_back(rig.Prefilled(1 + i * (gpu() ? 5 : 1)));
    Sequence& longest = sequences.front();
    Witness(longest.attended);
    CheckAccuracy(rig, longest);
    CheckSteps(rig, longest, {1});
    CheckSteps(rig, longest, {2, 3, 4, 5});
    CheckLaterRowsCannotReachEarlierOnes(rig, longest);

    SCOPED_TRACE(fmt::format("and pages of {}", other_page_tokens));
    AttentionRig other(backend(), shape, other_page_tokens, context, max_rows);
    CheckSteps(other, longest, {1, 17, 8, 33, 1, 64});
    CheckMixedBatches(other, sequences);
    other_page_tokens = other_page_tokens == 16 ? 256 : 16;
  }
}

// A backend may read keys once for all the sequences that have their pages. Here the sequences form
// trees that fork at the ends of spans, inside them, and inside pages.
TEST_P(KernelTest, AttentionIsEqualWhoeverSharesItsPages) {
  using Shapes = std::vector<AttentionShape>;
  const Shapes shapes = gpu() ? Shapes{{8, 2, 128},
                                       {7, 1, 128},
                                       {9, 3, 64},
                                       {16, 16, 96},
                                       {32, 2, 64},
                                       {6, 1, 256},
                                       {4, 2, 64, /*window=*/512},
                                       {4, 1, 512},
                                       InFp8({8, 2, 128}),
                                       InFp8({9, 3, 64})}
                              : Shapes{{2, 1, 8}};
  const int scale = gpu() ? 1 : 16;
  Random random(9);
  for (const AttentionShape& shape : shapes) {
    const int page_tokens = shape.kv_heads == 1 ? 16 : shape.kv_heads == 3 ? 256 : 64;
    SCOPED_TRACE(fmt::format("{} heads over {}", shape.heads, shape.kv_heads));
    AttentionRig rig(backend(), shape, page_tokens, 24000 / scale, 512, /*max_outputs=*/256);
    std::vector<Sequence> sequences = {rig.Prefilled(6400 / scale)};
    sequences.push_back(rig.Branch(sequences[0], 0, 2100 / scale));
    while (std::ssize(sequences) < AttentionRig::kMaxSequences) {
      const Sequence& parent = sequences[random.OneOf({0, 0, 1, random.Below(sequences.size())})];
      const int fork = random.OneOf({130, 256, 1024, 2000, 4096, 5000, 6144, 6400, 6400}) / scale;
      const int common = std::min(fork, parent.length);
      const int own = 20 + random.OneOf({0, 1, 100, 108, 700}) / scale;
      sequences.push_back(rig.Branch(parent, common, common + own));
    }
    for (const int most_rows : {1, 1, 5, 8, 12}) {
      for (const int batch : {5, 17, AttentionRig::kMaxSequences}) {
        std::vector<Piece> pieces;
        for (const int i : random.Shuffled(batch)) {
          const int rows = 1 + random.Below(most_rows);
          pieces.push_back({&sequences[i], sequences[i].length - rows, rows});
        }
        ASSERT_TRUE(rig.EqualsPrefill(pieces));
      }
    }
  }
}

TEST_P(KernelTest, AnFp8CacheGivesTheBitsOfABf16CacheOfItsValues) {
  for (const int head_dim : gpu() ? std::vector{64, 96, 128, 256, 512} : std::vector{6, 38}) {
    SCOPED_TRACE(head_dim);
    const int length = gpu() ? 1100 : 270;
    const AttentionShape shape = {4, 2, head_dim};
    std::vector<Bf16> qkv = Random(3).Normal(int64_t{length} * shape.qkv_columns());
    // Each head has a size of its own, and some values pass both ends of the exponents' range.
    Random random(4);
    for (int head = 0; head < 8 * length; ++head) {
      const int power = head % 8 < 6 ? random.Below(8) - 6 : random.OneOf({-110, -9, 0, 3, 15});
      for (Bf16& value : std::span(qkv).subspan(head * head_dim, head_dim)) {
        value = ToBf16(std::ldexp(ToFloat(value), power - random.OneOf({0, 0, 0, 14})));
      }
    }
    AttentionRig narrow(backend(), InFp8(shape), 32, length, RowCounts().back());
    Sequence sequence = narrow.Prefilled(qkv);
    AttentionRig wide(backend(), shape, 64, length, RowCounts().back());
    EXPECT_TRUE(SameBits(sequence.attended, wide.Prefilled(narrow.AsStored(qkv)).attended,
                         narrow.out_columns()));
    CheckSteps(narrow, sequence, {1, 3});
  }
}

// Sums that keep too few bits lose the many light keys of a long context, or the one that matters.
TEST_P(KernelTest, AnFp8CacheKeepsItsAccuracyInALongContext) {
  const int length = gpu() ? 128 << 10 : 1 << 10;
  const AttentionShape shape = InFp8({2, 1, gpu() ? 128 : 16});
  const int dim = shape.head_dim;
  std::vector<Bf16> qkv = Random(8).Normal(int64_t{length} * shape.qkv_columns());
  // The values have a mean, so their sums grow. The last row's second head asks for an early key.
  for (int64_t i = 0; i < std::ssize(qkv); ++i) {
    if (i / dim % 4 == 3) qkv[i] = ToBf16(ToFloat(qkv[i]) + 1);
  }
  std::ranges::transform(RowsOf(qkv, dim, 4 * 70 + 2), qkv.end() - 3 * dim,
                         [](Bf16 key) { return ToBf16(2 * ToFloat(key)); });
  AttentionRig rig(backend(), shape, 64, length, RowCounts().back());
  const Sequence sequence = rig.Prefilled(qkv);
  ASSERT_TRUE(rig.EqualsPrefill({{&sequence, length - 1, 1}}));

  const auto error_against = [&](std::span<const Bf16> rows, int head) {
    const std::vector<Bf16> exact = NearestBf16(ExactAttention(shape, rows, length - 1));
    return RelativeDistance(RowsOf(sequence.attended, dim, 2 * (length - 1) + head),
                            RowsOf(exact, dim, head));
  };
  for (const int head : {0, 1}) {
    EXPECT_LT(error_against(rig.AsStored(qkv), head), 0x1p-8) << "bf16's own rounding";
    EXPECT_LT(error_against(qkv, head), 0x1p-4) << "FP8's own rounding";
  }
}

TEST_P(KernelTest, AttentionFromKeyOneIsThatOfTheSequenceWithoutItsFirstRow) {
  const int length = gpu() ? 1100 : 270;
  const int head_dim = gpu() ? 128 : 8;
  for (AttentionShape shape : {AttentionShape{4, 1, head_dim}, InFp8({2, 2, head_dim}),
                               AttentionShape{2, 1, head_dim, /*window=*/130}}) {
    const AttentionShape from_zero = shape;
    shape.first_key = 1;
    AttentionRig rig(backend(), shape, 64, length, RowCounts().back());
    const Sequence sequence = rig.Prefilled(length);
    const std::vector<Bf16> stored = rig.AsStored(sequence.qkv);
    const std::span rest = std::span(stored).subspan(shape.qkv_columns());
    for (const int position : {1, 2, 127, 128, 129, 130, 131, 256, length - 1}) {
      ASSERT_TRUE(Near(RowsOf(sequence.attended, rig.out_columns(), position),
                       ExactAttention(from_zero, rest, position - 1)))
          << "position " << position;
      ASSERT_TRUE(rig.EqualsPrefill({{&sequence, position, 1}}));
    }
  }
}

TEST_P(KernelTest, ARowThatIsNotCausalGetsWhatItsQueryWouldInItsStepsLastRow) {
  const int length = gpu() ? 4200 : 270;
  const int head_dim = gpu() ? 128 : 8;
  for (const AttentionShape& causal : {AttentionShape{8, 2, head_dim}, InFp8({7, 1, head_dim}),
                                       AttentionShape{2, 1, head_dim, /*window=*/100}}) {
    AttentionShape shape = causal;
    shape.causal = false;
    AttentionRig rig(backend(), shape, 16, length, RowCounts().back());
    AttentionRig judge(backend(), causal, 64, length, RowCounts().back());
    const Sequence sequence = rig.Prefilled(length);
    Sequence judged = judge.Prefilled(sequence.qkv);
    const int width = rig.out_columns();
    for (const auto& [first, rows] : {std::pair{1, 2}, {125, 8}, {250, 16}, {length - 7, 7}}) {
      const std::vector<Bf16> out = rig.Run({{&sequence, first, rows}});
      const int last = first + rows - 1;
      for (int row = 0; row < rows; ++row) {
        std::copy_n(&sequence.qkv[(first + row) * shape.qkv_columns()], width,
                    &judged.qkv[last * shape.qkv_columns()]);
        ASSERT_TRUE(SameBits(RowsOf(out, width, row), judge.Run({{&judged, last, 1}}), width))
            << "row " << row << " of " << rows << " from position " << first;
      }
    }
  }
}

// A rank that holds some of the heads must get what one that holds them all does, also where it
// has only part of a KV head's group.
TEST_P(KernelTest, AHeadDoesNotDependOnTheOtherHeads) {
  constexpr int kLength = 300;
  constexpr int kHeadDim = 64;
  AttentionRig whole(backend(), {4, 2, kHeadDim}, 64, kLength, kLength);
  const Sequence all = whole.Prefilled(kLength);
  Sequence last{kLength};
  for (int row = 0; row < kLength; ++row) {
    for (const int head : {3, 5, 7}) {  // The last query, key and value.
      const std::span part = RowsOf(all.qkv, kHeadDim, 8 * row + head);
      last.qkv.insert(last.qkv.end(), part.begin(), part.end());
    }
    const std::span part = RowsOf(all.attended, kHeadDim, 4 * row + 3);
    last.attended.insert(last.attended.end(), part.begin(), part.end());
  }
  AttentionRig shard(backend(), {1, 1, kHeadDim}, 64, kLength, kLength);
  CheckSteps(shard, last, {1, 3});
}

}  // namespace
}  // namespace reprise
