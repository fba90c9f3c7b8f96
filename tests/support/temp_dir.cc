#include "tests/support/temp_dir.h"

#include <cstdlib>

#include "common/base/status.h"

namespace reprise {

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "reprise-test-XXXXXX";
  REPRISE_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace reprise
