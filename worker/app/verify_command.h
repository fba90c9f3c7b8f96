#pragma once

#include "common/base/status.h"
#include "worker/config/options.h"

namespace reprise {

// `reprise verify --model`: loads the model and prints a line for each check on standard output.
// Fails if any check does.
Status VerifyCommand(const WorkerOptions& options);

}  // namespace reprise
