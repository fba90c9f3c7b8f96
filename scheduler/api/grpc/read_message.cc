#include "scheduler/api/grpc/read_message.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>

#include <cstdint>
#include <string>
#include <vector>

namespace reprise {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The low three bits of a tag. Groups, which are the rest, are not part of proto3.
enum class WireType { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

Status Malformed(const Descriptor& type) {
  return InvalidArgument("the request holds a {} that is not valid protobuf",
                         std::string(type.name()));
}

// Walks the encoding, and builds nothing.
Status CountFields(std::string_view bytes, const Descriptor& type, int& count) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  while (input.CurrentPosition() < std::ssize(bytes)) {
    const uint32_t tag = input.ReadTag();
    const auto number = static_cast<int>(tag >> 3);
    if (number == 0) return Malformed(type);
    const FieldDescriptor* const field = type.FindFieldByNumber(number);
    if (++count > kMaxMessageFields) {
      return InvalidArgument("{} brings the request to more than {} fields",
                             field != nullptr ? std::string(field->name())
                                              : fmt::format("the unknown field {}", number),
                             kMaxMessageFields);
    }

    bool is_whole = false;
    uint64_t value = 0;
    switch (static_cast<WireType>(tag & 7)) {
      case WireType::kVarint:
        is_whole = input.ReadVarint64(&value);
        break;
      case WireType::kFixed64:
        is_whole = input.Skip(8);
        break;
      case WireType::kFixed32:
        is_whole = input.Skip(4);
        break;
      case WireType::kSized:
        is_whole = input.ReadVarint64(&value) && value <= bytes.size() &&
                   input.Skip(static_cast<int>(value));
        if (is_whole && field != nullptr && field->message_type() != nullptr) {
          const std::string_view inner = bytes.substr(input.CurrentPosition() - value, value);
          RETURN_IF_ERROR(CountFields(inner, *field->message_type(), count));
        }
        break;
    }
    if (!is_whole) return Malformed(type);
  }
  return OkStatus();
}

// Protobuf sets aside a field that it does not know, or that has another type than it knows. A
// newer client's option would then be ignored.
Status RefuseUnknownFields(const google::protobuf::Message& message, const std::string& path) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return InvalidArgument("{} has the unknown field {}; the service may be older than its client",
                           path, unknown.field(0).number());
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_map()) continue;
    const std::string name = path + "." + std::string(field->name());
    if (!field->is_repeated()) {
      RETURN_IF_ERROR(RefuseUnknownFields(reflection.GetMessage(message, field), name));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      RETURN_IF_ERROR(RefuseUnknownFields(reflection.GetRepeatedMessage(message, field, i),
                                          fmt::format("{}[{}]", name, i)));
    }
  }
  return OkStatus();
}

}  // namespace

Status ReadMessage(std::string_view bytes, google::protobuf::Message& message) {
  const Descriptor& type = *message.GetDescriptor();
  int fields = 0;
  RETURN_IF_ERROR(CountFields(bytes, type, fields));
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return InvalidArgument("the {} is not valid protobuf, or has a string that is not UTF-8",
                           std::string(type.name()));
  }
  return RefuseUnknownFields(message, std::string(type.name()));
}

}  // namespace reprise
