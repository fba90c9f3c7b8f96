#include "common/flags/flag_set.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include "common/base/escape.h"
#include "common/base/log.h"
#include "common/flags/vllm_flags.h"

namespace reprise {
namespace {

constexpr size_t kHelpWidth = 100;
constexpr size_t kHelpIndent = 32;

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != to[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

std::string Translate(const VllmFlag& flag, std::span<const std::string_view> names_here) {
  if (flag.ours.empty()) return fmt::format("it is vLLM's, and in Reprise {}", flag.remark);
  return fmt::format("it is vLLM's, and Reprise's{} is --{}{}{}",
                     std::ranges::count(names_here, flag.ours) > 0 ? "" : ", in another command,",
                     flag.ours, flag.remark.empty() ? "" : ", which ", flag.remark);
}

// One entry of the help: the term, and its description wrapped in a column to the right.
std::string HelpEntry(std::string_view term, const std::string& description) {
  std::string entry;
  std::string line = fmt::format("  {}", term);
  std::istringstream words(description);
  bool is_first = true;
  for (std::string word; words >> word; is_first = false) {
    if (is_first ? line.size() >= kHelpIndent : line.size() + word.size() >= kHelpWidth) {
      entry += std::exchange(line, "") + '\n';
    }
    line.resize(std::max(line.size() + 1, kHelpIndent), ' ');
    line += word;
  }
  return entry + line + '\n';
}

}  // namespace

FlagSet::FlagSet(std::string_view program, std::string_view summary)
    : program_(program), summary_(summary) {
  Add("log-level", &log_level_, "debug, info, warning or error");
  Add("log-format", &log_format_, "text, json, or auto: text on a terminal and JSON elsewhere");
  Add("version", &wants_version_, "Print the version");
  Add("help", &wants_help_, "Print this help");
  StartSection("Flags");
}

void FlagSet::AddText(std::string_view name, std::string* value, std::string_view help) {
  Add(name, value, help);
  flags_.back().may_be_empty = true;
}

void FlagSet::AddPositional(std::string_view name, std::string* value, std::string_view help) {
  positionals_.push_back({std::string(name), std::string(help), value});
}

void FlagSet::AddOptionalPositional(std::string_view name, std::string* value,
                                    std::string_view help) {
  positionals_.push_back({fmt::format("[{}]", name), std::string(help), value, true});
}

void FlagSet::Include(FlagSet& other, std::initializer_list<std::string_view> except) {
  for (const Flag& theirs : other.flags_) {
    if (std::ranges::find(except, theirs.name) != except.end()) continue;
    const auto forward = [&other, name = theirs.name](std::string_view text) {
      return Set(*other.Find(name), text);
    };
    if (Flag* ours = Find(theirs.name)) {
      ours->set = [set = ours->set, forward](std::string_view text) {
        RETURN_IF_ERROR(set(text));
        return forward(text);
      };
    } else {
      flags_.emplace_back(theirs).set = forward;
    }
  }
}

Status FlagSet::Parse(std::span<const std::string> arguments) {
  auto positional = positionals_.begin();
  bool flags_ended = false;
  while (!arguments.empty()) {
    const std::string& argument = arguments.front();
    if (!flags_ended && argument == "--") {
      flags_ended = true;
    } else if (!flags_ended && argument.size() > 1 && argument.front() == '-') {
      RETURN_IF_ERROR(TakeFlag(arguments));
      continue;
    } else if (positional != positionals_.end()) {
      *(positional++)->value = argument;
    } else {
      // As in `vllm serve MODEL`.
      const bool lacks_model = Find("model") != nullptr && !WasGiven("model");
      return InvalidArgument("unexpected argument '{}'{}", argument,
                             lacks_model ? "; a model is given with --model" : "");
    }
    arguments = arguments.subspan(1);
  }
  if (wants_help_ || wants_version_) return OkStatus();
  for (const Positional& each : positionals_) {
    if (each.value->empty() && !each.is_optional)
      return InvalidArgument("{} is missing", each.name);
  }
  return OkStatus();
}

Status FlagSet::TakeFlag(std::span<const std::string>& arguments) {
  const std::string_view argument =
      arguments.front() == "-h" ? "--help" : std::string_view(arguments.front());
  arguments = arguments.subspan(1);
  const size_t equals = argument.find('=');
  const std::string_view spelling = argument.substr(0, equals);
  Flag* flag = spelling.starts_with("--") ? Find(spelling.substr(2)) : nullptr;

  std::string_view value;
  if (flag == nullptr) {
    flag = spelling.starts_with("--no-") ? Find(spelling.substr(5)) : nullptr;
    if (flag == nullptr || !flag->placeholder.empty()) return UnknownFlag(spelling);
    if (spelling != argument) return InvalidArgument("{} takes no value", spelling);
    value = "false";
  } else if (spelling != argument) {
    value = argument.substr(equals + 1);
  } else if (!arguments.empty() &&
             (flag->placeholder.empty() ? arguments[0] == "true" || arguments[0] == "false"
                                        : !arguments[0].starts_with("--"))) {
    value = arguments.front();
    arguments = arguments.subspan(1);
  } else if (flag->placeholder.empty()) {
    value = "true";
  } else {
    return InvalidArgument("{} needs a value", spelling);
  }
  return WithContext(Set(*flag, value), fmt::format("--{} cannot be '{}'", flag->name, value));
}

void FlagSet::ParseOrExit(std::span<const std::string> arguments) {
  Status status = Parse(arguments);
  if (status.ok() && (wants_help_ || wants_version_)) {
    fmt::print("{}", wants_help_ ? Help() : fmt::format("{} {}\n", program_, Version()));
    std::exit(0);
  }
  if (status.ok()) status = ConfigureLogs(program_, log_level_, log_format_);
  if (!status.ok()) ExitWithUsageError(MessageOf(status));
}

void FlagSet::ParseOrExit(int argc, char** argv) {
  ParseOrExit(std::vector<std::string>(argv + 1, argv + argc));
}

void FlagSet::ExitWithUsageError(std::string_view message) const {
  fmt::print(stderr, "{0}: {1}\nSee '{0} --help'.\n", program_, EscapeControls(message));
  std::exit(2);
}

bool FlagSet::WasGiven(std::string_view name) const {
  const auto flag = std::ranges::find(flags_, name, &Flag::name);
  return flag != flags_.end() && flag->given.has_value();
}

std::vector<std::string> FlagSet::GivenArguments() const {
  std::vector<std::string> arguments;
  for (const Flag& flag : flags_) {
    if (flag.given) arguments.push_back(fmt::format("--{}={}", flag.name, *flag.given));
  }
  return arguments;
}

std::string FlagSet::Help() const {
  std::string help = fmt::format("Usage: {} [FLAGS]", program_);
  for (const Positional& each : positionals_) help += " " + each.name;
  help += fmt::format("\n\n{}\n", summary_);
  if (!positionals_.empty()) help += '\n';
  for (const Positional& each : positionals_) help += HelpEntry(each.name, each.help);

  std::vector<std::string_view> sections;
  for (const Flag& flag : flags_) {
    if (std::ranges::count(sections, flag.section) == 0) sections.push_back(flag.section);
  }
  // The general flags were added first, and interest a reader least.
  std::ranges::rotate(sections, sections.begin() + 1);
  for (const std::string_view section : sections) {
    help += fmt::format("\n{}:\n", section);
    for (const Flag& flag : flags_) {
      if (flag.section != section) continue;
      const bool shows_default = !flag.default_text.empty() && flag.default_text != "false";
      help +=
          HelpEntry(fmt::format("--{} {}", flag.name, flag.placeholder),
                    shows_default ? fmt::format("{} (default: {})", flag.help, flag.default_text)
                                  : flag.help);
    }
  }
  return help;
}

std::string FlagSet::Expectation(std::string_view placeholder) {
  if (placeholder.empty()) return "expected true or false";
  if (placeholder == "N") return "expected a whole number in range";
  return placeholder == "X" ? "expected a number" : "the value is not understood";
}

Status FlagSet::Set(Flag& flag, std::string_view text) {
  flag.given = text;
  RETURN_IF_ERROR(flag.set(text));
  if (!text.empty() || flag.may_be_empty) return OkStatus();
  return InvalidArgument("the value is empty, perhaps because a variable is not set");
}

FlagSet::Flag* FlagSet::Find(std::string_view name) {
  const auto flag = std::ranges::find(flags_, name, &Flag::name);
  return flag == flags_.end() ? nullptr : &*flag;
}

Status FlagSet::UnknownFlag(std::string_view spelling) const {
  std::vector<std::string_view> names;
  names.reserve(flags_.size());
  for (const Flag& flag : flags_) names.push_back(flag.name);
  const auto closest = ClosestWord(spelling.substr(spelling.starts_with("--") ? 2 : 1), names);
  // Where ours belongs to another program, a near miss of this one's is the better guess.
  const VllmFlag* const known = FindVllmFlag(spelling);
  if (known != nullptr &&
      (known->ours.empty() || !closest || std::ranges::count(names, known->ours) > 0)) {
    return InvalidArgument("unknown flag {}; {}", spelling, Translate(*known, names));
  }
  return closest ? InvalidArgument("unknown flag {}; did you mean --{}?", spelling, *closest)
                 : InvalidArgument("unknown flag {}", spelling);
}

std::optional<std::string_view> ClosestWord(std::string_view word,
                                            std::span<const std::string_view> candidates) {
  std::optional<std::string_view> closest;
  size_t limit = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string_view candidate : candidates) {
    // A part of a long name, as "port" is of "grpc-port", counts as a near miss.
    const bool is_part = word.size() > 2 && candidate.find(word) != std::string_view::npos;
    const size_t distance = std::min(EditDistance(word, candidate), is_part ? 2 : limit);
    if (distance < limit) {
      closest = candidate;
      limit = distance;
    }
  }
  return closest;
}

std::string_view Version() { return REPRISE_VERSION; }

}  // namespace reprise
