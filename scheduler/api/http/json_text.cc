#include "scheduler/api/http/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/base/json.h"

namespace reprise::http {

std::string Quote(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  return std::ranges::all_of(text, is_plain) ? fmt::format("\"{}\"", text) : DumpJson(text);
}

}  // namespace reprise::http
