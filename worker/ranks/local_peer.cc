#include "worker/ranks/local_peer.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/base/file.h"

namespace reprise::ranks {
namespace {

// The columns of /proc/net/tcp.
constexpr size_t kLocalColumn = 1;
constexpr size_t kRemoteColumn = 2;
constexpr size_t kUserColumn = 7;
constexpr size_t kInodeColumn = 9;
// The table is not read in one piece, and can skip a row while other connections come and go.
constexpr int kReadings = 3;

// As the table spells it: each word of the address as it lies in memory, and then the port.
std::string Spelling(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    return fmt::format("{:08X}:{:04X}", v4.sin_addr.s_addr, ntohs(v4.sin_port));
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  std::string text;
  for (const uint32_t word : v6.sin6_addr.s6_addr32) text += fmt::format("{:08X}", word);
  return text + fmt::format(":{:04X}", ntohs(v6.sin6_port));
}

}  // namespace

StatusOr<uid_t> UserOfLocalPeer(int fd) {
  sockaddr_storage near{};
  sockaddr_storage far{};
  socklen_t size = sizeof near;
  if (getsockname(fd, reinterpret_cast<sockaddr*>(&near), &size) != 0 ||
      getpeername(fd, reinterpret_cast<sockaddr*>(&far), &size) != 0) {
    return Unavailable("the connection closed");
  }
  const std::string its_local = Spelling(far);
  const std::string its_remote = Spelling(near);
  for (int reading = 0; reading < kReadings; ++reading) {
    ASSIGN_OR_RETURN(const std::string table,
                     ReadFile(near.ss_family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6"));
    for (const absl::string_view row : absl::StrSplit(table, '\n')) {
      const std::vector<absl::string_view> cells = absl::StrSplit(row, ' ', absl::SkipEmpty());
      // A socket that no process holds has no inode, and is listed as root's whoever made it.
      if (cells.size() <= kInodeColumn || cells[kInodeColumn] == "0") continue;
      if (cells[kLocalColumn] != its_local || cells[kRemoteColumn] != its_remote) continue;
      if (uid_t user = 0; absl::SimpleAtoi(cells[kUserColumn], &user)) return user;
    }
  }
  return Unavailable("no process of this machine holds the far end");
}

}  // namespace reprise::ranks
