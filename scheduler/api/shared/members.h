#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/json.h"
#include "common/base/status.h"

namespace reprise::api {

// Reads one object of a request's body, and refuses by name each member that its reader never asked
// for, since nothing says that ignoring it would be harmless. Null means unset. So do false and
// empty values below the top of the body, which is how SDKs write what they have no value for.
//
// A faulty member reads as absent, and the body's first fault is reported at the end. Names must
// outlive the object, as literals do.
class Members {
 public:
  using Names = std::initializer_list<std::string_view>;
  using Reader = absl::FunctionRef<void(Members&)>;

  // `body` must be an object.
  static Status ReadBody(const Json& body, Reader read);

  // Null if it is unset. Checking the value is left to the caller.
  const Json* Take(std::string_view name);
  // For members that cannot change an answer, or that other code reads from json().
  void Allow(Names names);
  // For an option that is not implemented. `json` is the one value that asks for nothing.
  void AllowOnly(std::string_view name, std::string_view json);

  std::optional<bool> Boolean(std::string_view name);
  std::optional<int> Integer(std::string_view name, int least, int most);
  std::optional<std::string> String(std::string_view name);
  // One of `words`, or empty if it is unset.
  std::string_view Word(std::string_view name, Names words);
  std::vector<std::string> Strings(std::string_view name);
  // An object as JSON text, in which numbers keep their digits.
  std::optional<std::string> ObjectText(std::string_view name);
  // A string, or a list of objects whose texts are joined.
  std::string Text(std::string_view name, absl::FunctionRef<std::string(Members&)> read_part);

  // `read` is not called for an absent object, nor for any more of a list after a fault.
  void Object(std::string_view name, Reader read);
  void Objects(std::string_view name, Reader read);

  // Makes it a fault if one of these is unset.
  void Require(Names names);
  // `expected` ends the sentence "NAME is VALUE, and must be".
  void Reject(std::string_view name, std::string_view expected);
  // OK changes nothing.
  void Fail(const Status& fault) { fault_.Update(fault); }

  bool ok() const { return fault_.ok(); }
  const Json& json() const { return object_; }
  const std::string& path() const { return path_; }  // Such as "input[2].content[0]".
  std::string PathOf(std::string_view name) const;

 private:
  Members(const Json& object, std::string path, Status& fault)
      : object_(object), path_(std::move(path)), fault_(fault) {}

  static void Read(const Json& object, std::string path, Status& fault, Reader read);

  const Json& object_;
  const std::string path_;
  Status& fault_;
  std::vector<std::string_view> known_;
};

}  // namespace reprise::api
