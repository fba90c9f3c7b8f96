// The values that templates compute with: Python's, and Jinja's Undefined.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "common/jinja/text.h"

namespace reprise::jinja {

class Dict;
class List;
class Object;

// Integers stay within 126 bits, so that no sum, difference or quotient of two can overflow. To
// leave that range is an error.
using Integer = __int128;
inline constexpr Integer kIntegerBound = Integer{1} << 126;

// A number from JSON that neither an Integer nor a double can hold. It is printed as it came.
struct LongNumber {
  std::string digits;
  double nearest;
  bool is_integer;
};

struct Undefined {
  std::string_view name;  // What was looked for, if known. Points into the template.
};
struct None {};

// Cheap to copy. Everything but an Object is immutable, as in Jinja's immutable sandbox.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a Value is any one of these.
  Value(Undefined undefined = {}) : data_(undefined) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> T>
  Value(T boolean) : data_(std::in_place_type<bool>, boolean) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T integer) : data_(Integer{integer}) {}
  Value(Integer integer) : data_(integer) {}
  Value(double number) : data_(number) {}
  Value(LongNumber number);
  Value(Text text) : data_(std::move(text)) {}
  Value(List list);
  Value(Dict dict);
  Value(Object* object) : data_(object) {}
  // NOLINTEND(google-explicit-constructor)

  // Out of line, because inlining the variant's dispatch doubles the library's compile time.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  bool is_undefined() const { return std::holds_alternative<Undefined>(data_); }
  bool is_none() const { return std::holds_alternative<None>(data_); }
  bool is_bool() const { return std::holds_alternative<bool>(data_); }
  // As in Python, a bool is an integer.
  bool is_integer() const {
    return is_bool() || std::holds_alternative<Integer>(data_) ||
           (long_number() != nullptr && long_number()->is_integer);
  }
  bool is_float() const {
    return std::holds_alternative<double>(data_) ||
           (long_number() != nullptr && !long_number()->is_integer);
  }
  bool is_number() const { return is_integer() || is_float(); }
  bool is_text() const { return std::holds_alternative<Text>(data_); }
  bool is_list() const { return std::holds_alternative<std::shared_ptr<const List>>(data_); }
  bool is_dict() const { return std::holds_alternative<std::shared_ptr<const Dict>>(data_); }
  bool is_object() const { return std::holds_alternative<Object*>(data_); }

  // Each throws Error if the value is of another type.
  Integer integer() const;
  int64_t index() const;  // An integer, clamped to a range in which sums cannot overflow.
  double number() const;
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;

  // Null for any other value. `integer()` throws for a long one.
  const LongNumber* long_number() const {
    const auto* held = std::get_if<std::shared_ptr<const LongNumber>>(&data_);
    return held != nullptr ? held->get() : nullptr;
  }

  // Throws the Error for using an undefined value, if this is one.
  void RequireDefined() const;

  bool is_true() const;
  std::string_view type_name() const;

 private:
  template <typename T>
  const T& Get(std::string_view expected) const;

  std::variant<Undefined, None, bool, Integer, double, Text, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, std::shared_ptr<const LongNumber>, Object*>
      data_;
};

// Any Python iterable other than a string or a dict. Generators are computed at once.
class List {
 public:
  enum class Kind : uint8_t { kList, kTuple, kRange, kGenerator, kKeys, kValues, kItems };

  explicit List(Kind kind = Kind::kList) : kind_(kind) {}
  static List Tuple(std::initializer_list<Value> items);

  void Append(Value item);
  List WithKind(Kind kind) const;

  Kind kind() const { return kind_; }
  bool is_indexable() const { return kind_ <= Kind::kRange; }
  int nesting() const { return nesting_; }
  int64_t size() const { return std::ssize(items_); }
  const Value& operator[](int64_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  Kind kind_;
  int nesting_ = 1;
  std::vector<Value> items_;
};

// Keeps the order of insertion. Finding a string takes constant time.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  void Set(Value key, Value value);
  // For a key that is the template's own and outlives the dict.
  void Set(std::string_view key, Value value) { Set(Text::Borrow(key), std::move(value)); }

  // Null if absent.
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;

  List Items() const;

  int nesting() const { return nesting_; }
  int64_t size() const { return std::ssize(entries_); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  // Each returns size() if the key is absent.
  int64_t PositionOf(const Value& key) const;
  int64_t PositionOf(std::string_view key) const;

  int nesting_ = 1;
  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, int64_t> positions_;  // Empty while a scan is faster.
};

// Python's ==.
bool operator==(const Value& left, const Value& right);

}  // namespace reprise::jinja
