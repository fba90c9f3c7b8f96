// The sanitizers' settings, compiled in so that a program behaves the same however it is started.

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers choose these names.
extern "C" {

const char* __asan_default_options() { return "strict_init_order=1:check_initialization_order=1"; }

const char* __ubsan_default_options() { return "print_stacktrace=1"; }

const char* __tsan_default_options() { return "halt_on_error=1:second_deadlock_stack=1"; }

const char* __tsan_default_suppressions() {
  return
      // gRPC's threads pass its own memory along by atomics that the sanitizer cannot see. These
      // cover what the libraries do themselves, as with memcpy and free, and none of our callbacks.
      "called_from_lib:libgpr.so\n"
      "called_from_lib:libgrpc.so\n"
      "called_from_lib:libgrpc++.so\n"
      // The same, for two that also use `new`, which only this form covers. It would not do for
      // gRPC itself, where it would match every thread that gRPC starts.
      "race:libabsl_\n"
      "race:libupb.so\n"
      // gRPC ends a server's call when a count reaches zero, and may lower that count unseen.
      // AddressSanitizer catches a use that really comes too late.
      "race:grpc::internal::Callback*Handler*::CallOnDone\n"
      "race:^grpc::internal::*::~\n";
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
