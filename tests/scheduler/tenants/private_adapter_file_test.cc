#include "scheduler/tenants/private_adapter_file.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <functional>
#include <vector>

#include "common/base/file.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace {

thread_local std::function<void(int)> on_fsync;

}  // namespace

// Takes the place of the C library's in this program, since a sync leaves no other trace.
extern "C" int fsync(int fd) {
  if (on_fsync) on_fsync(fd);
  return static_cast<int>(syscall(SYS_fsync, fd));
}

namespace reprise {
namespace {

TEST(PrivateAdapterFile, SyncsTheContentBeforeItHasItsNameAndTheFolderAfter) {
  const TempDir folder;
  PrivateAdapterFile file(folder.path() / "names");
  ASSERT_OK(file.Open().status());
  std::vector<std::pair<std::string, bool>> syncs;
  on_fsync = [&](int fd) {
    const std::string synced = fmt::format("/proc/self/fd/{}", fd);
    syncs.emplace_back(
        std::filesystem::equivalent(synced, folder.path()) ? "the folder" : *ReadFile(synced),
        std::filesystem::exists(folder.path() / "names"));
  };
  file.Update({"secret"});
  on_fsync = nullptr;
  EXPECT_THAT(syncs, testing::ElementsAre(testing::Pair("secret\n", false),
                                          testing::Pair("the folder", true)));
}

}  // namespace
}  // namespace reprise
