#pragma once

#include "reprise/v1/inference.pb.h"

namespace reprise {

// Takes a client's request as far as what a worker would be told. Checks that it is refused
// clearly, or else that no message placed a special token and that the worker could run it.
void CheckRequestPath(const v1::GenerateRequest& request);

}  // namespace reprise
