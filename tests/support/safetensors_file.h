// Writes safetensors files, well-formed or not.
#pragma once

#include <fmt/ranges.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/base/file.h"

namespace reprise {

struct RawTensor {
  std::string dtype;
  std::vector<int> shape;
  std::string bytes;
};

inline std::string SafetensorsBytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

inline Status WriteSafetensors(const std::filesystem::path& path,
                               const std::map<std::string, RawTensor>& tensors) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    header +=
        fmt::format(R"(, "{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})", name,
                    tensor.dtype, tensor.shape, data.size(), data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return WriteFileAtomically(path, SafetensorsBytes(header + "}", data));
}

}  // namespace reprise
