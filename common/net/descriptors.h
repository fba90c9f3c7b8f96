#pragma once

namespace reprise::net {

// How many file descriptors a process's ports may fill with connections. The rest are kept for its
// own files and for the connections that it makes.
struct DescriptorShares {
  int service = 0;  // For the ports of its API, together.
  int status = 0;   // For the port of its metrics and probes.
};

// Raises the process's soft limit, usually 1,024, to its hard one, and divides that.
DescriptorShares ShareOutDescriptors();

}  // namespace reprise::net
