// Tensors are read in batches and pieces, and every element must reach its place all the same.
#include <numeric>

#include "tests/support/safetensors_file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/split_rows.h"
#include "worker/model/weights/stored_rows.h"
#include "worker/model/weights/weight_loader.h"
#include "worker/plan/tally_backend.h"

namespace reprise {
namespace {

template <typename T>
Safetensors StoreMatrix(const TempDir& folder, const std::string& type, int rows,
                        const std::vector<T>& values) {
  const RawTensor matrix = {
      type,
      {rows, static_cast<int>(values.size()) / rows},
      {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  EXPECT_OK(WriteSafetensors(folder.path() / kSingleWeightsFile, {{"matrix", matrix}}));
  return *Safetensors::Open(folder.path());
}

template <typename T>
std::vector<T> Cut(const std::vector<T>& values, int width, Range rows, Range columns) {
  std::vector<T> window;
  for (int row = rows.begin; row < rows.end; ++row) {
    const auto start = values.begin() + int64_t{row} * width;
    window.insert(window.end(), start + columns.begin, start + columns.end);
  }
  return window;
}

class KeptWeight final : public Weight {
 public:
  explicit KeptWeight(const WeightSpec& spec)
      : Weight(spec), values_(int64_t{spec.rows()} * spec.inputs) {}

  const std::vector<Bf16>& values() const { return values_; }

  Status Write(int first_row, std::span<const Bf16> rows) override {
    std::ranges::copy(rows, values_.begin() + int64_t{first_row} * spec().inputs);
    return OkStatus();
  }
  Status WriteFp8(int, std::span<const Fp8>, std::span<const float>) override { return Refuse(); }
  Status WriteNvfp4(int, std::span<const Fp4Pair>, std::span<const Fp8>, float) override {
    return Refuse();
  }
  Status WriteInt4(int, std::span<const Int4Pair>, std::span<const float>,
                   std::span<const uint8_t>) override {
    return Refuse();
  }
  Status WriteMxfp4(int, std::span<const Fp4Pair>, std::span<const PowerOfTwo>) override {
    return Refuse();
  }
  Status Randomize(int, int, const RandomTensor&) override { return Refuse(); }

 private:
  static Status Refuse() { return Unimplemented("only bf16 is kept"); }

  std::vector<Bf16> values_;
};

class KeepingBackend final : public TallyBackend {
 public:
  StatusOr<std::unique_ptr<Weight>> MakeWeight(WeightSpec spec) override {
    return std::make_unique<KeptWeight>(spec);
  }
};

TEST(StoredRowsTest, ReadsAnyWindowWhateverItsGaps) {
  std::vector<int32_t> values(300'000);
  std::iota(values.begin(), values.end(), 0);
  // Rows of a few bytes, of more than is ever skipped, of a batch nearly, and of more than one.
  for (const int width : {3, 250, 2'000, 60'000, 100'000}) {
    const int height = static_cast<int>(values.size()) / width;
    const TempDir folder;
    const Safetensors files = StoreMatrix(folder, "I32", height, values);
    std::vector<int32_t> read;
    for (const Range rows : {Range{0, height}, {1, height - 1}, {height - 1, height}, {1, 1}}) {
      for (const Range columns :
           {Range{0, width}, {1, width}, {0, width / 3}, {width / 3, width - 1}, {1, 1}}) {
        ASSERT_OK(ReadRows(files, "matrix", rows, columns, read));
        ASSERT_TRUE(read == Cut(values, width, rows, columns))
            << fmt::format("width {}, rows {} to {}, columns {} to {}", width, rows.begin, rows.end,
                           columns.begin, columns.end);
      }
    }
  }
}

TEST(SplitRowsTest, MakesTheFewestRunsAndMakesThemEven) {
  using Runs = std::vector<Range>;
  EXPECT_EQ(SplitRows({5, 15}, 10, 100), (Runs{{5, 15}}));
  EXPECT_EQ(SplitRows({5, 16}, 10, 100), (Runs{{5, 11}, {11, 16}}));
  EXPECT_EQ(SplitRows({0, 2}, 101, 100), (Runs{{0, 1}, {1, 2}}));
  EXPECT_EQ(SplitRows({5, 5}, 10, 100), Runs{});
}

TEST(CheckNumbersTest, RefusesBothNaNsAndNoOtherCodeWhereverTheyLie) {
  for (int place = 0; place < 37; ++place) {
    for (int bits = 0; bits < 256; ++bits) {
      std::vector<Fp8> codes(37, Fp8{0xFE});
      codes[place] = {static_cast<uint8_t>(bits)};
      ASSERT_EQ(CheckNumbers({}, codes, {}).ok(), bits != 0x7F && bits != 0xFF)
          << bits << " at " << place;
    }
  }
}

TEST(WeightLoaderTest, FillsAWindowThatThreadsMustShare) {
  constexpr int kRows = 4'203;
  constexpr int kColumns = 4'100;
  std::vector<Bf16> values(int64_t{kRows} * kColumns);
  // With a period that is prime, no two rows are alike.
  for (size_t i = 0; i < values.size(); ++i) values[i].bits = i % 32'003;
  const TempDir folder;
  const StoredTensors stored(StoreMatrix(folder, "BF16", kRows, values));
  KeepingBackend backend;
  WeightLoader loader(&backend, stored);
  const TensorInfo tensor = {"matrix", TensorKind::kMatrix, kRows, kColumns};
  const Range columns = {4, kColumns};
  // Rows from 3 on, in two windows, of which the second has more than 2^24 elements.
  const auto weight = loader.Stack({}, {{tensor, {3, 8}, columns}, {tensor, {8, kRows}, columns}});
  ASSERT_OK(weight.status());
  ASSERT_OK(loader.FillAll());
  EXPECT_TRUE(static_cast<const KeptWeight&>(**weight).values() ==
              Cut(values, kColumns, {3, kRows}, columns));
}

}  // namespace
}  // namespace reprise
