#pragma once

#include <string_view>

namespace reprise::http {

// Whether a request to a loopback `port`, with this Host header, could come from a web page whose
// site has pointed its own name at this machine. A browser sends no Origin when such a page reads.
//
// The header of such a page has a name that anyone can register, and this very port. That of a
// request which a proxy passes on has the proxy's port.
bool MayBeRebound(std::string_view host_header, int port);

}  // namespace reprise::http
