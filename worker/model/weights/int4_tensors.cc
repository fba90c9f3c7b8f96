// A matrix of N rows and K columns in four-bit integers has a scale and a zero for each of G groups
// of each row. Codes and zeros are packed eight to an I32, from the low bits up:
//
//              compressed-tensors             GPTQ                        AWQ
//   Codes      weight_packed [N, K / 8]       qweight [K / 8, N]          qweight [K, N / 8]
//   Scales     weight_scale [N, G]            scales [G, N]               scales [G, N]
//   Zeros      weight_zero_point [N / 8, G]   qzeros [G, N / 8], less 1   qzeros [G, N / 8]
//
// AWQ packs the even ones of eight first. A symmetric matrix of compressed-tensors has no zeros.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <utility>

#include "common/base/ceil_div.h"
#include "worker/model/weights/quantised_tensors.h"
#include "worker/model/weights/stored_rows.h"

namespace reprise {
namespace {

constexpr int kCodesPerWord = 8;

enum class Int4Packing { kCompressedTensors, kGptq, kAwq };

struct Int4Layout {
  Int4Layout(const Safetensors& files, const TensorInfo& tensor) {
    const Safetensors::Tensors& stored = files.tensors();
    const bool by_rows = stored.contains(NameOfPart(tensor, "weight_packed"));
    codes = NameOfPart(tensor, by_rows ? "weight_packed" : "qweight");
    scales = NameOfPart(tensor, by_rows ? "weight_scale" : "scales");
    zeros = NameOfPart(tensor, by_rows ? "weight_zero_point" : "qzeros");
    order = NameOfPart(tensor, by_rows ? "weight_g_idx" : "g_idx");
    if (const std::vector<int64_t>& shape = stored.at(codes).shape; !by_rows) {
      packing =
          !shape.empty() && shape[0] == tensor.columns ? Int4Packing::kAwq : Int4Packing::kGptq;
    }
    has_zeros = !by_rows || stored.contains(zeros);
    if (const auto found = stored.find(scales);
        found != stored.end() && found->second.shape.size() == 2) {
      groups = std::max<int64_t>(found->second.shape[by_rows ? 1 : 0], 1);
    }
    group = static_cast<int>(tensor.columns / groups);
  }

  bool transposed() const { return packing != Int4Packing::kCompressedTensors; }
  // The shape of a tensor that has `of_rows` along the matrix's rows.
  std::vector<int64_t> Shape(int64_t of_rows, int64_t of_columns) const {
    return transposed() ? std::vector{of_columns, of_rows} : std::vector{of_rows, of_columns};
  }
  // The code of `word` that stands at `index`, counted along the axis that is packed.
  uint8_t CodeIn(uint32_t word, int index) const {
    const int place = index % kCodesPerWord;
    return word >> 4 * (packing == Int4Packing::kAwq ? place / 2 + place % 2 * 4 : place) & 15;
  }

  Int4Packing packing = Int4Packing::kCompressedTensors;
  std::string codes, scales, zeros, order;
  bool has_zeros = false;
  int64_t groups = 1;
  int group = 0;  // The columns of each.
};

// A rectangle of a stored tensor, addressed as if it lay as the matrix does.
template <typename T>
class Int4Part {
 public:
  Status Read(const Safetensors& files, const Int4Layout& layout, const std::string& name,
              Range rows, Range columns) {
    const bool transposed = layout.transposed();
    row_step_ = transposed ? 1 : columns.size();
    column_step_ = transposed ? rows.size() : 1;
    first_ = rows.begin * row_step_ + columns.begin * column_step_;
    if (transposed) std::swap(rows, columns);
    if constexpr (std::is_same_v<T, float>) {
      return ReadFloatRows(files, name, rows, columns, values_);
    } else {
      return ReadRows(files, name, rows, columns, values_);
    }
  }

  T At(int row, int column) const {
    return values_[row * row_step_ + column * column_step_ - first_];
  }

 private:
  std::vector<T> values_;
  int64_t row_step_ = 0, column_step_ = 0, first_ = 0;
};

// A matrix that was quantised in the order of its activations lists each column's group.
Status CheckGroupsAreInOrder(const Safetensors& files, const TensorInfo& tensor,
                             const Int4Layout& layout) {
  if (!files.tensors().contains(layout.order)) return OkStatus();
  RETURN_IF_ERROR(CheckStored(files, layout.order, {"I32"}, {tensor.columns}));
  std::vector<int32_t> groups;
  RETURN_IF_ERROR(ReadRows(files, layout.order, {0, 1}, {0, tensor.columns}, groups));
  for (int column = 0; column < tensor.columns; ++column) {
    if (groups[column] == column / layout.group) continue;
    return Unimplemented("{} scatters the groups (desc_act or actorder), which is not supported",
                         layout.order);
  }
  return OkStatus();
}

class Int4TensorReader final : public QuantisedReader {
 public:
  WeightFormat format() const override { return WeightFormat::kInt4; }

