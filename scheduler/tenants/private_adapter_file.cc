#include "scheduler/tenants/private_adapter_file.h"

#include <sstream>
#include <string>
#include <utility>

#include "common/base/file.h"
#include "common/base/log.h"

namespace reprise {

PrivateAdapterFile::PrivateAdapterFile(const std::filesystem::path& tenants_file) {
  if (!tenants_file.empty()) path_ = tenants_file.string() + ".private-adapters";
}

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
  return WriteFileAtomically(path_, content);
}

}  // namespace reprise
