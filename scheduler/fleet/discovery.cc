#include "scheduler/fleet/discovery.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <set>

#include "common/base/log.h"

namespace reprise {

StatusOr<std::vector<std::string>> ResolveName(const std::string& name) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first);
  if (error == EAI_NONAME || error == EAI_NODATA) return std::vector<std::string>();
  if (error != 0) return Unavailable("cannot look up {}: {}", name, gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);

  std::vector<std::string> v4;
  std::vector<std::string> v6;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host.data(), host.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      (entry->ai_family == AF_INET ? v4 : v6).emplace_back(host.data());
    }
  }
  // A worker with an address of each family must not count twice.
  return v4.empty() ? v6 : v4;
}

Status Discovery::Start() {
  if (options_.addresses.empty()) {
    return InvalidArgument("--worker-addresses is empty: give host:port or dns:///name:port");
  }
  RETURN_IF_ERROR(TlsPems::Read(options_.tls).status());
  for (std::string_view text : options_.addresses) {
    constexpr std::string_view kScheme = "dns:///";
    const bool is_dns = text.starts_with(kScheme);
    const StatusOr<HostPort> given = HostPort::Parse(text.substr(is_dns ? kScheme.size() : 0));
    RETURN_IF_ERROR(WithContext(given.status(), "--worker-addresses"));
    sources_.push_back({.given = *given, .is_dns = is_dns});
    if (!is_dns) sources_.back().addresses = {given->ToString()};
  }
  Refresh();
  return OkStatus();
}

void Discovery::Refresh() {
  std::set<std::string> listed;
  for (Source& source : sources_) {
    if (source.is_dns) Resolve(source);
    for (const std::string& address : source.addresses) {
      listed.insert(address);
      if (const Status added = AddLink(address, source); !added.ok()) {
        LogError("cannot dial a worker", {{"worker", address}, {"error", added}});
      }
    }
  }
  fleet_.NoteListed(listed);
  for (const std::shared_ptr<WorkerLink>& link : links()) {
    const bool retired = !listed.contains(link->address());
    link->SetRetired(retired);
    if (!retired || link->client().IsGenerating()) continue;
    link->Close();
    absl::MutexLock lock(&mutex_);
    links_.erase(link->address());
  }
}

void Discovery::Resolve(Source& source) {
  const StatusOr<std::vector<std::string>> hosts = resolver_(source.given.host);
  if (!hosts.ok()) {
    LogWarning("keeping a name's last addresses", {{"error", hosts.status()}});
    return;
  }
  source.addresses.clear();
  for (const std::string& host : *hosts) {
    source.addresses.push_back(HostPort{.host = host, .port = source.given.port}.ToString());
  }
}

Status Discovery::AddLink(const std::string& address, const Source& source) {
  if (absl::MutexLock lock(&mutex_); links_.contains(address)) return OkStatus();
  ChannelOptions channel = {.tls = options_.tls, .server_name = options_.tls_name};
  // Certificates name the service, since the addresses behind it change.
  if (channel.server_name.empty() && source.is_dns) channel.server_name = source.given.host;
  ASSIGN_OR_RETURN(auto client, WorkerClient::Create(address, channel));
  const auto link = std::make_shared<WorkerLink>(address, std::move(client), options_.timeout,
                                                 fleet_, catalog_, on_usage_);
  link->Tick(absl::ZeroDuration());
  absl::MutexLock lock(&mutex_);
  links_[address] = link;
  return OkStatus();
}

void Discovery::Close() {
  for (const std::shared_ptr<WorkerLink>& link : links()) link->Close();
}

std::vector<std::shared_ptr<WorkerLink>> Discovery::links() const {
  absl::MutexLock lock(&mutex_);
  std::vector<std::shared_ptr<WorkerLink>> links;
  links.reserve(links_.size());
  for (const auto& [address, link] : links_) links.push_back(link);
  return links;
}

v1::ListWorkersResponse Discovery::ListWorkers() const {
  v1::ListWorkersResponse response;
  for (const std::shared_ptr<WorkerLink>& link : links()) *response.add_workers() = link->status();
  response.set_queued(fleet_.Queued());
  return response;
}

}  // namespace reprise
