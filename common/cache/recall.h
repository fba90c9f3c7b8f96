// A recall drops every chunk of every worker, after an audit has found that some may be wrong. A
// chunk does not say who computed it, or on top of which others, so there is no dropping fewer.
//
// It travels and is stored as a purge of the tag below. So it reaches other schedulers, workers
// that were away and stores that are taken in, just as a tenant's purge does.
#pragma once

#include <cstdint>

#include "common/cache/tenant_share.h"

namespace reprise {

inline constexpr TenantTag kRecallTag{~uint64_t{0}};

}  // namespace reprise
