// ParseJson builds values itself, and must build what the JSON library would. With digits kept
// it reads the same texts, and what it writes is read back unchanged.
#include <nlohmann/json.hpp>

#include "common/base/json_digits.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const StatusOr<Json> parsed = ParseJson(input, /*max_depth=*/1 << 20);
  const Json expected = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  // The library takes a NUL for the end, whatever follows.
  const bool is_json = !expected.is_discarded() && input.find('\0') == std::string_view::npos;
  REPRISE_CHECK(IsRefusal(parsed.status()) == !is_json);
  if (!is_json) return;
  REPRISE_CHECK(DumpJson(*parsed) == expected.dump());
  for (const KeepDigits keep : {KeepDigits::kWhereLost, KeepDigits::kAlways}) {
    StatusOr<Json> kept = ParseJsonKeepingDigits(input, keep, /*max_depth=*/1 << 20);
    REPRISE_CHECK(kept.ok());
    const std::string text = DumpJsonWithDigits(*kept);
    REPRISE_CHECK(DumpJsonWithDigits(*ParseJsonKeepingDigits(text, keep, 1 << 20)) == text);
    RoundNumerals(*kept);
    REPRISE_CHECK(*kept == expected);
  }
}

}  // namespace reprise
