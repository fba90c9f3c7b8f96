#pragma once

#include <dlfcn.h>

#include <cstdlib>

namespace reprise {

// For a function that stands in for a shared library's: the library's definition of the function
// that calls this. Both must be compiled without inlining, and the caller exported.
template <typename Function>
Function* Replaced() {
  Dl_info caller{};
  if (dladdr(__builtin_return_address(0), &caller) == 0) std::abort();
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace reprise
