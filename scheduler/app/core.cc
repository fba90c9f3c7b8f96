#include "scheduler/app/core.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/heap.h"
#include "common/base/log.h"
#include "scheduler/config/flags.h"
#include "scheduler/request/random_bits.h"

namespace reprise {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(50);
constexpr size_t kMebibyte = 1 << 20;

int PromptThreads(const PromptOptions& options) {
  if (options.threads > 0) return options.threads;
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 8);
}

StatusOr<ChatOptions> ChatOptionsOf(const SchedulerOptions& options) {
  ChatOptions chats = {.rendering = options.limits.template_rendering,
                       .max_json_depth = options.limits.max_json_depth};
  if (!options.prompts.reply_format.empty()) {
    ASSIGN_OR_RETURN(chats.reply_format, ReplyFormatNamed(options.prompts.reply_format));
  }
  return chats;
}

std::filesystem::path PrivateAdaptersPath(const AccessOptions& access) {
  if (!access.private_adapters_file.empty() || access.tenants_file.empty()) {
    return access.private_adapters_file;
  }
  return access.tenants_file.string() + ".private-adapters";
}

// Unlike the time of day, it never goes back.
absl::Time SteadyNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

Core::Core(const SchedulerOptions& options, TemplateDate date, const ChatOptions& chats,
           Resolver resolver)
    : spans_(options.otlp_endpoint, metrics_),
      log_(metrics_, spans_),
      tenants_(options.access.tenants_file),
      private_adapters_(PrivateAdaptersPath(options.access)),
      quotas_(options.queue.max_requests, options.queue.max_bytes(), SecureRandomBits()),
      buffers_(std::make_shared<BufferBudget>(
          std::max<size_t>(options.queue.max_bytes(), options.limits.max_request_bytes))),
      executor_(PromptThreads(options.prompts)),
      prompts_(options.limits, date, options.prompts.memo_mb * kMebibyte),
      warmer_(prompts_, executor_, metrics_),
      receipts_(options.checking.receipts, [this] { metrics_.CountDroppedReceipt(); }),
      fleet_(options.fleet.routing, options.fleet.max_conversations, SteadyNow),
      auditor_(options.checking.audit_rate, fleet_, metrics_),
      catalog_(executor_, chats),
      discovery_(options.workers, std::move(resolver), fleet_, catalog_,
                 [this](const v1::UsageReport& report) { quotas_.Hear(report, absl::Now()); }),
      roll_call_(fleet_, options.lifecycle.await_workers),
      path_{options.limits, options.replies, streams_, quotas_,   *buffers_, executor_, roll_call_,
            prompts_,       fleet_,          warmer_,  receipts_, auditor_,  metrics_,  log_},
      gate_(tenants_, quotas_, executor_, log_, *buffers_),
      frontend_(path_, discovery_),
      administration_(discovery_, fleet_, prompts_, receipts_, log_),
      monitor_({discovery_, fleet_, roll_call_, streams_, quotas_, metrics_}, SteadyNow) {}

StatusOr<std::unique_ptr<Core>> Core::Start(const SchedulerOptions& options, Resolver resolver) {
  RETURN_IF_ERROR(CheckSchedulerOptions(options));
  ASSIGN_OR_RETURN(const TemplateDate date, TemplateDate::Parse(options.prompts.template_date));
  ASSIGN_OR_RETURN(const ChatOptions chats, ChatOptionsOf(options));
  std::unique_ptr<Core> core(new Core(options, date, chats, std::move(resolver)));
  RETURN_IF_ERROR(core->tenants_.Refresh());
  ASSIGN_OR_RETURN(const AdapterNames private_before, core->private_adapters_.Open());
  core->fleet_.KeepAdaptersPrivate(private_before);
  core->NotePrivateAdapters();
  RETURN_IF_ERROR(WithContext(core->receipts_.Open(), "--receipts"));
  RETURN_IF_ERROR(core->discovery_.Start());

  // Each has a thread, so that a slow name server or disk delays no failover.
  Core* const self = core.get();
  core->threads_.emplace_back("tick", kTick, [self] { self->Tick(); });
  core->threads_.emplace_back("resolve", options.workers.resolve_interval,
                              [self] { self->discovery_.Refresh(); });
  core->threads_.emplace_back("tenants", absl::Milliseconds(500),
                              [self] { self->RefreshTenants(); });
  core->threads_.emplace_back("trim", absl::Seconds(2), ReleaseFreePages);
  if (core->receipts_.enabled()) {
    // Workers tell of the purges that other schedulers ordered, also while this one was away.
    core->threads_.emplace_back("receipts", absl::Milliseconds(200),
                                [self] { self->receipts_.Purge(self->fleet_.LatestPurges()); });
  }
  if (!options.access.tenants_file.empty()) core->herald_.emplace(core->quotas_, core->fleet_);
  return core;
}

Core::~Core() {
  threads_.clear();
  herald_.reset();
  streams_.StopAdding();
  streams_.AbortAll(Unavailable("the scheduler has stopped"));
  executor_.Stop();
  discovery_.Close();
}

void Core::Tick() {
  // Silence is counted in ticks: if this process is paused, its workers are not to blame.
  const std::vector<std::shared_ptr<WorkerLink>> links = discovery_.links();
  for (const std::shared_ptr<WorkerLink>& link : links) link->Tick(kTick);
  if (const TenantSet purged = fleet_.Tick(); !purged.empty()) prompts_.ForgetTenants(purged);
  quotas_.Tick(absl::Now());
  catalog_.Prune(absl::Now());
  streams_.Sweep(SteadyNow(), path_.limits.stall_timeout);
  roll_call_.Tick(kTick, links);
  monitor_.NoteRound();
}

void Core::RefreshTenants() {
  const Status status = tenants_.Refresh();
  if (!status.ok() && status != tenants_error_) {
    LogError("cannot use the tenants file", {{"error", status}});
  }
  metrics_.SetTenantsFileRejected(!status.ok());
  tenants_error_ = status;
  NotePrivateAdapters();
}

void Core::NotePrivateAdapters() {
  fleet_.SetListedAdapters(tenants_.listed_adapters());
  private_adapters_.Update(fleet_.PrivateAdapters());
  AdapterNames names;
  for (const Target& target : fleet_.Targets()) {
    if (target.is_private) names.insert(target.name);
  }
  for (const std::string& listed : tenants_.listed_adapters()) names.erase(listed);
  for (const std::string& name : names) {
    if (unlisted_adapters_.contains(name)) continue;
    LogWarning("no tenant lists a private adapter, so none can use it", {{"adapter", name}});
  }
  unlisted_adapters_ = std::move(names);
}

}  // namespace reprise
