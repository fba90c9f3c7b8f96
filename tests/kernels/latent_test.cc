#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/host/paged_rows.h"
#include "kernels/numerics/ranking.h"
#include "tests/kernels/kernel_test.h"

namespace reprise {
namespace {

constexpr float kEpsilon = 1e-6F;

std::vector<LatentShape> LatentShapes(bool gpu) {
  if (gpu) {
    return {{3, 64, 512, 64, 64, 16, 128, 40},
            {20, 128, 512, 128, 64, 32, 128, 300},
            {16, 2048, 512, 192, 64, 32, 128, 2048},
            {64, 64, 512, 192, 64, 16, 128, 513},
            {16, 64, 512, 128, 64, 64, 128, 200, 0, /*index_turns_halves=*/true},
            {3, 64, 512, 128, 64},
            {72, 64, 512, 128, 64},
            {32, 64, 512, 128, 64}};
  }
  return {{3, 21, 38, 5, 6, 35, 10, 7},
          {18, 8, 16, 8, 4, 4, 8, 290, 0, /*index_turns_halves=*/true},
          {2, 8, 16, 8, 4}};
}

std::span<const Bf16> Part(std::span<const Bf16> row, int first, int count) {
  return row.subspan(first, count);
}

// Turns the neighbours of `row` from `first` on, or else their first half with their second.
void RotatePart(ExactRow& row, int first, std::span<const float> rotation, bool by_halves = false) {
  const int half = std::ssize(rotation) / 2;
  const auto place = [&](int i) { return by_halves ? i : i % 2 * half + i / 2; };
  ExactRow halves(rotation.size());
  for (int i = 0; i < 2 * half; ++i) halves[place(i)] = row[first + i];
  halves = ExactRotation(halves, rotation);
  for (int i = 0; i < 2 * half; ++i) row[first + i] = halves[place(i)];
}

// What the operations make of some rows. A short selection ends in -1.
struct LatentResults {
  std::vector<Bf16> query;
  std::vector<Bf16> queries;
  std::vector<int32_t> selection;
  std::vector<Bf16> attended;
};

// The inputs of every position of one sequence.
struct LatentSequence {
  int length = 0;
  std::vector<Bf16> x;
  std::vector<Bf16> queries;
  std::vector<float> head_weights;
  std::vector<Bf16> absorbed;
  std::vector<int32_t> pages;
  LatentResults prefilled;
};

struct LatentPiece {
  const LatentSequence* sequence = nullptr;
  int first = 0;
  int rows = 0;
};

// One layer's latent attention, less its products.
class LatentRig {
 public:
  LatentRig(Backend& backend, const LatentShape& shape, int page_tokens, int context, int max_rows)
      : shape_(shape),
        spec_{.page_tokens = page_tokens,
              .pages = 2 * context / page_tokens + 4,
              .vocabulary = 8,
              .max_context = context,
              .max_rows = max_rows,
              .max_sequences = 3,
              .max_outputs = 1,
              .shapes = {.latent = shape}},
        gains_(random_.Normal(shape.query_rank + shape.latent_dim + 2 * shape.index_dim)),
        table_(random_.NormalFloats(context * shape.rotary_dim, 0.25F)),
        device_gains_(backend, gains_),
        device_table_(backend, table_),
        latents_(backend, spec_.pages * page_tokens, shape.cached_dim()),
        keys_(backend, spec_.pages * page_tokens, shape.index_dim),
        x_(backend, max_rows, x_columns()),
        query_(backend, max_rows, shape.query_rank),
        queries_(backend, max_rows, query_columns()),
        head_weights_(backend, max_rows, shape.index_heads),
        selection_(backend, max_rows, shape.index_topk),
        absorbed_(backend, max_rows, out_columns()),
        out_(backend, max_rows, out_columns()) {
    const Bf16* index_gain = device_gains_.data() + shape.query_rank + shape.latent_dim;
    const LatentTransform transform{{device_gains_.data(), kEpsilon},
                                    {device_gains_.data() + shape.query_rank, kEpsilon},
                                    index_gain,
                                    index_gain + shape.index_dim,
                                    kEpsilon,
                                    device_table_.data()};
    program_ = Must(backend.Compile(spec_, [=, this](Operations& ops) {
      const int rows = ops.rows();
      ops.StoreLatent(x_.Top(rows), transform, query_.Top(rows), latents_.data(),
                      shape.selects_keys() ? keys_.data() : nullptr);
      ops.RotateLatentQueries(queries_.Top(rows), device_table_.data());
      if (shape.selects_keys()) {
        ops.SelectKeys(queries_.Top(rows), head_weights_.Top(rows), keys_.data(),
                       selection_.Top(rows));
      }
      ops.AttendLatent(absorbed_.Top(rows), queries_.Top(rows), selection_.Top(rows),
                       latents_.data(), out_.Top(rows));
    }));
  }

