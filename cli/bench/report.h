#pragma once

#include <string>

#include "cli/bench/load_driver.h"

namespace reprise::cli {

// `too_long` counts the requests that were left out of the workload.
std::string ReportAsText(const Measurements& run, int too_long);
std::string ReportAsJson(const Measurements& run, int too_long);

}  // namespace reprise::cli
