// Communicators for backends that MakeCudaBackend made. Their transfers go on the backend's stream,
// and can be recorded in its graphs.
#pragma once

#include "kernels/contract/communicator.h"

namespace reprise {

// NCCL, for ranks that are threads with a GPU each. NCCL is loaded on first use, so a worker with
// one rank does not need it. Their backends must be made without graphs, for NCCL may deadlock in a
// process that launches them on several GPUs.
StatusOr<Connector> NcclThreadConnector(int ranks);

// NCCL, for ranks that are processes.
Fabric NcclFabric();

// Copies in device memory, for ranks that are threads on one GPU. That gains no speed: it is for
// testing the rest of tensor parallelism where there is only one.
Connector DeviceCopyConnector(int ranks);

}  // namespace reprise
