// Writes JSON piece by piece. A long reply is then serialised as it arrives, and not in one long
// pause at its end.
#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>

namespace reprise::http {

// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string Quote(std::string_view text);

class JsonList {
 public:
  JsonList& Add(std::string_view json) {
    if (!items_.empty()) items_ += ',';
    items_ += json;
    return *this;
  }

  bool empty() const { return items_.empty(); }
  size_t bytes() const { return items_.size(); }
  std::string text() const { return fmt::format("[{}]", items_); }

 private:
  std::string items_;
};

class JsonObject {
 public:
  JsonObject& Add(std::string_view name, std::string_view json) {
    if (!members_.empty()) members_ += ',';
    members_.append(Quote(name)).append(":").append(json);
    return *this;
  }
  JsonObject& Add(std::string_view name, const JsonObject& object) {
    return Add(name, object.text());
  }
  JsonObject& Add(std::string_view name, const JsonList& list) { return Add(name, list.text()); }
  JsonObject& Add(std::string_view name, std::integral auto number) {
    return Add(name, std::to_string(number));
  }
  JsonObject& AddString(std::string_view name, std::string_view text) {
    return Add(name, Quote(text));
  }

  bool empty() const { return members_.empty(); }
  size_t bytes() const { return members_.size(); }
  std::string text() const { return fmt::format("{{{}}}", members_); }

 private:
  std::string members_;
};

}  // namespace reprise::http
