#include "scheduler/tenants/private_adapter_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <sstream>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/unique_fd.h"

namespace reprise {
namespace {

Status SyncPath(const std::filesystem::path& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && fsync(file.get()) == 0 ? OkStatus() : FileError("sync", path);
}

// After a loss of power the file has its old content or the new, and the new once this has
// returned.
Status ReplaceDurably(const std::filesystem::path& path, std::string_view content) {
  const std::filesystem::path draft = fmt::format("{}.{}.new", path.string(), gettid());
  RETURN_IF_ERROR(WriteFileAtomically(draft, content));
  const absl::Cleanup tidy = [&] { std::remove(draft.c_str()); };
  RETURN_IF_ERROR(SyncPath(draft));
  if (std::rename(draft.c_str(), path.c_str()) != 0) return FileError("write", path);
  return SyncPath(path.has_parent_path() ? path.parent_path() : ".");
}

}  // namespace

StatusOr<AdapterNames> PrivateAdapterFile::Open() {
  if (!path_.empty()) {
    ASSIGN_OR_RETURN(kept_, Read());
  }
  return kept_;
}

void PrivateAdapterFile::Update(const AdapterNames& names) {
  if (path_.empty() || names == kept_) return;
  const Status written = Write(names);
  if (written.ok()) kept_ = names;
  if (std::exchange(is_failing_, !written.ok()) || written.ok()) return;
  LogWarning("only the workers will remember which adapters were private", {{"error", written}});
}

StatusOr<AdapterNames> PrivateAdapterFile::Read() const {
  const StatusOr<std::string> content = ReadFile(path_);
  if (absl::IsNotFound(content.status())) return AdapterNames();
  RETURN_IF_ERROR(content.status());
  AdapterNames names;
  std::istringstream lines(*content);
  for (std::string name; lines >> name;) names.insert(name);  // An adapter's name has no space.
  return names;
}

Status PrivateAdapterFile::Write(const AdapterNames& names) const {
  ASSIGN_OR_RETURN(AdapterNames all, Read());
  for (const std::string& name : kept_) all.erase(name);
  all.insert(names.begin(), names.end());
  std::string content;
  for (const std::string& name : all) content += name + '\n';
  return ReplaceDurably(path_, content);
}

}  // namespace reprise
