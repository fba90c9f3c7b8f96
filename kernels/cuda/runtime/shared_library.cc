#include "kernels/cuda/runtime/shared_library.h"

#include <dlfcn.h>

namespace reprise::cuda {

SharedLibrary::SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  const Status missing = FailedPrecondition("{}", dlerror());
  handle_ = dlopen((REPRISE_CUDA_LIBRARY_DIR "/" + name).c_str(), RTLD_NOW);
  if (handle_ == nullptr) status_ = missing;
}

void* SharedLibrary::Address(const char* symbol) {
  if (handle_ == nullptr) return nullptr;
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) status_.Update(FailedPrecondition("{}", dlerror()));
  return address;
}

}  // namespace reprise::cuda
