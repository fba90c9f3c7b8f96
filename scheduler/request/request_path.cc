#include "scheduler/request/request_path.h"

#include "scheduler/request/resolve.h"

namespace reprise {

StatusOr<Target> RequestPath::Select(const Fleet::Selector& selector) const {
  if (!roll_call.may_route()) return Unavailable("no worker can serve yet");
  RETURN_IF_ERROR(CheckName("model", selector.model));
  RETURN_IF_ERROR(CheckName("fingerprint", selector.fingerprint));
  return fleet.Select(selector);
}

}  // namespace reprise
