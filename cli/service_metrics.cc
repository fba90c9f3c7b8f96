#include "cli/service_metrics.h"

#include <map>
#include <sstream>

#include "absl/time/clock.h"
#include "common/base/status.h"

namespace reprise::cli {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(2);

// The text format wants all the samples of a metric together, under one description.
struct Family {
  std::string description;
  std::string samples;
};

void AddWorker(const std::string& page, size_t index, std::map<std::string, Family>& families) {
  std::istringstream lines(page);
  Family* family = nullptr;
  bool is_new = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) {
      std::string mark, keyword, name;
      std::istringstream(line) >> mark >> keyword >> name;
      Family* const named = &families[name];
      if (std::exchange(family, named) != named) is_new = named->description.empty();
      if (is_new) family->description += line + '\n';
    } else if (const size_t end = line.find_first_of("{ "); family && end != std::string::npos) {
      line.replace(end, 1, fmt::format("{{worker=\"{}\"{}", index, line[end] == '{' ? "," : "} "));
      family->samples += line + '\n';
    }
  }
}

}  // namespace

void ServiceMetrics::SetChild(size_t place, std::shared_ptr<net::StatusAsker> child) {
  const absl::MutexLock lock(&mutex_);
  children_[place] = std::move(child);
}

std::vector<std::string> ServiceMetrics::Gather(bool with_workers) const {
  std::vector<std::shared_ptr<net::StatusAsker>> children;
  {
    const absl::MutexLock lock(&mutex_);
    children.assign(with_workers ? children_.begin() : children_.end() - 1, children_.end());
  }
  for (std::shared_ptr<net::StatusAsker>& child : children) {
    if (child != nullptr && !child->RequestMetrics()) child = nullptr;
  }
  const absl::Time deadline = absl::Now() + kAnswerTime;
  std::vector<std::string> pages;
  pages.reserve(children.size());
  for (const std::shared_ptr<net::StatusAsker>& child : children) {
    pages.push_back(child != nullptr ? child->AwaitMetrics(deadline).value_or("") : "");
  }
  return pages;
}

std::string ServiceMetrics::Text() const {
  const std::vector<std::string> pages = Gather(/*with_workers=*/true);
  std::map<std::string, Family> families;
  for (size_t index = 0; index + 1 < pages.size(); ++index)
    AddWorker(pages[index], index, families);
  std::string text = pages.back();
  for (const auto& [name, family] : families) text += family.description + family.samples;
  return text;
}

bool ServiceMetrics::IsReady() const {
  const std::string page = Gather(/*with_workers=*/false).back();
  return page.find("\nreprise_scheduler_ready 1") != std::string::npos;
}

}  // namespace reprise::cli