  int max_rows() const { return spec_.max_rows; }

  LatentSequence RandomSequence(int length) const {
    Random random(length);
    return {length, random.Normal(int64_t{length} * x_columns()),
            random.Normal(int64_t{length} * query_columns()),
            random.NormalFloats(length * shape_.index_heads, 1),
            random.Normal(int64_t{length} * out_columns(),
                          2 * std::sqrt(shape_.query_dim() / (shape_.latent_dim + 0.0F)))};
  }

  // Fills the caches with garbage, and deals their pages out anew.
  void Reset(std::initializer_list<LatentSequence*> sequences) {
    latents_.Upload(random_.Huge(latents_.size()));
    keys_.Upload(random_.Huge(keys_.size()));
    const std::vector<int> order = random_.Shuffled(spec_.pages);
    for (auto next = order.begin(); LatentSequence* sequence : sequences) {
      sequence->pages.assign(next, next + (sequence->length - 1) / spec_.page_tokens + 1);
      next += std::ssize(sequence->pages);
    }
  }

  LatentResults Run(const std::vector<LatentPiece>& pieces) {
    StepPlan plan;
    for (const auto& [sequence, first, rows] : pieces) {
      AddSequence(plan, first, std::vector<TokenId>(rows), sequence->pages);
    }
    Upload(pieces, &LatentSequence::x, x_);
    Upload(pieces, &LatentSequence::queries, queries_);
    Upload(pieces, &LatentSequence::head_weights, head_weights_);
    Upload(pieces, &LatentSequence::absorbed, absorbed_);
    const int rows = std::ssize(plan.tokens);
    query_.Poison(rows);
    selection_.Poison(rows);
    out_.Poison(rows);
    RunStep(*program_, plan);
    LatentResults results{query_.Download(rows), queries_.Download(rows), selection_.Download(rows),
                          out_.Download(rows)};
    for (auto row = results.selection.begin(); const LatentPiece& piece : pieces) {
      for (int i = 0; i < piece.rows; ++i, row += shape_.index_topk) {
        std::fill(row + SelectedAt(piece.first + i), row + shape_.index_topk, -1);
      }
    }
    return results;
  }

  void Prefill(LatentSequence& sequence) {
    Reset({&sequence});
    const size_t skipped = shape_.first_key;
    LatentResults& all = sequence.prefilled = {std::vector<Bf16>(skipped * shape_.query_rank),
                                               std::vector<Bf16>(skipped * query_columns()),
                                               std::vector<int32_t>(skipped * shape_.index_topk),
                                               std::vector<Bf16>(skipped * out_columns())};
    const auto append = [](auto& to, const auto& more) {
      to.insert(to.end(), more.begin(), more.end());
    };
    for (int first = shape_.first_key; first < sequence.length; first += max_rows()) {
      const LatentResults some =
          Run({{&sequence, first, std::min(max_rows(), sequence.length - first)}});
      append(all.query, some.query);
      append(all.queries, some.queries);
      append(all.selection, some.selection);
      append(all.attended, some.attended);
    }
  }

  // Compares the first `rows` rows of each piece, or all.
  void ExpectEqualsPrefill(const std::vector<LatentPiece>& pieces, int rows = INT32_MAX) {
    const LatentResults results = Run(pieces);
    for (int row = 0; const LatentPiece& piece : pieces) {
      SCOPED_TRACE(fmt::format("{} rows from position {}, among {}", piece.rows, piece.first,
                               pieces.size()));
      const int count = std::min(rows, piece.rows);
      const LatentResults& expected = piece.sequence->prefilled;
      ASSERT_TRUE(
          std::ranges::equal(RowsOf(results.selection, shape_.index_topk, row, count),
                             RowsOf(expected.selection, shape_.index_topk, piece.first, count)));
      ASSERT_TRUE(SameBits(RowsOf(results.query, shape_.query_rank, row, count),
                           RowsOf(expected.query, shape_.query_rank, piece.first, count),
                           shape_.query_rank));
      ASSERT_TRUE(SameBits(RowsOf(results.attended, out_columns(), row, count),
                           RowsOf(expected.attended, out_columns(), piece.first, count),
                           out_columns()));
      row += piece.rows;
    }
  }

