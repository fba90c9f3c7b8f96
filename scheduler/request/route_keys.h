// What routing needs to know of a request.
#pragma once

#include <cstdint>
#include <span>

#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/routing/router.h"
#include "scheduler/tenants/tenant.h"

namespace reprise {

// The keys under which a worker of each of `chunk_sizes` would cache the request's prompt.
PromptKeys KeysOf(const v1::WorkerGenerateRequest& request, std::span<const int> chunk_sizes);

// A hash that is equal for the turns of one conversation: of its id, or else of how it begins.
uint64_t AffinityOf(const v1::GenerateRequest& request, const Caller& caller);

}  // namespace reprise