  Status Check(const Safetensors& files, const TensorInfo& tensor) const override {
    const Int4Layout layout(files, tensor);
    if (tensor.columns % layout.groups != 0 || layout.group % kLeastInt4Block != 0) {
      return Unimplemented("{} has {} groups of {} columns, and each must be a multiple of {} wide",
                           layout.scales, layout.groups, tensor.columns, kLeastInt4Block);
    }
    const int packed_rows = CeilDiv(tensor.rows, kCodesPerWord);
    RETURN_IF_ERROR(CheckStored(files, layout.codes, {"I32"},
                                layout.packing == Int4Packing::kAwq
                                    ? layout.Shape(packed_rows, tensor.columns)
                                    : layout.Shape(tensor.rows, tensor.columns / kCodesPerWord)));
    RETURN_IF_ERROR(CheckStored(files, layout.scales, {"F16", "BF16", "F32"},
                                layout.Shape(tensor.rows, layout.groups)));
    if (layout.has_zeros) {
      RETURN_IF_ERROR(
          CheckStored(files, layout.zeros, {"I32"}, layout.Shape(packed_rows, layout.groups)));
    }
    return CheckGroupsAreInOrder(files, tensor, layout);
  }

  Status Widen(const Safetensors& files, const TensorInfo& tensor, Range rows,
               std::vector<Bf16>& out) const override {
    const int block = Int4BlockIn(files, tensor);
    ASSIGN_OR_RETURN(const Rows* read, Read(files, {tensor, rows, {0, tensor.columns}}, block));
    out.resize(2 * read->values.size());
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = WidenInt4(read->values[i / 2].bits >> (i % 2 * 4), read->zeros[i / block],
                         read->scales[i / block]);
    }
    return OkStatus();
  }

  Status Write(const Safetensors& files, const TensorWindow& window, Weight& weight,
               int first_row) const override {
    ASSIGN_OR_RETURN(const Rows* read, Read(files, window, weight.spec().block()));
    return weight.WriteInt4(first_row, read->values, read->scales, read->zeros);
  }

 private:
  struct Rows {
    std::vector<Int4Pair> values;
    std::vector<float> scales;  // These two are for each block of each row.
    std::vector<uint8_t> zeros;
    Int4Part<uint32_t> stored_words;
    Int4Part<float> stored_scales;
  };

  // The result lasts until this thread's next call.
  static StatusOr<const Rows*> Read(const Safetensors& files, const TensorWindow& window,
                                    int block) {
    thread_local Rows read;
    const Int4Layout layout(files, window.tensor);
    RETURN_IF_ERROR(ReadCodes(files, layout, window, read));
    RETURN_IF_ERROR(ReadBlocks(files, layout, window, block, read));
    RETURN_IF_ERROR(CheckNumbers(window.tensor, {}, read.scales));
    return &read;
  }

  static Status ReadCodes(const Safetensors& files, const Int4Layout& layout,
                          const TensorWindow& window, Rows& read) {
    const bool packs_rows = layout.packing == Int4Packing::kAwq;
    Int4Part<uint32_t>& words = read.stored_words;
    RETURN_IF_ERROR(words.Read(files, layout, layout.codes,
                               BlocksOf(window.rows, packs_rows ? kCodesPerWord : 1),
                               BlocksOf(window.columns, packs_rows ? 1 : kCodesPerWord)));
    // The eight codes of a row from `column` on, as the bytes of four Int4Pairs.
    const auto word_at = [&](int row, int column) {
      if (!packs_rows) return words.At(row, column / kCodesPerWord);
      uint32_t word = 0;
      for (int i = 0; i < kCodesPerWord; ++i) {
        word |= uint32_t{layout.CodeIn(words.At(row / kCodesPerWord, column + i), row)} << 4 * i;
      }
      return word;
    };
    const Range rows = window.rows;
    const Range columns = window.columns;
    read.values.resize(int64_t{rows.size()} * columns.size() / 2);
    // A band of rows keeps both sides of a transposition in the cache.
    constexpr int kBandRows = 16;
    for (int band = rows.begin; band < rows.end; band += kBandRows) {
      for (int column = columns.begin; column < columns.end; column += kCodesPerWord) {
        for (int row = band; row < std::min(band + kBandRows, rows.end); ++row) {
          const uint32_t word = word_at(row, column);
          const int64_t first = int64_t{row - rows.begin} * columns.size() + column - columns.begin;
          std::memcpy(&read.values[first / 2], &word, sizeof word);
        }
      }
    }
    return OkStatus();
  }

  static Status ReadBlocks(const Safetensors& files, const Int4Layout& layout,
                           const TensorWindow& window, int block, Rows& read) {
    const Range groups = BlocksOf(window.columns, layout.group);
    RETURN_IF_ERROR(read.stored_scales.Read(files, layout, layout.scales, window.rows, groups));
    if (layout.has_zeros) {
      RETURN_IF_ERROR(read.stored_words.Read(files, layout, layout.zeros,
                                             BlocksOf(window.rows, kCodesPerWord), groups));
    }
    const auto zero = [&](int row, int group) -> uint8_t {
      if (!layout.has_zeros) return kInt4Middle;
      const uint8_t stored = layout.CodeIn(read.stored_words.At(row / kCodesPerWord, group), row);
      return layout.packing == Int4Packing::kGptq ? (stored + 1) & 15 : stored;
    };
    read.scales.clear();
    read.zeros.clear();
    for (int row = window.rows.begin; row < window.rows.end; ++row) {
      for (int column = window.columns.begin; column < window.columns.end; column += block) {
        read.scales.push_back(read.stored_scales.At(row, column / layout.group));
        read.zeros.push_back(zero(row, column / layout.group));
      }
    }
    return OkStatus();
  }
};

}  // namespace

int Int4BlockIn(const Safetensors& files, const TensorInfo& tensor) {
  return std::gcd(Int4Layout(files, tensor).group, kMostInt4Block);
}

const QuantisedReader& Int4Reader() {
  static const Int4TensorReader reader;
  return reader;
}

}  // namespace reprise
