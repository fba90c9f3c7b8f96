#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/base/token.h"
#include "common/reply/reply_parser.h"
#include "reprise/v1/inference.pb.h"
#include "reprise/v1/worker.pb.h"
#include "scheduler/receipts/receipt.h"
#include "scheduler/request/request_path.h"

namespace reprise {

// Turns a receipt, which may come from anyone, into a request that passes the same checks as any
// other. Its reply is then assembled from a worker's picks as the original was, so whatever could
// end or change that reply is judged by the code that made it. Call the methods in order.
class ReceiptCheck {
 public:
  explicit ReceiptCheck(std::string text) : text_(std::move(text)) {}

  size_t bytes() const { return text_.size(); }

  // The part of the receipt's request that a client could send.
  StatusOr<v1::GenerateRequest> Read();
  StatusOr<Target> Select(const RequestPath& path, Fleet::Selector selector) const;
  // Adds the rest to what that request resolved to, with the reply to be checked in `generated`.
  Status Complete(const Target& target, v1::WorkerGenerateRequest& resolved) const;
  const ReplyReading& reading() const { return receipt_.reading; }
  ReplyParser MakeParser() const;

  void Conclude(const ReplyOutcome& found) { verdict_ = Judge(receipt_.reply, found); }
  const v1::ReplayResponse& verdict() const { return verdict_; }

 private:
  std::string text_;
  Receipt receipt_;
  v1::ReplayResponse verdict_;
};

}  // namespace reprise
