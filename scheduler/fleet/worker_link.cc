#include "scheduler/fleet/worker_link.h"

#include <algorithm>
#include <iterator>

#include "common/base/log.h"

namespace reprise {
namespace {

bool IsPlausible(const v1::WorkerDescription& description) {
  return !description.fingerprint().empty() && description.chunk_tokens() > 0 &&
         description.vocabulary() > 0 && description.max_context() > 0 && description.slots() > 0;
}

}  // namespace

WorkerLink::WorkerLink(std::string address, std::shared_ptr<WorkerClient> client,
                       absl::Duration timeout, Fleet& fleet, ModelCatalog& catalog,
                       UsageListener on_usage)
    : address_(std::move(address)),
      client_(std::move(client)),
      timeout_(timeout),
      fleet_(fleet),
      catalog_(catalog),
      on_usage_(std::move(on_usage)) {}

void WorkerLink::Tick(absl::Duration elapsed) {
  {
    absl::MutexLock lock(&mutex_);
    may_dial_ = true;
    silence_ += elapsed;
    if (silence_ > timeout_) {
      const std::string reason = fmt::format("silent for {}", absl::FormatDuration(timeout_));
      if (id_ != 0 || !settled_) Lose(reason);
      client_->AbortGenerations(Unavailable("{}", reason));
    }
  }
  Dial();
  PassOnDeletions();
  PassOnPurges();
  PassOnAdapterOrders();
}

// The fleet keeps its mark, so one that is lost is sent again after the worker's next snapshot.
void WorkerLink::PassOnDeletions() {
  absl::ReleasableMutexLock lock(&mutex_);
  const std::vector<v1::ConversationRecord> records = std::exchange(to_delete_, {});
  lock.Release();
  for (const v1::ConversationRecord& record : records) {
    v1::WorkerDeleteConversationRequest request;
    request.set_tenant(record.tenant());
    request.set_conversation_id(record.conversation_id());
    client_->DeleteConversation(request, [](const auto&) {});
  }
}

void WorkerLink::PassOnPurges() {
  absl::ReleasableMutexLock lock(&mutex_);
  const WorkerId id = id_;
  PurgeLedger::Purges due = id == 0 ? PurgeLedger::Purges() : fleet_.TakeDuePurges(id);
  lock.Release();
  if (due.empty()) return;
  v1::WorkerPurgeTenantRequest request;
  for (const auto& [tenant, unix_ms] : due) {
    v1::Purge& purge = *request.add_purges();
    purge.set_tenant_tag(static_cast<uint64_t>(tenant));
    purge.set_unix_ms(unix_ms);
  }
  client_->PurgeTenant(request, [&fleet = fleet_, id, due = std::move(due)](const auto& answer) {
    fleet.NotePurgesAnswered(id, due, answer.status());
  });
}

void WorkerLink::PassOnAdapterOrders() {
  absl::ReleasableMutexLock lock(&mutex_);
  const WorkerId id = id_;
  lock.Release();
  const std::optional<v1::OrderAdaptersRequest> request = fleet_.TakeDueAdapterOrders(id);
  if (!request) return;
  client_->OrderAdapters(*request, [&fleet = fleet_, id](const auto& answer) {
    if (answer.ok()) fleet.NoteAdapters(id, answer->report());
    fleet.NoteAdapterOrdersAnswered(id, answer.ok());
  });
}

void WorkerLink::Dial() {
  {
    absl::MutexLock lock(&mutex_);
    if (watching_ || !may_dial_) return;
    watching_ = true;
    may_dial_ = false;
    received_ = 0;
  }
  client_->Watch({.on_message = [this](const auto& message) { return OnMessage(message); },
                  .on_end = [this](const Status& status) { OnEnd(status); }});
}

bool WorkerLink::OnMessage(const v1::WatchResponse& message) {
  absl::MutexLock lock(&mutex_);
  silence_ = absl::ZeroDuration();
  const uint64_t expected = received_++;
  if (retired_) return true;
  if (message.sequence() != expected) {
    LogWarning("missed a worker's events",
               {{"worker", address_}, {"expected", expected}, {"got", message.sequence()}});
    return false;
  }
  if (expected == 0 ? !Greet(message.description()) : id_ == 0) return false;

  std::ranges::for_each(message.usage(), std::cref(on_usage_));
  std::ranges::move(fleet_.Apply(id_, message), std::back_inserter(to_delete_));
  if (!message.snapshot_continues()) settled_ = true;
  return true;
}

bool WorkerLink::Greet(const v1::WorkerDescription& description) {
  if (id_ != 0 && description.boot_id() == boot_id_) return true;
  if (id_ != 0) Lose("restarted");
  if (!IsPlausible(description)) {
    Lose("its description is incomplete");
    return false;
  }
  const auto model = catalog_.Find(description, *client_);
  if (!model.ok()) {
    Lose(MessageOf(model.status()));
    return false;
  }
  if (*model == nullptr) return false;

  id_ = fleet_.Join(address_, description, client_, *model);
  boot_id_ = description.boot_id();
  error_ = "synchronising";
  LogInfo("worker joined", {{"worker", address_},
                            {"model", description.model()},
                            {"fingerprint", description.fingerprint()}});
  return true;
}

void WorkerLink::OnEnd(const Status& status) {
  {
    absl::MutexLock lock(&mutex_);
    watching_ = false;
    // A watch that had begun may have ended only because it fell behind. The next one will tell.
    if (received_ == 0 && !retired_) Lose(status.ok() ? "it sent nothing" : MessageOf(status));
    if (id_ == 0) return;
  }
  Dial();
}

void WorkerLink::Lose(std::string_view reason) {
  if (id_ != 0) {
    LogWarning("worker left", {{"worker", address_}, {"reason", reason}});
    fleet_.Leave(std::exchange(id_, 0));
  } else if (!settled_) {
    LogWarning("cannot use a worker yet", {{"worker", address_}, {"reason", reason}});
  }
  error_ = reason;
  settled_ = true;
}

void WorkerLink::SetRetired(bool retired) {
  absl::MutexLock lock(&mutex_);
  if (retired && !retired_) Lose("its address is no longer listed");
  retired_ = retired;
}

void WorkerLink::NoteDrainChanges(uint64_t changes) {
  absl::MutexLock lock(&mutex_);
  if (id_ != 0) fleet_.NoteDrainChanges(id_, changes);
}

void WorkerLink::Close() {
  {
    absl::MutexLock lock(&mutex_);
    retired_ = true;
    if (id_ != 0) fleet_.Leave(std::exchange(id_, 0));
  }
  client_->Close();
}

bool WorkerLink::settled() const {
  absl::MutexLock lock(&mutex_);
  return settled_;
}

v1::WorkerStatus WorkerLink::status() const {
  absl::MutexLock lock(&mutex_);
  if (std::optional<v1::WorkerStatus> known = fleet_.StatusOf(id_)) return *std::move(known);
  v1::WorkerStatus unknown;
  unknown.set_address(address_);
  unknown.set_state(v1::WORKER_STATE_UNREACHABLE);
  unknown.set_error(error_);
  return unknown;
}

}  // namespace reprise
