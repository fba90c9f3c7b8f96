#include "worker/tiers/record_codec.h"

#include <cstdint>
#include <cstring>

namespace reprise {
namespace {

// Followed by the tenant and the conversation's id.
struct RecordHead {
  int64_t updated_unix_ms;
  int32_t tokens;
  int32_t canonical_end;
  uint32_t tenant_bytes;
  uint32_t id_bytes;
};

}  // namespace

std::string EncodeRecords(const ConversationRecords& records) {
  std::string bytes;
  records.ForEach([&](const TurnRecord& record) {
    const RecordHead head = {absl::ToUnixMillis(record.updated), record.tokens,
                             record.canonical_end, static_cast<uint32_t>(record.tenant.size()),
                             static_cast<uint32_t>(record.conversation_id.size())};
    bytes.append(reinterpret_cast<const char*>(&head), sizeof head);
    bytes.append(record.tenant).append(record.conversation_id);
  });
  return bytes;
}

std::vector<TurnRecord> DecodeRecords(std::string_view bytes) {
  std::vector<TurnRecord> records;
  for (RecordHead head{}; bytes.size() >= sizeof head;) {
    std::memcpy(&head, bytes.data(), sizeof head);
    bytes.remove_prefix(sizeof head);
    const size_t name_bytes = size_t{head.tenant_bytes} + head.id_bytes;
    if (name_bytes > bytes.size()) break;
    records.push_back(
        {.tenant = std::string(bytes.substr(0, head.tenant_bytes)),
         .conversation_id = std::string(bytes.substr(head.tenant_bytes, head.id_bytes)),
         .tokens = head.tokens,
         .canonical_end = head.canonical_end,
         .updated = absl::FromUnixMillis(head.updated_unix_ms)});
    bytes.remove_prefix(name_bytes);
  }
  return records;
}

}  // namespace reprise
