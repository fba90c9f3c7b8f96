#include "scheduler/receipts/receipt_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/unique_fd.h"

namespace reprise {
namespace {

// It leaves no part of a line behind, which would spoil the next one too.
Status AppendWholeLine(const std::filesystem::path& path, std::string_view line) {
  const UniqueFd file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) return FileError("write", path);
  const off_t size = lseek(file.get(), 0, SEEK_END);
  while (!line.empty()) {
    const ssize_t written = write(file.get(), line.data(), line.size());
    if (written >= 0) {
      line.remove_prefix(written);
    } else if (errno != EINTR) {
      const Status error = FileError("write", path);
      return ftruncate(file.get(), size) == 0 ? error : FileError("repair", path);
    }
  }
  return OkStatus();
}

// A name is TENANT-MILLISECONDS-RUN.jsonl, perhaps with more after it, as when it is compressed.
bool IsPurged(const std::string& name, const ReceiptLog::Purges& purges) {
  const std::vector<std::string> parts = absl::StrSplit(name, '-');
  uint64_t tenant = 0;
  int64_t begun_ms = 0;
  if (parts.size() < 3 || !absl::SimpleHexAtoi(parts[0], &tenant) ||
      !absl::SimpleAtoi(parts[1], &begun_ms)) {
    return false;
  }
  const auto purge = purges.find(TenantTag{tenant});
  return purge != purges.end() && begun_ms <= purge->second;
}

}  // namespace

ReceiptLog::ReceiptLog(std::filesystem::path folder, std::function<void()> on_dropped,
                       size_t waiting_bytes)
    : folder_(std::move(folder)),
      on_dropped_(std::move(on_dropped)),
      run_(fmt::format("{:08x}", std::random_device()())),
      backlog_(waiting_bytes) {
  if (!folder_.empty()) thread_.emplace(1);
}

Status ReceiptLog::Open() const {
  if (!enabled()) return OkStatus();
  RETURN_IF_ERROR(MakePrivateFolder(folder_));
  return access(folder_.c_str(), R_OK | W_OK | X_OK) == 0 ? OkStatus()
                                                          : FileError("write in", folder_);
}

void ReceiptLog::Append(const Tenant& tenant, absl::Time arrived_at, std::string receipt) {
  if (!enabled()) return;
  const TenantTag tag = TagOf(tenant.name);
  const ReceiptBacklog::Outcome added =
      backlog_.Add({tag, OwnerWeight(tenant.weight)}, std::move(receipt) + '\n');
  for (int i = 0; i < added.dropped; ++i) on_dropped_();
  if (!added.ticket) return;
  thread_->Post([this, tag, arrived_at, ticket = *added.ticket] {
    const std::optional<std::string> line = backlog_.Take(tag, ticket);
    if (!line) return;
    const Status written = Write(tag, arrived_at, *line);
    if (!written.ok()) on_dropped_();
    NoteOutcome(written);
  });
}

Status ReceiptLog::Write(TenantTag tenant, absl::Time arrived_at, std::string_view line) {
  const int64_t arrived_ms = absl::ToUnixMillis(arrived_at);
  const auto purge = purged_.find(tenant);
  const int64_t purged_ms = purge == purged_.end() ? 0 : purge->second;
  if (arrived_ms <= purged_ms) return OkStatus();

  const absl::CivilDay today = absl::ToCivilDay(absl::Now(), absl::UTCTimeZone());
  OpenFile& file = files_[tenant];
  // A purge judges a file by the time in its name, so no request in it may be older than that.
  if (file.day != today || file.begun_ms <= purged_ms || arrived_ms < file.begun_ms) {
    const std::string name =
        fmt::format("{:016x}-{}-{}.jsonl", static_cast<uint64_t>(tenant), arrived_ms, run_);
    file = {.path = folder_ / name, .begun_ms = arrived_ms, .day = today};
  }
  return AppendWholeLine(file.path, line);
}

void ReceiptLog::Purge(Purges purges, std::function<void(const Status&)> done) {
  if (!enabled()) return done ? done(OkStatus()) : void();
  thread_->Post([this, purges = std::move(purges), done = std::move(done)]() mutable {
    bool is_new = false;
    for (const auto& [tenant, unix_ms] : purges) {
      if (unix_ms <= purged_[tenant]) continue;
      purged_[tenant] = unix_ms;
      is_new = true;
    }
    if (is_new || !last_removal_.ok()) {
      const Status removed = RemoveFiles(purged_);
      if (std::exchange(last_removal_, removed) != removed && !removed.ok()) {
        LogError("cannot remove a purged tenant's receipts", {{"error", removed}});
      }
    }
    if (done) done(last_removal_);
  });
}

Status ReceiptLog::RemoveFiles(const Purges& purges) const {
  Status outcome;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (IsPurged(path.filename(), purges) && unlink(path.c_str()) != 0 && errno != ENOENT) {
      outcome.Update(FileError("remove", path));
    }
  }
  if (!error || error == std::errc::no_such_file_or_directory) return outcome;
  return FailedPrecondition("cannot list {}: {}", folder_.string(), error.message());
}

void ReceiptLog::NoteOutcome(const Status& outcome) {
  if (std::exchange(is_failing_, !outcome.ok()) || outcome.ok()) return;
  LogError("receipts are being dropped", {{"error", outcome}});
}

}  // namespace reprise
