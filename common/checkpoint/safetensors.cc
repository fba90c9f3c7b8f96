// A file is an eight-byte length, a JSON header of that length, and the tensors end to end.
#include "common/checkpoint/safetensors.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/json_fields.h"
#include "common/checkpoint/file_hash.h"
#include "common/checkpoint/presence.h"
#include "common/checkpoint/torch_file.h"

namespace reprise {
namespace {

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr int64_t kMostTensorBytes = int64_t{1} << 56;

Status ReadAt(const UniqueFd& file, const std::filesystem::path& path, int64_t offset,
              std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = pread(file.get(), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path);
    if (count == 0) return DataLoss("{} is truncated at byte {}", path.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
  return OkStatus();
}

StatusOr<std::string> ReadRange(const UniqueFd& file, const std::filesystem::path& path,
                                int64_t offset, int64_t size) {
  std::string bytes(size, '\0');
  RETURN_IF_ERROR(ReadAt(file, path, offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

std::chrono::nanoseconds ModifiedAt(const struct stat& file) {
  return std::chrono::seconds(file.st_mtim.tv_sec) + std::chrono::nanoseconds(file.st_mtim.tv_nsec);
}

// Empty unless `list` holds only sizes.
std::optional<std::vector<int64_t>> ReadSizeList(const Json* list) {
  if (list == nullptr || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > kMostTensorBytes) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

bool BytesAgreeWithShape(const StoredTensor& tensor) {
  static const std::map<std::string_view, int> kElementBytes = {
      {"I64", 8}, {"F32", 4},     {"I32", 4}, {"BF16", 2},
      {"F16", 2}, {"F8_E4M3", 1}, {"U8", 1},  {"BOOL", 1}};
  if (!kElementBytes.contains(tensor.dtype)) return true;
  int64_t bytes = kElementBytes.at(tensor.dtype);
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return false;
  }
  return bytes == tensor.bytes;
}

StatusOr<StoredTensor> ParseEntry(std::string_view name, const Json& entry, int64_t data_start) {
  const Json* dtype = Member(entry, "dtype");
  auto shape = ReadSizeList(Member(entry, "shape"));
  const auto range = ReadSizeList(Member(entry, "data_offsets"));
  if (dtype != nullptr && dtype->is_string() && shape && range && range->size() == 2) {
    StoredTensor tensor{.dtype = dtype->get<std::string>(),
                        .shape = *std::move(shape),
                        .offset = data_start + range->front(),
                        .bytes = range->back() - range->front()};
    if (tensor.bytes >= 0 && BytesAgreeWithShape(tensor)) return tensor;
  }
  return DataLoss("the header's entry for {} makes no sense: {}", name, Excerpt(&entry));
}

// The tensors must cover the data exactly, with no gap and no overlap.
Status CheckCoverage(const Safetensors::Tensors& tensors, int64_t data_start, int64_t file_size) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  for (const auto& [name, tensor] : tensors) {
    extents.emplace_back(tensor.offset, tensor.bytes, name);
  }
  std::ranges::sort(extents);
  int64_t end = data_start;
  for (const auto& [offset, bytes, name] : extents) {
    if (offset != end) return DataLoss("{} does not start where the tensor before it ends", name);
    end += bytes;
  }
  if (end == file_size) return OkStatus();
  return DataLoss("the file is {}: it has {} bytes, and its header describes {}",
                  file_size < end ? "truncated" : "too long", file_size, end);
}

StatusOr<Safetensors::Tensors> ParseHeader(std::string_view text, int64_t file_size) {
  const StatusOr<Json> header = ParseJson(text);
  if (!header.ok()) return DataLoss("the header is {}", MessageOf(header.status()));
  if (!header->is_object()) return DataLoss("the header is not a JSON object");
  const int64_t data_start = sizeof(uint64_t) + text.size();
  Safetensors::Tensors tensors;
  for (const auto& [name, entry] : header->get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    ASSIGN_OR_RETURN(tensors[name], ParseEntry(name, entry, data_start));
  }
  RETURN_IF_ERROR(CheckCoverage(tensors, data_start, file_size));
  return tensors;
}

Status RefuseLfsPointer(const UniqueFd& file, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string start, ReadRange(file, path, 0, 8));
  if (start != "version ") return OkStatus();
  return DataLoss("{} is a Git LFS pointer, not weights: run `git lfs pull`", path.string());
}

StatusOr<std::string> ReadHeader(const UniqueFd& file, const std::filesystem::path& path,
                                 int64_t file_size) {
  uint64_t length = 0;
  RETURN_IF_ERROR(ReadAt(file, path, 0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > kLongestHeader || std::cmp_greater(length + sizeof length, file_size)) {
    return DataLoss("{} is truncated or not safetensors: its {} bytes claim a header of {}",
                    path.string(), file_size, length);
  }
  return ReadRange(file, path, sizeof length, length);
}

}  // namespace

StatusOr<WeightsIndex> ReadWeightsIndex(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const StatusOr<Json> object = ParseJson(text);
  if (!object.ok()) return DataLoss("{} is {}", path.string(), MessageOf(object.status()));
  const Json* map = Member(*object, "weight_map");
  if (map == nullptr || !map->is_object()) return DataLoss("{} has no weight_map", path.string());
  WeightsIndex index;
  for (const auto& [tensor, file] : map->get_ref<const Json::object_t&>()) {
    const std::string name = file.is_string() ? file.get<std::string>() : "";
    if (name.empty() || name.starts_with('.') ||
        name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      return DataLoss("{} puts {} in {}, which is not a file of its folder", path.string(), tensor,
                      Excerpt(&file));
    }
    index[tensor] = name;
  }
  return index;
}

StatusOr<bool> HasSafetensors(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const bool has_index, IsPresent(folder / kWeightsIndexFile));
  if (has_index) return true;
  return IsPresent(folder / kSingleWeightsFile);
}

StatusOr<Safetensors> Safetensors::OpenFile(const std::filesystem::path& file) {
  Safetensors result;
  ASSIGN_OR_RETURN(result.tensors_, result.AddFile(file));
  return result;
}

StatusOr<Safetensors> Safetensors::Open(const std::filesystem::path& folder) {
  Safetensors result;
  ASSIGN_OR_RETURN(const bool has_index, IsPresent(folder / kWeightsIndexFile));
  if (!has_index) {
    ASSIGN_OR_RETURN(const bool has_single, IsPresent(folder / kSingleWeightsFile));
    if (!has_single) {
      return NotFound("{} has neither {} nor {}", folder.string(), kSingleWeightsFile,
                      kWeightsIndexFile);
    }
    return OpenFile(folder / kSingleWeightsFile);
  }

  ASSIGN_OR_RETURN(const WeightsIndex index, ReadWeightsIndex(folder / kWeightsIndexFile));
  std::map<std::string_view, std::vector<std::string_view>> tensors_by_file;
  for (const auto& [tensor, file] : index) tensors_by_file[file].push_back(tensor);
  for (const auto& [file, names] : tensors_by_file) {
    ASSIGN_OR_RETURN(const Tensors held, result.AddFile(folder / file));
    for (const std::string_view name : names) {
      const auto tensor = held.find(name);
      if (tensor == held.end()) {
        return DataLoss("{} lacks {}, which the index puts there", (folder / file).string(), name);
      }
      result.tensors_.insert(*tensor);
    }
  }
  return result;
}

StatusOr<Safetensors> Safetensors::OpenDrafter(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const bool has_safetensors, HasSafetensors(folder));
  if (has_safetensors) return Open(folder);
  ASSIGN_OR_RETURN(const bool has_torch, IsPresent(folder / kTorchWeightsFile));
  if (!has_torch) {
    return NotFound("{} has no {}, {} or {}", folder.string(), kSingleWeightsFile,
                    kWeightsIndexFile, kTorchWeightsFile);
  }
  Safetensors result;
  ASSIGN_OR_RETURN(result.tensors_, result.AddFile(folder / kTorchWeightsFile, Format::kTorch));
  return result;
}

void Safetensors::Adopt(Safetensors other, std::string_view prefix) {
  for (auto& [name, tensor] : other.tensors_) {
    tensor.file += static_cast<int>(files_.size());
    tensors_[std::string(prefix) + name] = std::move(tensor);
  }
  for (size_t file = 0; file < other.files_.size(); ++file) {
    paths_.push_back(std::move(other.paths_[file]));
    modified_at_.push_back(other.modified_at_[file]);
    files_.push_back(std::move(other.files_[file]));
  }
}

StatusOr<Safetensors::Tensors> Safetensors::AddFile(const std::filesystem::path& path,
                                                    Format format) {
  // Not blocking, in case the name is a pipe's.
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about{};
  if (!file || fstat(file.get(), &about) != 0) return FileError("open", path);
  RETURN_IF_ERROR(RefuseLfsPointer(file, path));
  StatusOr<Tensors> tensors;
  if (format == Format::kTorch) {
    tensors = ListTorchTensors(std::bind_front(ReadRange, std::cref(file), path), about.st_size);
  } else {
    ASSIGN_OR_RETURN(const std::string header, ReadHeader(file, path, about.st_size));
    tensors = ParseHeader(header, about.st_size);
  }
  if (!tensors.ok()) return WithContext(tensors.status(), path.string());
  for (auto& [name, tensor] : *tensors) tensor.file = static_cast<int>(files_.size());
  paths_.push_back(path);
  modified_at_.push_back(ModifiedAt(about));
  files_.push_back(std::move(file));
  return tensors;
}

Status Safetensors::Read(const StoredTensor& tensor, int64_t offset,
                         std::span<std::byte> out) const {
  REPRISE_CHECK(offset >= 0 && offset + std::ssize(out) <= tensor.bytes);
  return ReadAt(files_[tensor.file], paths_[tensor.file], tensor.offset + offset, out);
}

StatusOr<std::string> Safetensors::Hash(int file, const std::filesystem::path& notes) const {
  return RecallOrHashFile(files_[file], paths_[file], notes);
}

Status Safetensors::CheckUnchanged() const {
  for (size_t file = 0; file < files_.size(); ++file) {
    struct stat about{};
    if (fstat(files_[file].get(), &about) != 0) return FileError("read", paths_[file]);
    if (ModifiedAt(about) != modified_at_[file]) {
      return FailedPrecondition("{} changed while it was being loaded", paths_[file].string());
    }
  }
  return OkStatus();
}

}  // namespace reprise
