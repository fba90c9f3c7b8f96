#pragma once

#include <sys/types.h>

#include "common/base/status.h"

namespace reprise::ranks {

// The user who holds the far end of the TCP connection `fd`, as the kernel lists it. The peer must
// have accepted the connection, and not closed it. UNAVAILABLE if it is not listed, as one on
// another machine is not.
StatusOr<uid_t> UserOfLocalPeer(int fd);

}  // namespace reprise::ranks
