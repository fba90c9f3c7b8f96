#pragma once

#include <optional>
#include <string_view>

#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "common/base/status.h"

namespace reprise {

// The date that chat templates see where a request names none.
class TemplateDate {
 public:
  // `pinned` is YYYY-MM-DD, or empty to follow the clock, as a default-constructed object does.
  static StatusOr<TemplateDate> Parse(std::string_view pinned);

  // The pinned day, else the day of `now` in UTC, so that replicas in any time zone agree.
  absl::CivilDay At(absl::Time now) const {
    return pinned_.value_or(absl::ToCivilDay(now, absl::UTCTimeZone()));
  }

  // The day that a request has `given` as its `template_date`, or At(now) if that is empty.
  StatusOr<absl::CivilDay> ForRequest(std::string_view given, absl::Time now) const;

 private:
  std::optional<absl::CivilDay> pinned_;
};

}  // namespace reprise
