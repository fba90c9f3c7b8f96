// Writes JSON piece by piece. A long reply is then serialised as it arrives, and not in one long
// pause at its end.
#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string>
#include <string_view>

#include "absl/strings/cord.h"

namespace reprise::http {

// A JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string Quote(std::string_view text);
void AppendQuoted(std::string_view text, std::string& json);

// What stands between the brackets of a list or an object. The bulk of a long one is shared by
// whatever it is nested in, and so is copied only once, by Enclosed.
class JsonItems {
 public:
  // Begins the next item, and returns the string to append its text to. Any other call ends that
  // string's use.
  std::string& Next();
  // Ends the present item with `inner`.
  void Nest(char open, const JsonItems& inner, char close);

  size_t bytes() const { return bulk_.size() + tail_.size(); }
  std::string Enclosed(char open, char close) const;

 private:
  void MoveTailToBulk();

  absl::Cord bulk_;
  std::string tail_;  // Short appends cost a string much less than a cord.
};

class JsonObject;

class JsonList {
 public:
  JsonList& Add(std::string_view json) {
    items_.Next() += json;
    return *this;
  }
  JsonList& Add(const JsonObject& object);

  bool empty() const { return bytes() == 0; }
  size_t bytes() const { return items_.bytes(); }
  std::string text() const { return items_.Enclosed('[', ']'); }

 private:
  friend class JsonObject;

  JsonItems items_;
};

class JsonObject {
 public:
  JsonObject& Add(std::string_view name, std::string_view json) {
    Begin(name) += json;
    return *this;
  }
  JsonObject& Add(std::string_view name, const JsonObject& object);
  JsonObject& Add(std::string_view name, const JsonList& list);
  JsonObject& Add(std::string_view name, std::integral auto number) {
    return Add(name, std::to_string(number));
  }
  JsonObject& AddString(std::string_view name, std::string_view text) {
    AppendQuoted(text, Begin(name));
    return *this;
  }

  bool empty() const { return bytes() == 0; }
  size_t bytes() const { return members_.bytes(); }
  std::string text() const { return members_.Enclosed('{', '}'); }

 private:
  friend class JsonList;

  // As JsonItems::Next, for the member's value.
  std::string& Begin(std::string_view name);

  JsonItems members_;
};

}  // namespace reprise::http
