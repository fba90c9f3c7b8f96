// A checkpoint's weight files. Tensors are read in pieces on demand and nothing is mapped, so a
// model of any size loads in little host memory, and a file that shrinks is an error, not a signal.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/unique_fd.h"

namespace reprise {

inline constexpr std::string_view kSingleWeightsFile = "model.safetensors";
inline constexpr std::string_view kWeightsIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr std::string_view kTorchWeightsFile = "pytorch_model.bin";

struct StoredTensor {
  // As the format spells it: "BF16", "F16", "F32", "F8_E4M3", "U8", "I32", "I64", "BOOL".
  std::string dtype;
  std::vector<int64_t> shape;
  int file = 0;        // Index into Safetensors::paths().
  int64_t offset = 0;  // In that file. Elements are row-major and little-endian.
  int64_t bytes = 0;   // Agrees with the shape, for the types above.
  // For a matrix or a vector that is a view of a larger tensor, whose `bytes` then span its gaps:
  // how many elements apart its rows and its columns start. 0 stands for the rows' width.
  int64_t row_step = 0;
  int64_t column_step = 1;
};

// Which file of the folder holds each tensor, by the tensor's name.
using WeightsIndex = std::map<std::string, std::string>;
StatusOr<WeightsIndex> ReadWeightsIndex(const std::filesystem::path& path);

// Whether the folder has an index or the single file.
StatusOr<bool> HasSafetensors(const std::filesystem::path& folder);

// Safe to read from many threads.
class Safetensors {
 public:
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;

  // Opens the files that the index names, or without an index the single file, and ignores any
  // others. NOT_FOUND names a missing file, and DATA_LOSS a truncated or malformed one.
  static StatusOr<Safetensors> Open(const std::filesystem::path& folder);
  static StatusOr<Safetensors> OpenFile(const std::filesystem::path& file);
  // As Open, but a folder with no safetensors may have kTorchWeightsFile, whose tensors can share
  // bytes. UNIMPLEMENTED names what such a file holds beyond a plain state dict.
  static StatusOr<Safetensors> OpenDrafter(const std::filesystem::path& folder);

  // Sorted, with adopted files after the rest.
  const std::vector<std::filesystem::path>& paths() const { return paths_; }
  const Tensors& tensors() const { return tensors_; }

  // Lists `pieces`, which lie within the tensor called `name`, in place of it. Not thread-safe.
  void Replace(const std::string& name, Tensors pieces) {
    tensors_.erase(name);
    tensors_.merge(pieces);
  }

  // Takes over `other`'s files, and lists each of its tensors as `prefix` + its name, in place of
  // any that is called so. Not thread-safe.
  void Adopt(Safetensors other, std::string_view prefix);

  // Fills `out` with the tensor's bytes from `offset` on, all of which it must have.
  Status Read(const StoredTensor& tensor, int64_t offset, std::span<std::byte> out) const;

  // The SHA-256 of the very file that is read, whatever its path has come to name. `notes` is as
  // for RecallOrHashFile.
  StatusOr<std::string> Hash(int file, const std::filesystem::path& notes) const;

  // An error if a file has been written to since it was opened.
  Status CheckUnchanged() const;

 private:
  enum class Format { kSafetensors, kTorch };

  Safetensors() = default;

  // Keeps the file open and returns what its header lists.
  StatusOr<Tensors> AddFile(const std::filesystem::path& path,
                            Format format = Format::kSafetensors);

  std::vector<std::filesystem::path> paths_;
  std::vector<UniqueFd> files_;
  std::vector<std::chrono::nanoseconds> modified_at_;
  Tensors tensors_;
};

}  // namespace reprise
