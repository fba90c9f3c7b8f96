// A store that has lost its worker is moved into another's folder, as `adopted-N`, and that worker
// takes in its content. So purges, --kv-ttl and --kv-disk-gb reach it, and it stays warm.
#pragma once

#include <filesystem>

#include "worker/cache/tiers/chunk_folder.h"
#include "worker/cache/tiers/purge_file.h"
#include "worker/cache/tiers/record_store.h"

namespace reprise {

// Fails if `folder` has a store of `reprise serve` inside, which this worker's purges would miss.
// Taking it in would cut several workers' stores down to one's --kv-disk-gb. It blocks.
Status CheckNoStoresOfServe(const std::filesystem::path& folder);

// Takes in every such store below `folder`, whose own records and purges are `records` and
// `purges`. Either side first undergoes the purges that it has missed. Call it before listing the
// folder. It blocks, loses nothing if it fails, and may then be repeated.
Status AdoptStores(const ChunkFolder& folder, RecordStore& records, Purges& purges);

}  // namespace reprise
