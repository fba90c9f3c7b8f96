#include "common/base/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace reprise {
namespace {

// Builds a value from the parser's events. The library's own builder has no depth limit, and for
// ordered objects it searches every earlier key on each insertion, which is quadratic.
class JsonBuilder final : public Json::json_sax_t {
 public:
  JsonBuilder(int max_depth, size_t max_values) : max_depth_(max_depth), max_values_(max_values) {}

  StatusOr<Json> Build(std::string_view text) && {
    if (!Json::sax_parse(text, this)) return std::move(error_);
    // The library takes a NUL for the end of the text, and would ignore whatever follows it.
    if (const size_t at = text.find('\0'); at != std::string_view::npos) {
      return InvalidArgument("not valid JSON: byte {} is NUL", at);
    }
    return std::move(root_);
  }

  bool null() override { return Place(nullptr); }
  bool boolean(bool value) override { return Place(value); }
  bool number_integer(number_integer_t value) override { return Place(value); }
  bool number_unsigned(number_unsigned_t value) override { return Place(value); }
  bool number_float(number_float_t value, const string_t&) override { return Place(value); }
  bool string(string_t& value) override { return Place(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override { return Open(/*is_object=*/false); }
  bool start_object(size_t) override { return Open(/*is_object=*/true); }

  bool key(string_t& name) override {
    Container& object = open_.back();
    const auto [entry, is_new] = object.index_of_key.try_emplace(name, object.values.size());
    object.next_index = entry->second;
    if (is_new) {
      object.keys.push_back(std::move(name));
      object.values.emplace_back();
    }
    return true;
  }

  bool end_array() override { return Close(std::move(open_.back().values)); }

  bool end_object() override {
    Container& object = open_.back();
    Json::object_t members;
    members.reserve(object.keys.size());
    for (size_t i = 0; i < object.keys.size(); ++i) {
      members.emplace_back(std::move(object.keys[i]), std::move(object.values[i]));
    }
    return Close(std::move(members));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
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

  const int max_depth_;
  const size_t max_values_;
  size_t values_ = 0;
  std::vector<Container> open_;
  Json root_;
  Status error_ = InvalidArgument("not valid JSON");
};

}  // namespace

StatusOr<Json> ParseJson(std::string_view text, int max_depth, size_t max_values) {
  return JsonBuilder(max_depth, max_values).Build(text);
}

std::string DumpJson(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace reprise
