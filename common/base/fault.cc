#include "common/base/fault.h"

#include "absl/strings/cord.h"

namespace reprise {
namespace {

constexpr char kReasonPayload[] = "reprise/reason";
constexpr char kFieldPayload[] = "reprise/field";

}  // namespace

Status WithReason(Status error, Reason reason) {
  error.SetPayload(kReasonPayload, absl::Cord(std::string(1, static_cast<char>(reason))));
  return error;
}

Status WithField(Status error, std::string_view field) {
  constexpr std::string_view kPathCharacters = "abcdefghijklmnopqrstuvwxyz0123456789_.[]";
  if (!field.empty() && field.find_first_not_of(kPathCharacters) == std::string_view::npos) {
    error.SetPayload(kFieldPayload, absl::Cord(std::string(field)));
  }
  return error;
}

std::optional<Reason> ReasonOf(const Status& error) {
  const auto payload = error.GetPayload(kReasonPayload);
  if (!payload) return std::nullopt;
  return static_cast<Reason>((*payload)[0]);
}

std::optional<std::string> FieldOf(const Status& error) {
  const auto payload = error.GetPayload(kFieldPayload);
  if (!payload) return std::nullopt;
  return std::string(*payload);
}

Status WithinField(std::string_view path, const Status& error) {
  Status whole(error.code(), fmt::format("{}.{}", path, MessageOf(error)));
  const std::optional<std::string> field = FieldOf(error);
  if (!field) return whole;
  return WithField(std::move(whole), fmt::format("{}.{}", path, *field));
}

}  // namespace reprise
