// All that decided a reply, and the reply. docs/reference/receipts.md specifies its JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/reply/reply_format.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"

namespace reprise {

// How a reply's tokens become text, and so where a stop string ends it.
struct ReplyReading {
  std::vector<std::string> stop;
  bool skip_special_tokens = true;
  bool continues_text = true;  // As in StreamDecoder.
  // As in ReasoningSplitter.
  ReplyFormat format;
  ReplyStart start = ReplyStart::kInAnswer;
  bool keeps_space = false;
};

struct ReplyOutcome {
  std::vector<TokenId> ids;
  // Those picked after its end, to tell that its first tokens opened no reasoning.
  std::vector<TokenId> lookahead;
  std::string reasoning;
  std::string text;           // With any tool calls as the model wrote them.
  std::string finish_reason;  // "stop" or "length". Empty if it has not ended.
  std::string digest;

  std::vector<TokenId> Picks() const;  // The ids, and then the lookahead.
};

struct Receipt {
  std::string request_id;
  std::string model;
  std::string fingerprint;
  std::string adapter_hash;  // Empty unless `model` is an adapter.
  // Of its fields, only the prompt, the sampling, the limits, the stop ids and the constraints
  // count.
  v1::WorkerGenerateRequest request;
  ReplyReading reading;
  ReplyOutcome reply;
};

// One line of JSON, with no line break.
std::string WriteReceipt(const Receipt& receipt);

// `text` may come from anyone. A member that is missing, unknown or of the wrong type is
// INVALID_ARGUMENT, by name. The ranges of values are left to the request path.
StatusOr<Receipt> ReadReceipt(std::string_view text);

// `found` is what the receipt's request gave when it was fed the picks of `claimed`, as far as they
// agreed.
v1::ReplayResponse Judge(const ReplyOutcome& claimed, const ReplyOutcome& found);

}  // namespace reprise
