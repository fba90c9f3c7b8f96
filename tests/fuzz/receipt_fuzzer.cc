// The input is a receipt.
#include <string>

#include "scheduler/receipts/receipt.h"
#include "tests/fuzz/fuzzer.h"

namespace reprise {

void Fuzz(std::string_view input) {
  const StatusOr<Receipt> receipt = ReadReceipt(input);
  if (IsRefusal(receipt.status())) return;
  const std::string written = WriteReceipt(*receipt);
  REPRISE_CHECK(written.find('\n') == std::string::npos);
  const StatusOr<Receipt> again = ReadReceipt(written);
  REPRISE_CHECK(again.ok() && WriteReceipt(*again) == written);
}

}  // namespace reprise
