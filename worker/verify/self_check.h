// What a worker tests, on its own model and hardware, before it serves.
#pragma once

#include "worker/engine/engine_options.h"

namespace reprise {

// `serving` less its drafter, with each limit raised to what CheckModel needs.
EngineOptions SelfCheckOptions(const EngineOptions& serving, const ModelTraits& traits);

// A short run of the model: cold against resumed, batched and decoded rows. A difference is
// DATA_LOSS. `options` come from SelfCheckOptions, and `runner` allows them.
Status CheckModel(Runner& runner, const ModelTraits& traits, const EngineOptions& options);

}  // namespace reprise