  // The two caches' rows for the sequence last prefilled.
  std::vector<Bf16> Latents(const LatentSequence& sequence) const {
    return InOrder(latents_, shape_.latent_row(), sequence);
  }
  std::vector<Bf16> Keys(const LatentSequence& sequence) const {
    return shape_.selects_keys() ? InOrder(keys_, shape_.index_row(), sequence)
                                 : std::vector<Bf16>();
  }

  // For the same sequence. Each stage is judged from the results of those before it.
  void CheckAccuracy(const LatentSequence& sequence, std::initializer_list<int> positions) {
    const std::vector<Bf16> latents = Latents(sequence);
    const std::vector<Bf16> keys = Keys(sequence);
    for (const int position : positions) {
      SCOPED_TRACE(fmt::format("position {}", position));
      if (shape_.format == KvFormat::kBf16) {
        CheckTransforms(sequence, position, RowsOf(latents, shape_.cached_dim(), position),
                        RowsOf(keys, shape_.index_dim, position));
      }
      std::vector<int32_t> all(position + 1);
      std::iota(all.begin(), all.end(), 0);
      std::span<const int32_t> selection = all;
      const std::span queries = RowsOf(sequence.prefilled.queries, query_columns(), position);
      if (shape_.selects_keys()) {
        selection = RowsOf(sequence.prefilled.selection, shape_.index_topk, position)
                        .first(SelectedAt(position));
        ExactRow scores = ExactIndexScores(
            shape_, queries, RowsOf(sequence.head_weights, shape_.index_heads, position),
            RowsOf(keys, shape_.index_dim, 0, position + 1));
        std::fill_n(scores.begin(), shape_.first_key, ExactRow::value_type{-INFINITY, 0});
        EXPECT_GE(selection.front(), shape_.first_key);
        EXPECT_TRUE(SelectsTheBest(selection, scores));
      }
      EXPECT_TRUE(
          Near(RowsOf(sequence.prefilled.attended, out_columns(), position),
               ExactLatentAttention(shape_, RowsOf(sequence.absorbed, out_columns(), position),
                                    queries, selection, latents)));
    }
  }

 private:
  int x_columns() const { return shape_.query_rank + shape_.cached_dim() + shape_.index_dim; }
  int query_columns() const {
    return shape_.heads * shape_.query_dim() + shape_.index_heads * shape_.index_dim;
  }
  int SelectedAt(int position) const {
    return std::min(shape_.CandidateKeys(position), shape_.index_topk);
  }
  int out_columns() const { return shape_.heads * shape_.latent_dim; }

  template <typename T>
  static void Upload(const std::vector<LatentPiece>& pieces,
                     std::vector<T> LatentSequence::* member, DeviceMatrix<T>& to) {
    std::vector<T> rows;
    for (const auto& [sequence, first, count] : pieces) {
      const std::span part = RowsOf(sequence->*member, to.Top(0).columns, first, count);
      rows.insert(rows.end(), part.begin(), part.end());
    }
    to.Upload(rows);
  }

  std::vector<Bf16> InOrder(const DeviceMatrix<Bf16>& cache, RowGroups groups,
                            const LatentSequence& sequence) const {
    const int columns = groups.first + groups.second;
    const std::vector<Bf16> paged = cache.Download(cache.size() / columns);
    const PagedRows pages = {groups, shape_.format, spec_.page_tokens};
    std::vector<Bf16> rows;
    std::vector<Bf16> buffer;
    for (const int page : sequence.pages) {
      const Bf16* block = pages.Read(paged.data(), {page}, buffer, spec_.page_tokens);
      rows.insert(rows.end(), block, block + spec_.page_tokens * columns);
    }
    rows.resize(sequence.length * columns);
    return rows;
  }

