// The commands of `reprise`, one to a file. Each takes the arguments after its name. An error is
// shown to the user and makes the exit status 1.
#pragma once

#include <span>
#include <string>

#include "common/base/status.h"

namespace reprise::cli {

using Arguments = std::span<const std::string>;

Status RunAdmin(Arguments arguments);
Status RunBench(Arguments arguments);
Status RunChat(Arguments arguments);
Status RunCheck(Arguments arguments);
Status RunDemo(Arguments arguments);
Status RunPlan(Arguments arguments);
Status RunPull(Arguments arguments);
Status RunReplay(Arguments arguments);  // Its errors but DATA_LOSS make the exit status 2.
Status RunServe(Arguments arguments);
Status RunSimulate(Arguments arguments);
Status RunStatus(Arguments arguments);
Status RunTenants(Arguments arguments);
Status RunTokenize(Arguments arguments);
Status RunVerify(Arguments arguments);

}  // namespace reprise::cli
