#pragma once

#include <memory>

#include "kernels/contract/backend.h"

namespace reprise {

// The operations written as plainly as their contract, on one thread, to judge other backends by.
// It takes any shape, and is fit only for tiny models.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace reprise
