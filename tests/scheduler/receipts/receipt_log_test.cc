#include "scheduler/receipts/receipt_log.h"

#include <fstream>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace reprise {
namespace {

TEST(ReceiptLog, EachTenantKeepsItsShareOfWhatWaitsForASlowDisk) {
  const TempDir folder;
  int dropped = 0;
  {
    absl::Notification disk_is_back;
    ReceiptLog log(folder.path(), [&] { ++dropped; }, /*waiting_bytes=*/200);
    log.Purge({}, [&](const Status&) { disk_is_back.WaitForNotification(); });
    const auto append = [&](const Tenant& tenant, int count) {
      for (int i = 0; i < count; ++i) log.Append(tenant, absl::Now(), tenant.name);
    };
    append({.name = "a"}, 150);
    EXPECT_EQ(dropped, 50) << "a tenant that is alone has all the room";
    append({.name = "b"}, 20);
    append({.name = "c", .weight = 3}, 500);
    append({.name = "a"}, 500);
    disk_is_back.Notify();
  }
  std::map<std::string, int> written;
  for (const auto& file : std::filesystem::directory_iterator(folder.path())) {
    std::ifstream lines(file.path());
    for (std::string line; std::getline(lines, line);) ++written[line];
  }
  EXPECT_EQ(written, (std::map<std::string, int>{{"a", 20}, {"b", 20}, {"c", 60}}));
  EXPECT_EQ(dropped, 1170 - 100);
}

}  // namespace
}  // namespace reprise
