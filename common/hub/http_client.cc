#include "common/hub/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/environment.h"

namespace reprise {
namespace {

CURL* NewCurl() {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  REPRISE_CHECK(kStarted == CURLE_OK);
  CURL* curl = curl_easy_init();
  REPRISE_CHECK(curl != nullptr);
  return curl;
}

// libcurl leaves these variables to its callers. Python's clients of the hub read them too.
void TrustUsersCertificates(CURL* curl) {
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto bundle = EnvironmentVariable(name)) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
    }
  }
}

const ErrorFactory& ErrorOfHttpStatus(long status) {
  if (status == 401 || status == 403) return PermissionDenied;
  if (status == 404) return NotFound;
  return status == 408 || status == 429 || status >= 500 ? Unavailable : FailedPrecondition;
}

// RateLimit lists quotas as `"api";r=0;t=55`: what remains of each, and the seconds until it is
// renewed. Every response has it, so only a quota that is spent says anything.
absl::Duration WaitForQuotas(const std::string& header) {
  absl::Duration wait;
  for (const absl::string_view quota : absl::StrSplit(header, ',')) {
    bool is_spent = false;
    int64_t seconds = 0;
    for (const absl::string_view part : absl::StrSplit(quota, ';')) {
      absl::string_view parameter = absl::StripAsciiWhitespace(part);
      is_spent |= parameter == "r=0";
      if (absl::ConsumePrefix(&parameter, "t=") && !absl::SimpleAtoi(parameter, &seconds)) break;
    }
    // The count may have been rounded down.
    if (is_spent) wait = std::max(wait, absl::Seconds(seconds) + absl::Seconds(1));
  }
  return wait;
}

}  // namespace

struct HttpClient::Transfer {
  static size_t OnHeader(char* data, size_t, size_t size, void* context) {
    Transfer& self = *static_cast<Transfer*>(context);
    const std::string line = std::string(absl::StripAsciiWhitespace({data, size}));
    if (line.starts_with("HTTP/")) {
      self.headers.clear();
    } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
      self.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
    }
    self.has_enough = line.empty() && self.headers.contains(self.enough);
    return self.has_enough ? 0 : size;
  }

  static size_t OnBody(char* data, size_t, size_t size, void* context) {
    Transfer& self = *static_cast<Transfer*>(context);
    if (self.received == 0 && !self.headers.contains("content-range")) self.offset = 0;
    self.sink_status = (*self.sink)(self.offset + self.received, {data, size});
    self.received += static_cast<int64_t>(size);
    return self.sink_status.ok() ? size : 0;
  }

  const Sink* sink = nullptr;  // Null for HEAD.
  int64_t offset = 0;
  std::string_view enough = "\n";  // No header has this name.

  HttpHeaders headers;
  bool has_enough = false;
  int64_t received = 0;
  Status sink_status;
};

HttpClient::HttpClient(std::string token, int stall_seconds)
    : token_(std::move(token)),
      stall_seconds_(stall_seconds),
      curl_(NewCurl(), curl_easy_cleanup) {}

StatusOr<HttpHeaders> HttpClient::Head(const std::string& url, std::string_view enough) {
  Transfer transfer{.enough = enough};
  RETURN_IF_ERROR(Perform(url, transfer));
  return std::move(transfer.headers);
}

Status HttpClient::Get(const std::string& url, int64_t offset, const Sink& sink) {
  Transfer transfer{.sink = &sink, .offset = offset};
  return Perform(url, transfer);
}

Status HttpClient::Perform(const std::string& url, Transfer& transfer) {
  CURL* const curl = curl_.get();
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "reprise");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{stall_seconds_});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{stall_seconds_});
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_NOBODY, transfer.sink == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &Transfer::OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  TrustUsersCertificates(curl);
  if (transfer.offset > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", transfer.offset).c_str());
  }
  if (!token_.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token_.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  asked_wait_ =
      status >= 400 ? absl::Seconds(std::max<curl_off_t>(retry_after, 0)) : absl::ZeroDuration();
  if (status == 429) {
    asked_wait_ = std::max(asked_wait_, WaitForQuotas(transfer.headers["ratelimit"]));
  }
  RETURN_IF_ERROR(transfer.sink_status);
  if (status >= 400) return ErrorOfHttpStatus(status)("{} answered with status {}", url, status);
  if (code == CURLE_OK || transfer.has_enough) return OkStatus();
  return Unavailable("cannot fetch {}: {}", url,
                     reason[0] != '\0' ? reason.data() : curl_easy_strerror(code));
}

std::string EscapeUrlSegment(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool plain = absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<uint8_t>(c));
  }
  return escaped;
}

}  // namespace reprise
