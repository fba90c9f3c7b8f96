// For json.cc and json_digits.cc alone.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/base/json.h"

namespace reprise {

// Builds a value from the parser's events. The library's own builder has no depth limit, and for
// ordered objects it searches every earlier key on each insertion, which is quadratic.
//
// `Numbers::Parser` is the type of JSON whose parser runs. `Numbers` makes values of integers with
// a minus sign, and of numbers that are no 64-bit integers.
template <typename Numbers>
class JsonParser {
 public:
  JsonParser(Numbers numbers, int max_depth, size_t max_values)
      : numbers_(numbers), max_depth_(max_depth), max_values_(max_values) {}

  StatusOr<Json> Parse(std::string_view text) && {
    if (!Numbers::Parser::sax_parse(text, this)) return std::move(error_);
    // The library takes a NUL for the end of the text, and would ignore whatever follows it.
    if (const size_t at = text.find('\0'); at != std::string_view::npos) {
      return InvalidArgument("not valid JSON: byte {} is NUL", at);
    }
    return std::move(root_);
  }

  bool null() { return Place(nullptr); }
  bool boolean(bool value) { return Place(value); }
  bool number_integer(int64_t value) { return Place(numbers_.Signed(value)); }
  bool number_unsigned(uint64_t value) { return Place(value); }
  bool number_float(typename Numbers::Parser::number_float_t value, const std::string& text) {
    return Place(numbers_.Other(value, text));
  }
  bool string(std::string& value) { return Place(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_array(size_t) { return Open(/*is_object=*/false); }
  bool start_object(size_t) { return Open(/*is_object=*/true); }

  bool key(std::string& name) {
    Container& object = open_.back();
    const auto [entry, is_new] = object.index_of_key.try_emplace(name, object.values.size());
    object.next_index = entry->second;
    if (is_new) {
      object.keys.push_back(std::move(name));
      object.values.emplace_back();
    }
    return true;
  }

  bool end_array() { return Close(std::move(open_.back().values)); }

  bool end_object() {
    Container& object = open_.back();
    Json::object_t members;
    members.reserve(object.keys.size());
    for (size_t i = 0; i < object.keys.size(); ++i) {
      members.emplace_back(std::move(object.keys[i]), std::move(object.values[i]));
    }
    return Close(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) {
    // Drop the library's "[json.exception.parse_error.101] " tag, and its quotation of the input,
    // which may be megabytes long, private, or not UTF-8.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    reason = reason.substr(0, std::min<size_t>(reason.find("; last read"), 200));
    error_ = InvalidArgument("not valid JSON: {}", reason);
    return false;
  }

 private:
  struct Container {
    bool is_object = false;
    Json::array_t values;
    std::vector<std::string> keys;
    absl::flat_hash_map<std::string, size_t> index_of_key;
    size_t next_index = 0;
  };

  bool Open(bool is_object) {
    if (std::ssize(open_) >= max_depth_) {
      error_ = InvalidArgument("JSON is nested more than {} deep", max_depth_);
      return false;
    }
    open_.emplace_back().is_object = is_object;
    return true;
  }

  bool Close(Json value) {
    open_.pop_back();
    return Place(std::move(value));
  }

  bool Place(Json value) {
    if (++values_ > max_values_) {
      error_ = InvalidArgument("JSON has more than {} values", max_values_);
      return false;
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Container& parent = open_.back(); parent.is_object) {
      parent.values[parent.next_index] = std::move(value);
    } else {
      parent.values.push_back(std::move(value));
    }
    return true;
  }

  const Numbers numbers_;
  const int max_depth_;
  const size_t max_values_;
  size_t values_ = 0;
  std::vector<Container> open_;
  Json root_;
  Status error_ = InvalidArgument("not valid JSON");
};

}  // namespace reprise
