#include "scheduler/request/span_exporter.h"

#include <curl/curl.h>
#include <pthread.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "common/base/log.h"
#include "scheduler/request/otlp.h"

namespace reprise {
namespace {

constexpr absl::Duration kBatchPeriod = absl::Milliseconds(500);
constexpr size_t kMostHeldSpans = 16384;  // About 3 MiB.
constexpr long kPostSeconds = 5;

std::string TracesUrl(const std::string& endpoint) {
  if (endpoint.empty()) return "";
  const size_t path = endpoint.find('/', endpoint.find("://") + 3);
  const bool has_path = path != std::string::npos && path + 1 < endpoint.size();
  return has_path ? endpoint : endpoint.substr(0, path) + "/v1/traces";
}

// Keeps its connection open between posts.
class Collector {
 public:
  explicit Collector(const std::string& url) {
    REPRISE_CHECK(curl_ != nullptr && headers_ != nullptr);
    curl_easy_setopt(curl_.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_.get(), CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl_.get(), CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT, kPostSeconds);
    curl_easy_setopt(
        curl_.get(), CURLOPT_WRITEFUNCTION,
        +[](char*, size_t, size_t bytes, void*) { return bytes; });
  }

  // An error does not name the URL, which may hold a password.
  Status Post(const std::string& body) {
    curl_easy_setopt(curl_.get(), CURLOPT_POSTFIELDS, body.data());
    curl_easy_setopt(curl_.get(), CURLOPT_POSTFIELDSIZE, static_cast<long>(body.size()));
    const CURLcode code = curl_easy_perform(curl_.get());
    if (code != CURLE_OK) return Unavailable("{}", curl_easy_strerror(code));
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status / 100 == 2 ? OkStatus() : Unavailable("it answered with status {}", status);
  }

 private:
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{
      curl_slist_append(nullptr, "Content-Type: application/x-protobuf"), curl_slist_free_all};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

SpanExporter::SpanExporter(const std::string& endpoint, Metrics& metrics)
    : url_(TracesUrl(endpoint)), metrics_(metrics) {
  if (url_.empty()) return;
  REPRISE_CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
  thread_ = std::jthread([this] { Run(); });
}

SpanExporter::~SpanExporter() {
  absl::MutexLock lock(&mutex_);
  stopping_ = true;
}

void SpanExporter::Add(const RequestRecord& record) {
  if (url_.empty() || !record.caller.is_sampled) return;
  std::vector<std::string> spans = EncodeSpans(record);
  absl::MutexLock lock(&mutex_);
  if (spans_.size() >= kMostHeldSpans) return metrics_.CountDroppedSpans(std::ssize(spans));
  std::ranges::move(spans, std::back_inserter(spans_));
}

void SpanExporter::Run() {
  pthread_setname_np(pthread_self(), "spans");
  Collector collector(url_);
  Status last;
  for (bool is_last_round = false; !is_last_round;) {
    std::vector<std::string> batch;
    {
      absl::MutexLock lock(&mutex_);
      is_last_round = mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kBatchPeriod);
      batch.swap(spans_);
    }
    if (batch.empty()) continue;
    const Status posted = collector.Post(EncodeExport(batch));
    if (!posted.ok()) metrics_.CountDroppedSpans(std::ssize(batch));
    if (std::exchange(last, posted) != posted && !posted.ok()) {
      LogWarning("cannot send spans to --otlp-endpoint", {{"error", posted}});
    }
  }
}

}  // namespace reprise
