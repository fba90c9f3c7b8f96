// Changes JSON a value at a time. Most changes of bytes only break its syntax, and so never reach
// the code that reads the values.
#include <cstdint>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "common/base/json.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace reprise {
namespace {

constexpr std::string_view kAwkwardValues = R"([
  null, true, false, [], {}, [[]], [null], {"": null}, "", "NaN", "\u0000", "é😀", "{}", "[",
  0, 1, 2, -1, 0.5, -0.0, 1e-40, 1e39, 1e308, 255, 1024, 65536, 2147483647, 2147483648,
  -2147483649, 4294967296, 9223372036854775807, 18446744073709551615
])";

void CollectValues(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& item : value) CollectValues(item, values);
}

void MutateString(std::string& text) {
  const size_t size = text.size();
  text.resize(size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
}

void MutateOneValue(Json& root, std::mt19937& random) {
  static const Json awkward = *ParseJson(kAwkwardValues);
  std::vector<Json*> values;
  CollectValues(root, values);
  Json& chosen = *values[random() % values.size()];
  Json other =
      random() % 2 == 0 ? awkward[random() % awkward.size()] : *values[random() % values.size()];
  const bool keeps_type = random() % 4 != 0;
  if (keeps_type && chosen.is_string()) {
    MutateString(chosen.get_ref<std::string&>());
  } else if (keeps_type && chosen.is_array() && random() % 2 == 0) {
    chosen.push_back(std::move(other));
  } else if (keeps_type && chosen.is_structured() && !chosen.empty()) {
    chosen.erase(std::next(chosen.begin(), static_cast<int>(random() % chosen.size())));
  } else {
    chosen = std::move(other);
  }
}

}  // namespace
}  // namespace reprise

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::mt19937 random(seed);
  auto* const bytes = reinterpret_cast<char*>(data);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  reprise::StatusOr<reprise::Json> json = reprise::ParseJson({bytes, size});
  if (!json.ok()) return LLVMFuzzerMutate(data, size, max_size);
  reprise::MutateOneValue(*json, random);
  return reprise::DumpJson(*json).copy(bytes, max_size);
}
