#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "common/base/status.h"
#include "common/cache/tenant_share.h"
#include "common/chat/prompt_builder.h"
#include "common/chat/template_date.h"
#include "common/text/segment_memo.h"
#include "reprise/v1/inference.pb.h"
#include "scheduler/config/options.h"
#include "scheduler/fleet/served_model.h"

namespace reprise {

Status CheckMessageCount(size_t count, int max_messages);

// Makes prompts for any model, sparing the work of tokenizing a tenant's text twice. A model
// without a tokenizer refuses with INVALID_ARGUMENT. Thread-safe.
class PromptMaker {
 public:
  PromptMaker(const RequestLimits& limits, TemplateDate date, size_t memo_bytes)
      : limits_(limits), date_(date), memo_(memo_bytes) {}

  // The day for a request with this `template_date`. It may read the clock, so ask once for each.
  StatusOr<absl::CivilDay> DateOf(std::string_view template_date) const;

  StatusOr<Prompt> FromChat(const v1::Chat& chat, absl::CivilDay date, const ServedModel& model,
                            std::string_view tenant);
  StatusOr<Prompt> FromText(std::string text, const ServedModel& model, std::string_view tenant);

  // From a request's chat, ids or text, which is moved out of it. A chat gains any answer hint. It
  // also refuses a request that would not be honoured, and gives up early on a long text that
  // cannot fit in `context`.
  StatusOr<std::pair<Prompt, ReplyPlan>> ForReply(v1::GenerateRequest& request, absl::CivilDay date,
                                                  const ServedModel& model, std::string_view tenant,
                                                  int context);

  void ForgetTenants(const TenantSet& tenants) { memo_.Forget(NamesOf(tenants)); }

 private:
  const RequestLimits limits_;
  const TemplateDate date_;
  SegmentMemo memo_;
};

}  // namespace reprise