  void CheckTransforms(const LatentSequence& sequence, int position, std::span<const Bf16> cached,
                       std::span<const Bf16> key) const {
    const std::span x = RowsOf(sequence.x, x_columns(), position);
    const std::span rotation = RowsOf(table_, shape_.rotary_dim, position);
    const int rank = shape_.query_rank;
    const int latent = shape_.latent_dim;
    const int index = shape_.index_dim;
    EXPECT_TRUE(Near(RowsOf(sequence.prefilled.query, rank, position),
                     ExactNorm(Exactly(x.first(rank)), Part(gains_, 0, rank), kEpsilon)));
    EXPECT_TRUE(Near(cached.first(latent), ExactNorm(Exactly(Part(x, rank, latent)),
                                                     Part(gains_, rank, latent), kEpsilon)));
    ExactRow expected = Exactly(Part(x, rank + latent, shape_.rotary_dim));
    RotatePart(expected, 0, rotation);
    EXPECT_TRUE(Near(cached.subspan(latent), expected));

    if (shape_.selects_keys()) {
      expected = ExactSum(
          ExactNorm(ExactCentred(x.last(index)), Part(gains_, rank + latent, index), kEpsilon),
          Exactly(Part(gains_, rank + latent + index, index)));
      RotatePart(expected, 0, rotation, shape_.index_turns_halves);
      EXPECT_TRUE(Near(key, expected));
    }

    expected = Exactly(RowsOf(sequence.queries, query_columns(), position));
    for (int head = 0; head < shape_.heads; ++head)
      RotatePart(expected, head * shape_.query_dim() + shape_.plain_dim, rotation);
    for (int head = 1; head <= shape_.index_heads; ++head)
      RotatePart(expected, query_columns() - head * index, rotation, shape_.index_turns_halves);
    EXPECT_TRUE(Near(RowsOf(sequence.prefilled.queries, query_columns(), position), expected));
  }

