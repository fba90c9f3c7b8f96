#include "scheduler/request/generation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/fault.h"
#include "common/base/log.h"
#include "scheduler/fleet/capabilities.h"
#include "scheduler/fleet/worker_client.h"
#include "scheduler/request/random_bits.h"
#include "scheduler/request/resolve.h"
#include "scheduler/request/route_keys.h"
#include "scheduler/tenants/retry_delay.h"

namespace reprise {
namespace {

// A reply that has begun goes before every request of its tenant that has not.
constexpr int64_t kResumingPriority = int64_t{std::numeric_limits<int32_t>::max()} + 1;

// Whether another worker might do better: see Worker.Generate. A worker that stops cancels its
// calls, and one that ends a call OK without finishing the reply is not to be trusted with it.
bool IsWorthMoving(const Status& status) {
  return status.ok() || absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         absl::IsUnknown(status) || absl::IsResourceExhausted(status) ||
         absl::IsFailedPrecondition(status);
}

void AddPlacementHints(const Fleet::Lease& lease, v1::WorkerGenerateRequest& request) {
  request.clear_prefix_source();
  if (lease.source == nullptr) return;
  auto& source = *request.mutable_prefix_source();
  source.set_address(lease.source->address);
  source.set_tls_name(lease.source->client->tls_name());
  source.set_tokens(lease.assignment.source->tokens);
}

// What a prepared request holds besides itself.
size_t PreparedBytes(const v1::GenerateRequest& request, const v1::WorkerGenerateRequest& resolved,
                     const PromptKeys& keys) {
  size_t bytes = resolved.SpaceUsedLong();
  for (const PromptKeys::OnGrid& grid : keys.grids) bytes += grid.keys.size() * sizeof(IndexKey);
  // The reading and StopMatcher have a copy of each byte, and that has an entry for it in a table.
  for (const std::string& stop : request.stop()) bytes += stop.size() * (2 + sizeof(size_t));
  return bytes;
}

}  // namespace

Generation::Generation(const RequestPath& path, Caller caller, v1::GenerateRequest request,
                       std::shared_ptr<ReplyStream> stream, Errand errand)
    : path_(path),
      caller_(std::move(caller)),
      request_(std::move(request)),
      errand_(std::move(errand)),
      stream_(std::move(stream)),
      id_(fmt::format("{:016x}{:016x}", SecureRandomBits(), SecureRandomBits())),
      arrived_at_(absl::Now()) {}

void Generation::Start() {
  if (const Status checked = Check(); !checked.ok()) return Fail(checked);
  // A later choice is part of a call that has left the queue.
  if (!caller_.siblings.is_later) stream_->LimitQueueTime(path_.options.queue_timeout);
  if (!path_.streams.Add(stream_)) return Fail(Unavailable("this scheduler is draining"));
  path_.quotas.WhenCurrent(*caller_.tenant, arrived_at_, caller_.siblings,
                           [self = shared_from_this()] { self->Admit(); });
}

Status Generation::Check() const {
  if (errand_.check) return OkStatus();  // It is read in its tenant's turn.
  RETURN_IF_ERROR(CheckRequest(request_, path_.limits));
  const std::optional<int> most = caller_.tenant->max_tokens;
  for (const auto& [field, tokens] :
       {std::pair("max_tokens", request_.max_tokens()), {"min_tokens", request_.min_tokens()}}) {
    if (most && tokens > *most) {
      return BadField(field, "is {}, over the tenant's limit of {}", tokens, *most);
    }
  }
  return OkStatus();
}

void Generation::Admit() {
  const size_t errand_bytes = errand_.check          ? errand_.check->bytes()
                              : errand_.continuation ? errand_.continuation->SpaceUsedLong()
                                                     : 0;
  // Once parsed, a field of two bytes can take a hundred.
  auto pass = path_.quotas.Admit(*caller_.tenant, request_.SpaceUsedLong() + errand_bytes,
                                 absl::Now(), caller_.siblings);
  if (!pass.ok()) return Fail(pass.status());
  pass_ = *std::move(pass);
  path_.executor.Post(*caller_.tenant, request_.priority(), request_.ByteSizeLong() + errand_bytes,
                      [self = shared_from_this()] {
                        if (const Status prepared = self->Prepare(); !prepared.ok())
                          return self->Fail(prepared);
                        self->Begin();
                      });
}

Status Generation::Prepare() {
  RETURN_IF_ERROR(stream_->aborted());
  const std::string& tenant = caller_.tenant->name;
  if (errand_.check) {
    ASSIGN_OR_RETURN(request_, errand_.check->Read());
    RETURN_IF_ERROR(CheckRequest(request_, path_.limits));
  }
  const Fleet::Selector selector = {.model = request_.model(),
                                    .fingerprint = request_.fingerprint(),
                                    .conversation_id = request_.conversation_id(),
                                    .tenant = tenant,
                                    .affinity = [&] { return AffinityOf(request_, caller_); },
                                    .limited_by = caller_.tenant.get()};
  ASSIGN_OR_RETURN(target_,
                   errand_.check ? errand_.check->Select(path_, selector) : path_.Select(selector));
  latencies_ = path_.metrics.LatenciesOf(tenant, target_.name);
  ASSIGN_OR_RETURN(ReplyParser parser, Resolve());
  resolved_.set_request_id(id_);
  resolved_.set_trace_id(caller_.trace_id);
  resolved_.set_tenant(tenant);
  target_.Address(resolved_);
  resolved_.set_tenant_weight(caller_.tenant->weight);

  keys_ = std::make_shared<const PromptKeys>(KeysOf(resolved_, target_.chunk_sizes));
  reply_.emplace(reading_, resolved_, *target_.model, std::move(parser));
  max_tokens_ = errand_.check ? resolved_.generated_size() : resolved_.max_tokens();
  if (resolved_.score_from() > 0) scores_.emplace(resolved_, target_.model->tokenizer(), *stream_);
  is_audited_ = !errand_.check && path_.auditor.Draw();
  finish_.set_prompt_tokens(resolved_.prompt_size());
  return pass_->Grow(PreparedBytes(request_, resolved_, *keys_) + start_.SpaceUsedLong());
}

StatusOr<ReplyParser> Generation::Resolve() {
  const ServedModel& model = *target_.model;
  ASSIGN_OR_RETURN(date_, path_.prompts.DateOf(request_.template_date()));
  Prompt prompt;
  ReplyPlan plan;
  ASSIGN_OR_RETURN(
      std::tie(prompt, plan),
      path_.prompts.ForReply(request_, date_, model, caller_.tenant->name, target_.max_context));
  if (errand_.continuation) RETURN_IF_ERROR(AppendContinuation(prompt.tokens));
  ASSIGN_OR_RETURN(resolved_,
                   ResolveRequest(request_, prompt.tokens, plan, model, target_.max_context));
  if (errand_.check) {
    RETURN_IF_ERROR(errand_.check->Complete(target_, resolved_));
    reading_ = errand_.check->reading();
    return errand_.check->MakeParser();
  }
  if (errand_.continuation) {
    resolved_.set_score_from(resolved_.prompt_size() - continuation_tokens_);
  }
  resolved_.set_max_tokens(
      std::min(resolved_.max_tokens(), caller_.tenant->max_tokens.value_or(INT_MAX)));
  start_.set_template_date(prompt.template_date);
  if (request_.return_token_ids()) *start_.mutable_prompt_token_ids() = resolved_.prompt();
  if (request_.echo()) {
    const bool is_as_sent =
        request_.has_text() && std::ssize(prompt.tokens) == resolved_.prompt_size();
    start_.set_prompt(is_as_sent ? std::move(prompt.text) : TextOfPrompt(resolved_, model));
  }
  reading_ = ReadingOf(request_, plan);
  return std::move(plan.parser);
}

Status Generation::AppendContinuation(std::vector<TokenId>& prompt) {
  if (prompt.empty()) return InvalidArgument("the prompt has no tokens");
  ASSIGN_OR_RETURN(const std::vector<TokenId> ids,
                   IdsOf(*errand_.continuation, *target_.model, target_.max_context));
  continuation_tokens_ = static_cast<int>(ids.size());
  prompt.insert(prompt.end(), ids.begin(), ids.end());
  return OkStatus();
}

int64_t Generation::BilledPromptTokens() const {
  if (errand_.check) return resolved_.prompt_size() + max_tokens_;
  return caller_.siblings.shares_prompt ? continuation_tokens_ : finish_.prompt_tokens();
}

void Generation::Begin() {
  const int64_t prompt_tokens = BilledPromptTokens();
  if (caller_.siblings.is_later) {
    return pass_->Follow(prompt_tokens, Remainder()) ? Enqueue() : Pause();
  }
  const Status begun = pass_->Begin(prompt_tokens, Remainder());
  return begun.ok() ? Enqueue() : Fail(begun);
}

bool Generation::IsDone() const {
  if (!started_ || (scores_ && !scores_->complete())) return false;
  if (reply_->complete()) return true;
  const std::vector<TokenId>& ids = reply_->ids();
  const int count = static_cast<int>(ids.size());
  return errand_.check && count > 0 &&
         (count == max_tokens_ || ids.back() != resolved_.generated(count - 1));
}

int Generation::ContextNeeded() const {
  const int next = static_cast<int>(reply_->ids().size()) + 1;
  return resolved_.prompt_size() + (errand_.check ? max_tokens_ : std::min(next, max_tokens_));
}

Quotas::Remainder Generation::Remainder() const {
  if (errand_.check) return {};
  return {.most_tokens = reply_->complete() ? 0 : max_tokens_ - std::ssize(reply_->ids()),
          .is_certain = request_.ignore_eos()};
}

void Generation::Enqueue() {
  const std::shared_ptr<Generation> self = shared_from_this();
  if (errand_.check) {
    resolved_.set_check_from(static_cast<int>(reply_->ids().size()));
  } else {
    resolved_.mutable_generated()->Assign(reply_->ids().begin(), reply_->ids().end());
  }
  if (scores_) {
    resolved_.set_score_from(scores_->complete() && max_tokens_ > 0 ? 0 : scores_->next());
  }
  const Fleet::Ticket ticket = path_.fleet.Submit(
      target_,
      {.tenant = caller_.tenant,
       .priority = !started_ && lost_workers_.empty() ? request_.priority() : kResumingPriority,
       .prompt = keys_,
       .max_tokens = max_tokens_ - resolved_.generated_size(),
       .conversation_id = resolved_.conversation_id(),
       .routing_hint = caller_.routing_hint,
       .avoid = lost_workers_,
       .needs = {.context = ContextNeeded(), .capabilities = CapabilitiesNeededBy(resolved_)},
       .on_lease = [self](auto lease) { self->Run(std::move(lease)); }});
  // The next step may be running already. Taking the request back is what makes it ours again.
  stream_->OnAbort([weak = weak_from_this(), ticket] {
    const std::shared_ptr<Generation> waiting = weak.lock();
    if (waiting != nullptr && waiting->path_.fleet.Withdraw(ticket)) {
      waiting->Fail(waiting->stream_->aborted());
    }
  });
}

Status Generation::NoWorker() const {
  if (!last_error_.ok()) return last_error_;
  const std::vector<std::string_view> fields = FieldsThatNeed(CapabilitiesNeededBy(resolved_));
  return Unavailable("no worker can serve: it takes one that holds {} tokens{}{}", ContextNeeded(),
                     fields.empty() ? "" : " and honours ", fmt::join(fields, ", "));
}

void Generation::Run(std::optional<Fleet::Lease> lease) {
  if (!lease) return Fail(NoWorker());
  lease_ = std::move(lease);
  const int room = lease_->worker->description.max_context() - resolved_.prompt_size();
  resolved_.set_max_tokens(std::min(max_tokens_, room));
  // Once a reply has begun, its own prompt would pass for an earlier turn.
  if (!started_) resolved_.set_earlier_turns(lease_->assignment.placement.earlier_turns);
  out_of_quota_ = false;
  computed_tokens_ = 0;
  prefilled_ = false;
  pass_->LeaveQueue();
  finish_.set_worker(lease_->worker->address);
  AddPlacementHints(*lease_, resolved_);
  resolved_.set_age_ms(absl::ToInt64Milliseconds(absl::Now() - arrived_at_));
  if (is_audited_ && unaudited_.worker != lease_->worker) {
    AuditLatestPart();
    unaudited_.worker = lease_->worker;
    unaudited_.sent = resolved_;
    unaudited_.sent_at = absl::Now();
    unaudited_.recall_unix_ms = lease_->worker->recall_unix_ms;
  }

  const std::shared_ptr<Generation> self = shared_from_this();
  const std::shared_ptr<WorkerClient> client = lease_->worker->client;
  const WorkerClient::CallId call = client->Generate(
      resolved_, absl::InfiniteDuration(),
      {.on_message = [self](const auto& message) { return self->OnMessage(message); },
       .on_end = [self](const Status& status) { self->OnEnd(status); }});
  stream_->OnAbort([client, call] { client->Cancel(call); });
}

bool Generation::OnMessage(const v1::WorkerGenerateResponse& message) {
  if (closed_) return true;
  if (message.has_admitted()) OnAdmitted(message.admitted().cached_tokens());
  if (message.has_picked()) OnPicked(message.picked());
  if (message.finished().has_record()) {
    path_.fleet.Record(lease_->worker->id, message.finished().record());
  }
  const bool worker_would_go_on = reply_->ended_at_stop_string();
  if (worker_would_go_on || (message.has_finished() && IsDone())) Complete();
  return !worker_would_go_on && !out_of_quota_;
}

void Generation::OnAdmitted(int cached_tokens) {
  computed_tokens_ = resolved_.prompt_size() + resolved_.generated_size() - cached_tokens;
  if (std::exchange(started_, true)) return;
  finish_.set_cached_tokens(cached_tokens);
  admitted_at_ = absl::Now();
  const absl::Duration queued = *admitted_at_ - arrived_at_;
  finish_.mutable_timings()->set_queue_ms(absl::ToDoubleMilliseconds(queued));
  latencies_.ObserveQueueTime(queued);

  v1::GenerateResponse response;
  v1::Start& start = *response.mutable_start() = std::move(start_);
  start.set_request_id(id_);
  start.set_prompt_tokens(finish_.prompt_tokens());
  start.set_cached_tokens(cached_tokens);
  start.set_seed(resolved_.sampling().seed());
  start.set_fingerprint(target_.fingerprint);
  start.set_model(target_.name);
  stream_->Write(std::move(response));
  if (request_.has_prompt_logprobs() && !errand_.continuation) {
    scores_->WriteFirst(resolved_.prompt(0));
  }
}

void Generation::OnPicked(const v1::WorkerGenerateResponse::Picked& picked) {
  v1::GenerateResponse response;
  v1::Delta& delta = *response.mutable_delta();
  for (int i = scores_ ? scores_->Write(picked.tokens()) : 0;
       i < picked.tokens_size() && !reply_->complete(); ++i) {
    const v1::GeneratedToken& token = picked.tokens(i);
    reply_->Append(token, delta);
    if (is_audited_) unaudited_.picks.push_back({token.id(), token.logits_hash()});
  }
  unaudited_.foreign_kv |= picked.foreign_kv();
  const int tokens = delta.token_ids_size();
  if (tokens == 0 || errand_.check) return;
  stream_->Write(std::move(response));

  const absl::Time now = absl::Now();
  if (last_token_at_) {
    latencies_.ObserveTimeBetweenTokens((now - *last_token_at_) / tokens);
  } else {
    first_token_at_ = now;
    latencies_.ObserveTimeToFirstToken(now - arrived_at_);
    finish_.mutable_timings()->set_first_token_ms(absl::ToDoubleMilliseconds(now - arrived_at_));
  }
  last_token_at_ = now;
  computed_tokens_ += tokens;
  out_of_quota_ = !pass_->Spend(tokens, Remainder(), now);
  if (!std::exchange(prefilled_, true)) path_.fleet.Prefilled(*lease_);
}

void Generation::OnEnd(const Status& status) {
  if (closed_) return;
  if (const Status aborted = stream_->aborted(); !aborted.ok()) return Fail(aborted);
  if (IsDone()) return Complete();
  if (out_of_quota_) return Pause();
  if (ContextNeeded() <= lease_->worker->description.max_context()) {
    return IsWorthMoving(status) ? Move(status) : Fail(status);
  }
  // The reply has outgrown this worker, and goes on where there is room.
  last_error_ = OkStatus();
  ReleaseLease();
  Enqueue();
}

void Generation::Pause() {
  ReleaseLease();
  const std::shared_ptr<Generation> self = shared_from_this();
  const Quotas::Ticket ticket = pass_->Pause(Remainder(), [self] { self->Enqueue(); });
  stream_->OnAbort([weak = weak_from_this(), ticket] {
    const std::shared_ptr<Generation> paused = weak.lock();
    if (paused != nullptr && paused->path_.quotas.Withdraw(ticket)) {
      paused->Fail(paused->stream_->aborted());
    }
  });
}

void Generation::Move(const Status& status) {
  const std::shared_ptr<const RemoteWorker> worker = lease_->worker;
  const std::string_view reason = status.ok() ? "it ended the reply early" : MessageOf(status);
  const bool is_full = absl::IsResourceExhausted(status);
  last_error_ = is_full ? WithRetryDelay(status, absl::Seconds(1))
                        : Unavailable("lost the worker {}: {}", worker->address, reason);
  // A request that brings its worker down must not be passed round the fleet.
  if (!is_full && !worker->draining && ++failures_ > path_.options.max_failovers) {
    return Fail(WithContext(last_error_, fmt::format("gave up after {} workers", failures_)));
  }
  LogWarning("moving a request", {{"request_id", id_},
                                  {"trace_id", caller_.trace_id},
                                  {"worker", worker->address},
                                  {"reason", reason}});
  path_.metrics.CountFailover();
  lost_workers_.push_back(worker->id);
  ReleaseLease();
  Enqueue();
}

void Generation::Complete() {
  const std::shared_ptr<const RemoteWorker> worker = lease_->worker;
  ReplyOutcome outcome = reply_->Finish(finish_);
  errand_.check ? errand_.check->Conclude(outcome) : IssueReceipt(std::move(outcome));
  if (request_.has_prompt_logprobs()) finish_.set_prompt_digest(scores_->Digest());
  if (!prefilled_) path_.fleet.Prefilled(*lease_);
  finish_.set_failovers(static_cast<int>(lost_workers_.size()));
  finish_.mutable_timings()->set_total_ms(absl::ToDoubleMilliseconds(absl::Now() - arrived_at_));
  Close(stream_->aborted());
  v1::GenerateResponse response;
  *response.mutable_finish() = finish_;
  stream_->Write(std::move(response));

  AuditLatestPart();
  if (max_tokens_ == 0) return;
  // What follows a call of tools is not a user's message, and cannot be foreseen.
  if (!path_.options.warm_ahead || !request_.has_chat() || finish_.reason() == "tool_calls") return;
  if (request_.chat().continue_final_message() || request_.truncate_prompt_tokens() != 0) return;
  v1::Message& answer = *request_.mutable_chat()->add_messages();
  answer.set_role("assistant");
  answer.set_content(reply_->text());
  resolved_.mutable_generated()->Assign(reply_->ids().begin(), reply_->ids().end());
  path_.warmer.Consider({.tenant = caller_.tenant,
                         .model = target_.model,
                         .worker = worker,
                         .arrived_at = arrived_at_,
                         .sent = std::move(resolved_),
                         .chat = std::move(*request_.mutable_chat()),
                         .template_date = date_});
}

void Generation::IssueReceipt(ReplyOutcome outcome) {
  const bool is_logged = path_.receipts.enabled() && !resolved_.memory_only() && max_tokens_ > 0;
  if (!is_logged && !request_.receipt()) return;
  Receipt receipt = {.request_id = id_,
                     .model = target_.name,
                     .fingerprint = target_.fingerprint,
                     .adapter_hash = target_.adapter,
                     .request = resolved_,
                     .reading = std::move(reading_),
                     .reply = std::move(outcome)};
  receipt.request.set_max_tokens(max_tokens_);
  std::string text = WriteReceipt(receipt);
  if (request_.receipt()) finish_.set_receipt(text);
  if (is_logged) path_.receipts.Append(*caller_.tenant, arrived_at_, std::move(text));
}

void Generation::AuditLatestPart() {
  Auditor::Reply part = std::exchange(unaudited_, {});
  if (!part.picks.empty()) path_.auditor.Audit(std::move(part));
}

void Generation::Fail(const Status& error) {
  Close(error);
  stream_->Fail(error);
}

void Generation::ReleaseLease() {
  if (lease_) path_.fleet.Release(*std::exchange(lease_, std::nullopt), computed_tokens_);
}

void Generation::Close(const Status& outcome) {
  closed_ = true;
  pass_.reset();
  ReleaseLease();
  const bool replies = reply_ && !errand_.check;
  const Metrics::Usage usage = {
      .prompt_tokens = started_ ? BilledPromptTokens() : 0,
      .cached_tokens = caller_.siblings.shares_prompt ? 0 : finish_.cached_tokens(),
      .completion_tokens = replies ? std::ssize(reply_->ids()) : 0};
  path_.log.Note({.caller = caller_,
                  .outcome = outcome,
                  .id = id_,
                  .asked_model = request_.model(),
                  .user = request_.user(),
                  .conversation_id = request_.conversation_id(),
                  .choice_index = request_.choice_index(),
                  .model = target_.name,
                  .fingerprint = target_.fingerprint,
                  .worker = finish_.worker(),
                  .finish_reason = finish_.reason(),
                  .failovers = static_cast<int>(lost_workers_.size()),
                  .usage = usage,
                  .arrived_at = arrived_at_,
                  .admitted_at = admitted_at_,
                  .first_token_at = first_token_at_,
                  .ended_at = absl::Now()});
}

}  // namespace reprise
