#include "scheduler/api/http/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "common/text/utf8.h"

namespace reprise::http {
namespace {

bool NeedsOnlyQuotes(std::string_view text) {
  const auto is_escaped = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  const auto is_ascii = [](unsigned char c) { return c < 0x80; };
  return std::ranges::none_of(text, is_escaped) &&
         (std::ranges::all_of(text, is_ascii) || ValidUtf8Prefix(text) == text.size());
}

}  // namespace

std::string Quote(std::string_view text) {
  std::string json;
  AppendQuoted(text, json);
  return json;
}

void AppendQuoted(std::string_view text, std::string& json) {
  if (NeedsOnlyQuotes(text)) {
    json += '"';
    json += text;
    json += '"';
  } else {
    json += DumpJson(text);
  }
}

std::string& JsonItems::Next() {
  constexpr size_t kLongTailBytes = 4096;
  if (tail_.size() >= kLongTailBytes) MoveTailToBulk();
  if (bytes() > 0) tail_ += ',';
  return tail_;
}

void JsonItems::Nest(char open, const JsonItems& inner, char close) {
  tail_ += open;
  if (!inner.bulk_.empty()) {
    MoveTailToBulk();
    bulk_.Append(inner.bulk_);
  }
  tail_ += inner.tail_;
  tail_ += close;
}

void JsonItems::MoveTailToBulk() {
  bulk_.Append(tail_);
  tail_.clear();
}

std::string JsonItems::Enclosed(char open, char close) const {
  std::string text;
  text.reserve(bytes() + 2);
  text += open;
  for (const absl::string_view chunk : bulk_.Chunks()) text.append(chunk.data(), chunk.size());
  text += tail_;
  text += close;
  return text;
}

JsonList& JsonList::Add(const JsonObject& object) {
  items_.Next();
  items_.Nest('{', object.members_, '}');
  return *this;
}

JsonObject& JsonObject::Add(std::string_view name, const JsonObject& object) {
  Begin(name);
  members_.Nest('{', object.members_, '}');
  return *this;
}

JsonObject& JsonObject::Add(std::string_view name, const JsonList& list) {
  Begin(name);
  members_.Nest('[', list.items_, ']');
  return *this;
}

std::string& JsonObject::Begin(std::string_view name) {
  std::string& json = members_.Next();
  AppendQuoted(name, json);
  return json += ':';
}

}  // namespace reprise::http
