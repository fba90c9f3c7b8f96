#include "common/chat/template_date.h"

#include <nlohmann/json.hpp>
#include <string>

#include "common/base/json_fields.h"

namespace reprise {
namespace {

StatusOr<absl::CivilDay> ParseDay(std::string_view name, std::string_view text) {
  absl::CivilDay day;
  // The round trip refuses what the parser would repair or pad.
  if (absl::ParseCivilTime(std::string(text), &day) && absl::FormatCivilTime(day) == text &&
      day.year() >= 1000 && day.year() <= 9999) {
    return day;
  }
  const Json given = text;
  return BadMember(name, &given, "a day as YYYY-MM-DD");
}

}  // namespace

StatusOr<TemplateDate> TemplateDate::Parse(std::string_view pinned) {
  TemplateDate date;
  if (!pinned.empty()) {
    ASSIGN_OR_RETURN(date.pinned_, ParseDay("the template date", pinned));
  }
  return date;
}

StatusOr<absl::CivilDay> TemplateDate::ForRequest(std::string_view given, absl::Time now) const {
  if (given.empty()) return At(now);
  return ParseDay("template_date", given);
}

}  // namespace reprise
