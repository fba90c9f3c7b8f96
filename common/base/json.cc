#include "common/base/json.h"

#include <nlohmann/json.hpp>

#include "common/base/json_parser.h"

namespace reprise {
namespace {

struct PlainNumbers {
  using Parser = Json;

  static Json Signed(int64_t value) { return value; }
  static Json Other(double value, const std::string& /*text*/) { return value; }
};

}  // namespace

StatusOr<Json> ParseJson(std::string_view text, int max_depth, size_t max_values) {
  return JsonParser(PlainNumbers(), max_depth, max_values).Parse(text);
}

std::string DumpJson(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace reprise