  Random random_{19};
  LatentShape shape_;
  ProgramSpec spec_;
  std::vector<Bf16> gains_;  // The query's, the latent's, the index key's, and its bias.
  std::vector<float> table_;
  DeviceMatrix<Bf16> device_gains_;
  DeviceMatrix<float> device_table_;
  DeviceMatrix<Bf16> latents_;
  DeviceMatrix<Bf16> keys_;
  DeviceMatrix<Bf16> x_;
  DeviceMatrix<Bf16> query_;
  DeviceMatrix<Bf16> queries_;
  DeviceMatrix<float> head_weights_;
  DeviceMatrix<int32_t> selection_;
  DeviceMatrix<Bf16> absorbed_;
  DeviceMatrix<Bf16> out_;
  std::unique_ptr<Program> program_;
};

// Two sequences advance together, the longer one row by row where selection starts.
void CheckInterleavedSteps(LatentRig& rig, LatentSequence& longer, LatentSequence& shorter,
                           int topk) {
  rig.Reset({&longer, &shorter});
  Random random(20);
  for (int first = 0, other = 0; first < longer.length && !testing::Test::HasFailure();) {
    int rows =
        std::min(random.OneOf({1, 1, 2, 5, 17, 64, rig.max_rows() / 2}), longer.length - first);
    if (first < topk + 2) rows = std::clamp(topk - 2 - first, 1, rows);
    std::vector<LatentPiece> pieces = {{&longer, first, rows}};
    if (const int more = std::min(random.OneOf({0, 1, 1, 9}), shorter.length - other); more > 0) {
      pieces.insert(pieces.begin() + random.Below(2), {&shorter, other, more});
      other += more;
    }
    rig.ExpectEqualsPrefill(pieces);
    first += rows;
  }
  rig.ExpectEqualsPrefill({{&longer, longer.length - 1, 1}});
  // A full step, whose second sequence starts inside a block's rows.
  constexpr int kOtherRows = 59;
  const int rows = rig.max_rows() - kOtherRows;
  rig.ExpectEqualsPrefill({{&shorter, 0, kOtherRows}, {&longer, longer.length - rows, rows}});
}

TEST_P(KernelTest, LatentAttentionIsAccurateAndEqualHoweverItIsRun) {
  for (int page_tokens = 16; const LatentShape& shape : LatentShapes(gpu())) {
    SCOPED_TRACE(fmt::format("{} heads, {} keys", shape.heads, shape.index_topk));
    // Without an indexer, it is where a span ends.
    const int topk = shape.selects_keys() ? shape.index_topk : (gpu() ? 1024 : 256);
    const int context = gpu() ? std::max(1100, 2 * topk + 150) : topk + 110;
    const int max_rows = gpu() ? 600 : 100;
    LatentRig rig(backend(), shape, 64, context, max_rows);
    LatentSequence shorter = rig.RandomSequence(60);
    LatentSequence longer = rig.RandomSequence(context);
    rig.Prefill(shorter);
    rig.Prefill(longer);
    Witness(longer.prefilled.attended);
    rig.CheckAccuracy(longer, {0, 1, topk - 1, topk, topk + 64, context - 1});

    LatentRig other(backend(), shape, page_tokens, context, max_rows);
    CheckInterleavedSteps(other, longer, shorter, topk);
    page_tokens = page_tokens == 16 ? 256 : 16;

    // A step's later rows are in the caches while its earlier ones select and attend.
    const int64_t sound = std::ssize(longer.x) / context * (context - 5);
    std::fill(longer.x.begin() + sound, longer.x.end(), kBf16NaN);
    for (const int rows : {12, max_rows / 2}) {
      other.ExpectEqualsPrefill({{&longer, context - rows, rows}}, rows - 5);
    }
  }
}

void ExpectNarrowed(std::span<const Bf16> actual, std::vector<Bf16> wide, RowGroups groups) {
  const int columns = groups.first + groups.second;
  for (size_t row = 0; row < wide.size(); row += columns) {
    RoundAsFp8Group(std::span(wide).subspan(row, groups.first));
    RoundAsFp8Group(std::span(wide).subspan(row + groups.first, groups.second));
  }
  EXPECT_TRUE(SameBits(actual, wide, columns));
}

TEST_P(KernelTest, AnFp8LatentCacheHoldsTheRoundedRowsAndIsEqualHoweverItIsRun) {
  const std::vector<LatentShape> shapes = LatentShapes(gpu());
  for (LatentShape shape : {shapes[gpu() ? 1 : 0], shapes.back()}) {
    const int context = gpu() ? 1100 : 110;
    const int max_rows = gpu() ? 600 : 100;
    LatentRig wide(backend(), shape, 64, context, max_rows);
    LatentSequence longer = wide.RandomSequence(context);
    wide.Prefill(longer);
    const std::vector<Bf16> latents = wide.Latents(longer);
    const std::vector<Bf16> keys = wide.Keys(longer);

    shape.format = KvFormat::kFp8;
    LatentRig narrow(backend(), shape, 64, context, max_rows);
    LatentSequence shorter = narrow.RandomSequence(60);
    narrow.Prefill(shorter);
    narrow.Prefill(longer);
    ExpectNarrowed(narrow.Latents(longer), latents, shape.latent_row());
    ExpectNarrowed(narrow.Keys(longer), keys, shape.index_row());
    narrow.CheckAccuracy(longer, {0, 1, 64, context - 1});
    LatentRig other(backend(), shape, 16, context, max_rows);
    CheckInterleavedSteps(other, longer, shorter, shape.index_topk);
  }
}

// Sums that keep too few bits lose the many light keys of a long context, or the one that matters.
TEST_P(KernelTest, AnFp8LatentCacheKeepsItsAccuracyInALongContext) {
  constexpr int kPageTokens = 64;
  const int length = gpu() ? 128 << 10 : 1 << 10;
  LatentShape shape = {2, 64, 512, 64, 64};
  shape.format = KvFormat::kFp8;
  const int dim = shape.latent_dim;
  const int cached_dim = shape.cached_dim();

  // The latents have a mean, so their sums grow. The second head asks for an early one.
  Random random(23);
  std::vector<Bf16> latents = random.Normal(int64_t{length} * cached_dim);
  std::vector<Bf16> absorbed = random.Normal(shape.heads * dim, 0.5F);
  std::ranges::transform(RowsOf(latents, cached_dim, 70).first(dim), absorbed.begin() + dim,
                         [](Bf16 latent) { return ToBf16(ToFloat(latent) / 2); });
  for (Bf16& latent : latents) latent = ToBf16(ToFloat(latent) + 1);
  const std::vector<Bf16> queries(shape.heads * shape.query_dim());

  const PagedRows pages = {shape.latent_row(), shape.format, kPageTokens};
  std::vector<Bf16> cache(int64_t{length} * pages.groups.RowElements(shape.format));
  std::vector<Bf16> stored;
  std::vector<Bf16> buffer;
  for (int position = 0; position < length; ++position) {
    const PageSlot slot = {position / kPageTokens, position % kPageTokens};
    const Bf16* row = RowsOf(latents, cached_dim, position).data();
    pages.Write(row, cache.data(), slot, 0);
    pages.Write(row + dim, cache.data(), slot, 1);
    std::copy_n(pages.Read(cache.data(), slot, buffer), cached_dim, std::back_inserter(stored));
  }

  const DeviceMatrix<Bf16> device_cache(backend(), cache);
  DeviceMatrix<Bf16> device_absorbed(backend(), 1, absorbed.size());
  DeviceMatrix<Bf16> device_queries(backend(), 1, queries.size());
  DeviceMatrix<Bf16> out(backend(), 1, absorbed.size());
  device_absorbed.Upload(absorbed);
  device_queries.Upload(queries);
  const ProgramSpec spec = {.page_tokens = kPageTokens,
                            .pages = length / kPageTokens,
                            .vocabulary = 8,
                            .max_context = length,
                            .max_rows = 1,
                            .max_sequences = 1,
                            .max_outputs = 1,
                            .shapes = {.latent = shape}};
  const auto program = Must(backend().Compile(spec, [&](Operations& ops) {
    ops.AttendLatent(device_absorbed.Top(1), device_queries.Top(1), {}, device_cache.data(),
                     out.Top(1));
  }));
  std::vector<int32_t> ascending(length);
  std::iota(ascending.begin(), ascending.end(), 0);
  StepPlan plan;
  AddSequence(plan, length - 1, std::vector<TokenId>(1),
              std::vector(ascending.begin(), ascending.begin() + spec.pages));
  RunStep(*program, plan);
  const std::vector<Bf16> attended = out.Download(1);

  const auto expect_within = [&](double bound, std::span<const Bf16> rows) {
    const std::vector<Bf16> exact =
        NearestBf16(ExactLatentAttention(shape, absorbed, queries, ascending, rows));
    for (const int head : {0, 1}) {
      EXPECT_LT(RelativeDistance(RowsOf(attended, dim, head), RowsOf(exact, dim, head)), bound);
    }
  };
  expect_within(0x1p-8, stored);   // bf16's own rounding.
  expect_within(0x1p-4, latents);  // FP8's own rounding.
}

// Its slot holds huge numbers, which would win the selection and swamp the attention.
TEST_P(KernelTest, APositionBelowTheFirstKeyIsNeitherSelectedNorAttendedTo) {
  LatentShape shape = LatentShapes(gpu()).front();
  shape.first_key = 1;
  constexpr int kLength = 150;
  LatentRig rig(backend(), shape, 16, kLength, gpu() ? kLength : 100);
  LatentSequence sequence = rig.RandomSequence(kLength);
  rig.Prefill(sequence);
  const int topk = shape.index_topk;
  rig.CheckAccuracy(sequence, {1, 2, topk - 1, topk, topk + 1, topk + 2, kLength - 1});
  for (const int position : {1, topk, topk + 1, kLength - 1}) {
    rig.ExpectEqualsPrefill({{&sequence, position, 1}});
  }
  EXPECT_ANY_THROW(rig.Run({{&sequence, 0, 1}}));
}

TEST_P(KernelTest, TiedKeysAreSelectedFromTheLowestPosition) {
  const LatentShape shape = LatentShapes(gpu()).front();
  constexpr int kLength = 300;
  LatentRig rig(backend(), shape, 16, kLength, kLength);
  LatentSequence sequence = rig.RandomSequence(kLength);
  std::vector<int32_t> lowest(shape.index_topk);
  std::iota(lowest.begin(), lowest.end(), 0);
  for (const float weight : {0.0F, -0.0F, NAN}) {
    std::ranges::fill(sequence.head_weights, weight);
    rig.Prefill(sequence);
    EXPECT_TRUE(std::ranges::equal(
        RowsOf(sequence.prefilled.selection, shape.index_topk, kLength - 1), lowest))
        << weight;
  }
}

// Selects from a long cache without prefilling it. A key has two small integers, a and b, and the
// query makes its score a + b / 256 times the row's weight. That is exact, and often tied.
TEST_P(KernelTest, TheBestKeysOfALongContextAreSelectedExactly) {
  constexpr int kPageTokens = 64;
  constexpr int kPages = 64;  // The sequence goes through them many times.
  const int context = gpu() ? 150001 : 1501;
  const int max_rows = gpu() ? 600 : 20;
  const LatentShape shape = {1, 64, 512, 64, 64, 2, 128, gpu() ? 2048 : 100, /*first_key=*/1};
  const int query_columns = shape.query_dim() + shape.index_heads * shape.index_dim;
  const int topk = shape.index_topk;

  Random random(22);
  std::vector<Bf16> keys(kPages * kPageTokens * shape.index_dim);
  std::vector<float> slot_scores;
  for (size_t key = 0; key < keys.size(); key += shape.index_dim) {
    const float a = random.Below(256);
    const float b = random.Below(256);
    keys[key] = ToBf16(a), keys[key + 1] = ToBf16(b);
    slot_scores.push_back(a + b / 256);
  }
  std::vector<int32_t> pages((context - 1) / kPageTokens + 1);
  for (int32_t& page : pages) page = random.Below(kPages);
  std::vector<Bf16> queries(max_rows * query_columns);
  std::vector<float> weights(max_rows * shape.index_heads);
  for (int row = 0; row < max_rows; ++row) {
    Bf16* head = &queries[row * query_columns + shape.query_dim()];
    head[0] = ToBf16(1.0F), head[1] = ToBf16(1.0F / 256);
    weights[row * shape.index_heads] = std::array{1.0F, -0.5F, 0.0F, NAN}[row % 4];
  }

  const DeviceMatrix<Bf16> device_keys(backend(), keys);
  DeviceMatrix<Bf16> device_queries(backend(), max_rows, query_columns);
  DeviceMatrix<float> device_weights(backend(), max_rows, shape.index_heads);
  DeviceMatrix<int32_t> selection(backend(), max_rows, topk);
  device_queries.Upload(queries);
  device_weights.Upload(weights);
  const ProgramSpec spec = {.page_tokens = kPageTokens,
                            .pages = std::max<int>(kPages, pages.size()),
                            .vocabulary = 8,
                            .max_context = context,
                            .max_rows = max_rows,
                            .max_sequences = 1,
                            .max_outputs = 1,
                            .shapes = {.latent = shape}};
  const auto program = Must(backend().Compile(spec, [&](Operations& ops) {
    ops.SelectKeys(device_queries.Top(ops.rows()), device_weights.Top(ops.rows()),
                   device_keys.data(), selection.Top(ops.rows()));
  }));

  const auto best_keys = [&](int position, float weight) {
    std::vector<uint64_t> ranks;
    for (int key = shape.first_key; key <= position; ++key) {
      const int slot = pages[key / kPageTokens] * kPageTokens + key % kPageTokens;
      ranks.push_back(RankOf(weight * slot_scores[slot], key));
    }
    std::ranges::nth_element(ranks, ranks.begin() + topk - 1, std::greater());
    std::vector<int32_t> best(topk);
    std::ranges::transform(std::span(ranks).first(topk), best.begin(), IdOfRank);
    std::ranges::sort(best);
    return best;
  };
  // On a GPU, the numbers of rows give each row eight blocks, four, two and one, and the last takes
  // two waves.
  for (const int rows : {1, 4, max_rows / 12, max_rows / 6, max_rows / 3, max_rows / 2, max_rows}) {
    for (const int first : {topk, context / 5, context - rows}) {
      StepPlan plan;
      AddSequence(plan, first, std::vector<TokenId>(rows), pages);
      selection.Poison(rows);
      RunStep(*program, plan);
      const std::vector<int32_t> selected = selection.Download(rows);
      for (int row = rows - 1; row >= 0; row -= row < 4 ? 1 : 1 + row / 2) {
        ASSERT_TRUE(std::ranges::equal(RowsOf(selected, topk, row),
                                       best_keys(first + row, weights[row * shape.index_heads])))
            << "row " << row << " of " << rows << " from position " << first;
      }
    }
  }
}

}  // namespace
}  // namespace reprise
