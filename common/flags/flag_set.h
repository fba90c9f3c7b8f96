// Command-line flags, bound to the fields of an options struct.
#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/flags/marshalling.h"
#include "common/base/status.h"

namespace reprise {

// Accepts `--flag value` and `--flag=value`; for booleans also `--flag` and `--no-flag`. The last
// of a repeated flag wins, and `--` ends the flags. Every set has --help, --version, --log-level
// and --log-format. Not thread-safe. Bound values must outlive the set.
class FlagSet {
 public:
  // `program` is what the user types, such as "reprise chat".
  FlagSet(std::string_view program, std::string_view summary);
  FlagSet(const FlagSet&) = delete;
  FlagSet& operator=(const FlagSet&) = delete;

  // Binds `--name` to `*value`, whose present content is the default that --help shows. T is a
  // path, or anything that absl::ParseFlag reads (bool, numbers, string, a comma-separated
  // vector<string>, absl::Duration, a type with AbslParseFlag and AbslUnparseFlag), or an
  // optional of one of these, which has no default.
  //
  // An empty value is refused. It is what an unset variable expands to, and taken for the flag's
  // absence it would turn off keys or TLS.
  template <typename T>
  void Add(std::string_view name, T* value, std::string_view help) {
    flags_.push_back({.name = std::string(name),
                      .help = std::string(help),
                      .default_text = Show(*value),
                      .placeholder = Placeholder(value),
                      .section = section_,
                      .set = [value](std::string_view text) { return Read(text, value); }});
  }

  // The same for free text, which may be empty: never a file, a folder, an address or a credential.
  void AddText(std::string_view name, std::string* value, std::string_view help);

  // Binds the next argument that is not a flag. It is required if `*value` starts empty.
  void AddPositional(std::string_view name, std::string* value, std::string_view help);
  // The same for a last argument that may be left out.
  void AddOptionalPositional(std::string_view name, std::string* value, std::string_view help);

  // Heads the flags added from now on in --help.
  void StartSection(std::string_view title) { section_ = title; }

  // Also accepts the flags of `other`, less those in `except`, and hands their values to it.
  // A name that both sets have goes to both. `other` must outlive this set.
  void Include(FlagSet& other, std::initializer_list<std::string_view> except = {});

  // `arguments` leaves out the program's name. A mistake is INVALID_ARGUMENT.
  Status Parse(std::span<const std::string> arguments);

  // Parses and configures the logs. Exits with 0 after --help or --version, and 2 on a mistake.
  void ParseOrExit(std::span<const std::string> arguments);
  void ParseOrExit(int argc, char** argv);

  // Reports a mistake that only the caller can see, such as two flags that conflict. Exits with 2.
  [[noreturn]] void ExitWithUsageError(std::string_view message) const;

  bool WasGiven(std::string_view name) const;

  // The flags that were given, each as `--name=value`, for passing on to another process.
  std::vector<std::string> GivenArguments() const;

  std::string Help() const;

 private:
  struct Flag {
    std::string name;
    std::string help;
    std::string default_text;
    std::string_view placeholder;  // Empty for a boolean.
    std::string section;
    std::function<Status(std::string_view)> set;
    std::optional<std::string> given;
    bool may_be_empty = false;
  };
  struct Positional {
    std::string name;
    std::string help;
    std::string* value;
    bool is_optional = false;
  };

  template <typename T>
  static Status Read(std::string_view text, T* value) {
    std::string reason;
    if constexpr (std::is_same_v<T, std::filesystem::path>) {
      *value = text;
    } else if (!absl::ParseFlag<T>({text.data(), text.size()}, value, &reason)) {
      return InvalidArgument("{}", reason.empty() ? Expectation(Placeholder(value)) : reason);
    }
    return OkStatus();
  }
  template <typename T>
  static Status Read(std::string_view text, std::optional<T>* value) {
    return Read(text, &value->emplace());
  }

  template <typename T>
  static std::string Show(const T& value) {
    return absl::UnparseFlag<T>(value);
  }
  template <typename T>
  static std::string Show(const std::optional<T>& value) {
    return value ? Show(*value) : "";
  }
  static std::string Show(const std::filesystem::path& value) { return value; }

  template <typename T>
  static constexpr std::string_view Placeholder(const T*) {
    if (std::is_same_v<T, bool>) return "";
    if (std::is_integral_v<T>) return "N";
    if (std::is_floating_point_v<T>) return "X";
    return std::is_same_v<T, std::filesystem::path> ? "PATH" : "VALUE";
  }
  template <typename T>
  static constexpr std::string_view Placeholder(const std::optional<T>*) {
    return Placeholder(static_cast<const T*>(nullptr));
  }

  static std::string Expectation(std::string_view placeholder);
  static Status Set(Flag& flag, std::string_view text);
  Flag* Find(std::string_view name);
  Status UnknownFlag(std::string_view spelling) const;
  // Reads the flag at the front of `arguments`, and drops what it used.
  Status TakeFlag(std::span<const std::string>& arguments);

  std::string program_;
  std::string summary_;
  std::string section_ = "General";
  std::vector<Flag> flags_;
  std::vector<Positional> positionals_;
  std::string log_level_ = "info";
  std::string log_format_ = "auto";
  bool wants_help_ = false;
  bool wants_version_ = false;
};

// The candidate that `word` most likely misspells, if any is close.
std::optional<std::string_view> ClosestWord(std::string_view word,
                                            std::span<const std::string_view> candidates);

// The release, such as "0.1.0".
std::string_view Version();

}  // namespace reprise
