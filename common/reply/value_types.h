#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/base/json.h"

namespace reprise {

// A set of JSON types, as bits.
using ValueTypes = uint32_t;
inline constexpr ValueTypes kStringType = 1;
inline constexpr ValueTypes kIntegerType = 2;
inline constexpr ValueTypes kFractionType = 4;  // Any other number.
inline constexpr ValueTypes kBooleanType = 8;
inline constexpr ValueTypes kNullType = 16;
inline constexpr ValueTypes kArrayType = 32;
inline constexpr ValueTypes kObjectType = 64;
inline constexpr ValueTypes kAnyType = 127;

// Of the value that this compact JSON is, or begins.
ValueTypes TypeOfJson(std::string_view json);

// The types that a tool's schema allows for each of its arguments. It follows `$ref`, `allOf`,
// `anyOf` and `oneOf`, in linear time. What it cannot make out allows any type.
class ArgumentTypes {
 public:
  ArgumentTypes() = default;
  explicit ArgumentTypes(const Json& schema);

  ValueTypes Of(const std::string& argument) const;

 private:
  absl::flat_hash_map<std::string, ValueTypes> listed_;
  ValueTypes others_ = kAnyType;
};

}  // namespace reprise
