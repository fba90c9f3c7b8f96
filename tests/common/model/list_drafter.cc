// For test_torch_file.py. Prints a line of JSON for each folder named on standard input: the error,
// or each tensor's dtype, shape and last bytes, in hexadecimal.
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "common/checkpoint/safetensors.h"

namespace reprise {
namespace {

constexpr int64_t kMostBytesShown = 1 << 20;

nlohmann::json List(const std::string& folder) {
  const StatusOr<Safetensors> files = Safetensors::OpenDrafter(folder);
  if (!files.ok()) {
    return fmt::format("{}: {}", absl::StatusCodeToString(files.status().code()),
                       MessageOf(files.status()));
  }
  nlohmann::json listing = nlohmann::json::object();
  for (const auto& [name, tensor] : files->tensors()) {
    std::string bytes(std::min(tensor.bytes, kMostBytesShown), '\0');
    const int64_t offset = tensor.bytes - std::ssize(bytes);
    REPRISE_CHECK(files->Read(tensor, offset, std::as_writable_bytes(std::span(bytes))).ok());
    listing[name] = {tensor.dtype, tensor.shape, absl::BytesToHexString(bytes)};
  }
  return listing;
}

}  // namespace
}  // namespace reprise

int main() {
  for (std::string folder; std::getline(std::cin, folder);) {
    std::cout << reprise::List(folder) << '\n' << std::flush;
  }
  return 0;
}
