// The input is read as a whole file and as a pickle alone, which no checksum then guards. Nothing
// outside the file is asked for, and each tensor has the bytes of its shape, within the file.
#include "common/checkpoint/torch_file.h"
#include "common/checkpoint/torch_pickle.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {
namespace {

bool IsTorchRefusal(const Status& status) {
  return IsRefusal(status, {absl::StatusCode::kDataLoss, absl::StatusCode::kUnimplemented});
}

bool LiesWithin(int64_t offset, int64_t bytes, int64_t size) {
  return offset >= 0 && bytes >= 0 && bytes <= size - offset;
}

void CheckTorchTensor(std::string_view name, const StoredTensor& tensor, int64_t size) {
  static const std::map<std::string, int> kBytes = {{"I64", 8},  {"I32", 4}, {"F32", 4},
                                                    {"BF16", 2}, {"F16", 2}, {"BOOL", 1}};
  REPRISE_CHECK(IsUtf8(name) && LiesWithin(tensor.offset, tensor.bytes, size));
  unsigned __int128 bytes = kBytes.at(tensor.dtype);
  for (const int64_t length : tensor.shape) {
    REPRISE_CHECK(length >= 0);
    bytes *= length;
  }
  REPRISE_CHECK(bytes == static_cast<uint64_t>(tensor.bytes));
}

}  // namespace

void Fuzz(std::string_view input) {
  const auto read = [&](int64_t offset, int64_t size) {
    REPRISE_CHECK(LiesWithin(offset, size, std::ssize(input)));
    return std::string(input.substr(offset, size));
  };
  if (const auto file = ListTorchTensors(read, std::ssize(input)); !IsTorchRefusal(file.status())) {
    for (const auto& [name, tensor] : *file) CheckTorchTensor(name, tensor, std::ssize(input));
  }
  if (const auto pickled = ParseStateDict(input); !IsTorchRefusal(pickled.status())) {
    for (const auto& [name, tensor] : *pickled) {
      CheckTorchTensor(name, tensor.view, tensor.storage_bytes);
    }
  }
}

}  // namespace reprise
