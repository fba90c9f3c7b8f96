// Shows ThreadSanitizer how gRPC hands work from one thread to another: an operation's start comes
// before its completion, and gRPC's own locks order what its executor runs.
#include <grpc/grpc.h>
#include <grpc/support/sync.h>
#include <sanitizer/tsan_interface.h>

#include "tests/sanitizers/replaced.h"

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto replaced = reprise::Replaced<decltype(grpc_call_start_batch)>();
  __tsan_release(tag);
  return replaced(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static const auto replaced = reprise::Replaced<decltype(grpc_completion_queue_next)>();
  const grpc_event event = replaced(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

void gpr_mu_lock(gpr_mu* mu) {
  static const auto replaced = reprise::Replaced<decltype(gpr_mu_lock)>();
  replaced(mu);
  __tsan_acquire(mu);
}

void gpr_mu_unlock(gpr_mu* mu) {
  static const auto replaced = reprise::Replaced<decltype(gpr_mu_unlock)>();
  __tsan_release(mu);
  replaced(mu);
}

int gpr_cv_wait(gpr_cv* cv, gpr_mu* mu, gpr_timespec abs_deadline) {
  static const auto replaced = reprise::Replaced<decltype(gpr_cv_wait)>();
  __tsan_release(mu);
  const int timed_out = replaced(cv, mu, abs_deadline);
  __tsan_acquire(mu);
  return timed_out;
}
