// ParseJson builds values itself, and must build what the JSON library would.
#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const StatusOr<Json> parsed = ParseJson(input, /*max_depth=*/1 << 20);
  const Json expected = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  // The library takes a NUL for the end, whatever follows.
  const bool is_json = !expected.is_discarded() && input.find('\0') == std::string_view::npos;
  REPRISE_CHECK(IsRefusal(parsed.status()) == !is_json);
  if (is_json) REPRISE_CHECK(DumpJson(*parsed) == expected.dump());
}

}  // namespace reprise
