// Values as bytes, between ranks. Those run the same build, so plain structs travel as they are.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/base/status.h"

namespace reprise::ranks {
namespace internal {

template <typename T>
concept Plain = std::is_trivially_copyable_v<T>;

// T is plain, a string, or a vector of such.
template <typename T>
void Put(const T& value, std::string& out) {
  if constexpr (Plain<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else {
    Put(uint64_t{value.size()}, out);
    if constexpr (Plain<typename T::value_type>) {
      out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else {
      for (const auto& element : value) Put(element, out);
    }
  }
}

inline bool TakeBytes(std::string_view& in, void* out, size_t size) {
  if (in.size() < size) return false;
  if (size > 0) std::memcpy(out, in.data(), size);
  in.remove_prefix(size);
  return true;
}

template <typename T>
bool Take(std::string_view& in, T& value) {
  if constexpr (Plain<T>) {
    return TakeBytes(in, &value, sizeof value);
  } else {
    uint64_t count = 0;
    if (!Take(in, count) || count > in.size()) return false;
    value.resize(count);
    if constexpr (Plain<typename T::value_type>) {
      return TakeBytes(in, value.data(), count * sizeof value[0]);
    } else {
      for (auto& element : value) {
        if (!Take(in, element)) return false;
      }
      return true;
    }
  }
}

}  // namespace internal

template <typename... T>
std::string Pack(const T&... values) {
  std::string bytes;
  (internal::Put(values, bytes), ...);
  return bytes;
}

// DATA_LOSS unless `bytes` is exactly what Pack makes of values of these types.
template <typename... T>
Status Unpack(std::string_view bytes, T&... values) {
  if ((internal::Take(bytes, values) && ...) && bytes.empty()) return OkStatus();
  return DataLoss("a message between ranks is malformed");
}

}  // namespace reprise::ranks
