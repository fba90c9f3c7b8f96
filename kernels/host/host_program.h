#pragma once

#include <memory>

#include "kernels/contract/backend.h"
#include "kernels/host/host_operations.h"

namespace reprise {

// A program that runs `forward` on `operations` inside each Launch.
std::unique_ptr<Program> MakeHostProgram(std::unique_ptr<HostOperations> operations,
                                         ForwardPass forward);

}  // namespace reprise
