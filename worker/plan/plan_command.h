#pragma once

#include <span>
#include <string>

#include "common/base/status.h"

namespace reprise {

// `reprise plan`: prints a model's memory plan for each number of ranks.
Status RunPlan(std::span<const std::string> arguments);

}  // namespace reprise
