// How log lines reach standard error without their writers waiting for whoever reads it.
//
// A thread of the queue's own does the writing, since the descriptor is shared with other processes
// and so must stay blocking. That thread takes no signal. All functions are thread-safe, and none
// may be called between fork and exec.
#pragma once

#include <cstdint>
#include <string_view>

namespace reprise {

// `line` ends in a line break. It is dropped if too much is waiting already.
void QueueLogLine(std::string_view line);

// Waits until the lines queued so far are written, or until standard error has taken nothing for
// two seconds. `exit` does this by itself; call it before `_Exit` or `abort`, and before writing to
// standard error in another way.
void FlushLogs();

// The lines that were dropped or could not be written, since the process started.
int64_t DroppedLogLines();

// How many lines were dropped since this last said so. It is 0 until the queue has room again.
int64_t TakeLogGap();

}  // namespace reprise
