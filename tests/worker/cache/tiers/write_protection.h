#pragma once

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "common/base/status.h"

namespace reprise {

// While this lives, permissions bind even root, in this thread and in those that it starts.
class BoundByPermissions {
 public:
  BoundByPermissions() {
    REPRISE_CHECK(syscall(SYS_capget, &header_, before_.data()) == 0);
    auto fewer = before_;
    fewer[0].effective &= ~(1U << CAP_DAC_OVERRIDE);
    REPRISE_CHECK(syscall(SYS_capset, &header_, fewer.data()) == 0);
  }
  ~BoundByPermissions() { syscall(SYS_capset, &header_, before_.data()); }

 private:
  __user_cap_header_struct header_ = {.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> before_{};
};

inline void SetWritable(const std::filesystem::path& folder, bool writable) {
  using std::filesystem::perm_options;
  std::filesystem::permissions(folder, std::filesystem::perms::owner_write,
                               writable ? perm_options::add : perm_options::remove);
}

}  // namespace reprise
