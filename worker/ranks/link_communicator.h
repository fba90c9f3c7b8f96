#pragma once

#include <vector>

#include "kernels/contract/communicator.h"
#include "worker/ranks/link.h"

namespace reprise::ranks {

// For host backends in separate processes. Every block passes through rank 0, whose `links` lead to
// ranks 1 and up, in order. Any other rank has one link, to rank 0. They must outlive the result.
Connector LinkConnector(int ranks, std::vector<Link*> links);

}  // namespace reprise::ranks
