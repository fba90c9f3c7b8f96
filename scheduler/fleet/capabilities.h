// Keeps a request from any worker that would ignore a part of it, as an older one might.
//
// A new field of WorkerGenerateRequest that is more than a hint needs a value of Capability in
// worker.proto, which the worker reports, and a row in the table of capabilities.cc.
#pragma once

#include <string_view>
#include <vector>

#include "reprise/v1/worker.pb.h"
#include "scheduler/routing/router.h"

namespace reprise {

// Leaves out those of a newer worker that this scheduler does not know.
Capabilities CapabilitiesOf(const v1::WorkerDescription& worker);

Capabilities CapabilitiesNeededBy(const v1::WorkerGenerateRequest& request);

// The fields of a client's request that ask for `capabilities`.
std::vector<std::string_view> FieldsThatNeed(Capabilities capabilities);

}  // namespace reprise
