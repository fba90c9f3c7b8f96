#include "common/chat/template_date.h"

#include <string>

namespace reprise {

StatusOr<TemplateDate> TemplateDate::Parse(std::string_view pinned) {
  TemplateDate date;
  if (pinned.empty()) return date;
  absl::CivilDay day;
  // The round trip refuses what the parser would repair or pad.
  if (!absl::ParseCivilTime(std::string(pinned), &day) || absl::FormatCivilTime(day) != pinned) {
    return InvalidArgument("the template date is '{}', and must be a day as YYYY-MM-DD", pinned);
  }
  date.pinned_ = day;
  return date;
}

}  // namespace reprise
