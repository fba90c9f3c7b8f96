#include "tests/kernels/backends.h"

#include "kernels/reference/reference_backend.h"

namespace reprise {

std::vector<BackendCase> BackendCases() {
  return {
      {"reference", false, MakeReferenceBackend},
  };
}

}  // namespace reprise
