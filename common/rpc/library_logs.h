#pragma once

namespace reprise {

// Sends the messages of gRPC and Protobuf through our logs. A client can provoke them, and they
// would otherwise be written by a serving thread, which waits if nobody reads standard error. Call
// it before any thread starts.
void RouteLibraryLogs();

}  // namespace reprise
