#include <algorithm>
#include <random>

#include "cli/child_process.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "cli/unique_name.h"
#include "common/flags/flag_set.h"

namespace reprise::cli {
namespace {

using Requests = std::vector<v1::GenerateRequest>;
using Replies = std::vector<Reply>;

constexpr int kVerifyReplyTokens = 16;

// Rows are shown as they come, so the columns have fixed widths.
std::string VerifyRow(std::string_view run, const auto& requests, const auto& cached,
                      std::string_view verdict) {
  return fmt::format("  {:17}  {:>8}  {:>13}  {}\n", run, requests, cached, verdict);
}

// Compares a service's cached and batched answers with cold ones, for one fingerprint.
class ServiceCheck {
 public:
  ServiceCheck(const Client& client, v1::ModelInfo model, uint64_t seed)
      : client_(client), model_(std::move(model)), random_(seed) {}

  // Prints what was compared, and returns how many answers differed.
  StatusOr<int> Run() {
    Show(fmt::format("{}, fingerprint {}\n", Styled(Style::kBold, EscapeControls(model_.name())),
                     EscapeControls(model_.fingerprint())));
    const Requests firsts = FirstTurns();
    if (firsts.empty()) return FailedPrecondition("the context is too short to test");
    Show(Styled(Style::kDim,
                VerifyRow("run", "requests", "cached tokens", "against cold and alone")));
    ASSIGN_OR_RETURN(const Replies cold, OneByOne(Bypassing(firsts)));
    ASSIGN_OR_RETURN(const Replies filling, OneByOne(firsts));
    Compare("filling the cache", filling, cold);
    ASSIGN_OR_RETURN(const Replies warm, OneByOne(firsts));
    Compare("warm", warm, cold);
    ASSIGN_OR_RETURN(const Replies batched, client_.GenerateAll(Bypassing(firsts)));
    Compare("batched, cold", batched, cold);
    ASSIGN_OR_RETURN(const Replies batched_warm, client_.GenerateAll(firsts));
    Compare("batched, warm", batched_warm, cold);

    const Requests seconds = SecondTurns(firsts, cold);
    ASSIGN_OR_RETURN(const Replies second_cold, OneByOne(Bypassing(seconds)));
    ASSIGN_OR_RETURN(const Replies second_warm, OneByOne(seconds));
    Compare("second turn, warm", second_warm, second_cold);
    RETURN_IF_ERROR(CheckConstrained(firsts));

    Show(differences_);
    if (cached_tokens_ == 0) {
      Show(Styled(Style::kYellow, "No request hit the prefix cache, so it was not tested.\n"));
    }
    return different_;
  }

 private:
  static Status SkipConstrained(std::string_view why) {
    Show(Styled(Style::kYellow, fmt::format("Constrained replies were not tested: {}.\n", why)));
    return OkStatus();
  }

  Status CheckConstrained(const Requests& free) {
    if (!model_.accepts_text()) return SkipConstrained("the model has no tokenizer");
    Requests requests = free;
    for (v1::GenerateRequest& request : requests) {
      request.set_ignore_eos(false);
      request.mutable_constraint()->set_regex("([a-m]{1,4}[0-9] ){40}");
    }
    const StatusOr<Replies> cold = OneByOne(Bypassing(requests));
    const auto says = [&](std::string_view words) {
      return MessageOf(cold.status()).find(words) != std::string::npos;
    };
    if (absl::IsInvalidArgument(cold.status()) && says("leaves no id that could end a reply")) {
      return SkipConstrained("the model has no stop id");
    }
    if (absl::IsUnavailable(cold.status()) && says("and honours constraint")) {
      // A service that has lost all of its workers says the same.
      RETURN_IF_ERROR(client_.Generate(free.back()).status());
      return SkipConstrained("no worker takes a constraint");
    }
    RETURN_IF_ERROR(cold.status());
    ASSIGN_OR_RETURN(const Replies batched, client_.GenerateAll(requests));
    Compare("constrained", batched, *cold);
    return OkStatus();
  }

  void AddRandomTokens(v1::GenerateRequest& request, int count) {
    for (int i = 0; i < count; ++i) {
      request.mutable_tokens()->add_ids(static_cast<TokenId>(random_() % model_.vocabulary()));
    }
  }

  // Greedy and seeded, with lengths around the grid. One is so placed that its reply completes a
  // chunk, and its second turn therefore reuses rows that decoding wrote.
  Requests FirstTurns() {
    const int chunk = model_.chunk_tokens();
    const std::string salt = UniqueName("verify");
    Requests requests;
    for (const int length : {1, chunk - 1, chunk, chunk + 1, 3 * chunk - kVerifyReplyTokens / 2}) {
      if (length < 1 || length + 3 * kVerifyReplyTokens > model_.max_context()) continue;
      for (const float temperature : {0.0F, 1.0F}) {
        v1::GenerateRequest& request = requests.emplace_back();
        request.set_model(model_.name());
        request.set_fingerprint(model_.fingerprint());
        request.set_cache_salt(salt);
        request.set_max_tokens(kVerifyReplyTokens);
        request.set_ignore_eos(true);
        request.mutable_sampling()->set_temperature(temperature);
        request.mutable_sampling()->set_seed(random_());
        AddRandomTokens(request, length);
      }
    }
    return requests;
  }

  Requests SecondTurns(Requests requests, const Replies& replies) {
    for (size_t i = 0; i < requests.size(); ++i) {
      for (const TokenId id : replies[i].tokens) requests[i].mutable_tokens()->add_ids(id);
      AddRandomTokens(requests[i], kVerifyReplyTokens);
    }
    return requests;
  }

  static Requests Bypassing(Requests requests) {
    for (v1::GenerateRequest& request : requests) request.set_bypass_cache(true);
    return requests;
  }

  StatusOr<Replies> OneByOne(const Requests& requests) const {
    Replies replies;
    for (const v1::GenerateRequest& request : requests) {
      ASSIGN_OR_RETURN(replies.emplace_back(), client_.Generate(request));
    }
    return replies;
  }

  void Compare(std::string_view run, const Replies& replies, const Replies& cold) {
    int different = 0;
    int64_t cached = 0;
    for (size_t i = 0; i < replies.size(); ++i) {
      const v1::Finish& finish = replies[i].finish;
      cached += finish.cached_tokens();
      if (replies[i].HasSameBits(cold[i])) continue;
      ++different;
      differences_ += fmt::format(
          "  {}: a prompt of {} tokens, {} cached, gave {} on {}; cold it gave {} on {}\n", run,
          finish.prompt_tokens(), finish.cached_tokens(), ShortHash(finish.digest()),
          EscapeControls(finish.worker()), ShortHash(cold[i].finish.digest()),
          EscapeControls(cold[i].finish.worker()));
    }
    Show(VerifyRow(run, std::ssize(replies), cached,
                   different == 0 ? Styled(Style::kGreen, "equal")
                                  : Styled(Style::kRed, fmt::format("{} DIFFER", different))));
    different_ += different;
    cached_tokens_ += cached;
  }

  const Client& client_;
  const v1::ModelInfo model_;
  std::mt19937_64 random_;
  std::string differences_;
  int different_ = 0;
  int64_t cached_tokens_ = 0;
};

bool NamesModel(const std::string& argument) {
  return argument == "--model" || argument.starts_with("--model=");
}

}  // namespace

Status RunVerify(Arguments arguments) {
  if (std::ranges::any_of(arguments, NamesModel)) {
    CommandLine worker = {"reprise-worker", {"verify"}};
    worker.arguments.insert(worker.arguments.end(), arguments.begin(), arguments.end());
    return Execute(worker);
  }

  uint64_t seed = 1;
  ConnectionOptions connection;
  FlagSet flags(
      "reprise verify",
      "Sends the same requests to a running service cold, warm and batched, for each model,\n"
      "and exits with 1 if any digest differs.\n\n"
      "With --model MODEL it needs no service: it loads the model and compares runs down to\n"
      "their KV rows. See 'reprise verify --model MODEL --help'.");
  flags.Add("seed", &seed, "Chooses the prompts");
  AddConnectionFlags(flags, &connection);
  flags.ParseOrExit(arguments);

  ASSIGN_OR_RETURN(const auto client, Client::Connect(connection));
  ASSIGN_OR_RETURN(const std::vector<v1::ModelInfo> models, client->ListModels());
  int different = 0;
  for (const v1::ModelInfo& model : models) {
    if (!model.alias_of().empty()) continue;
    ASSIGN_OR_RETURN(const int count, ServiceCheck(*client, model, seed).Run());
    different += count;
  }
  if (different > 0) return DataLoss("answers that differ from their cold run: {}", different);
  Show(Styled(Style::kGreen, "✓ Every answer equals its cold run, bit for bit.") + "\n");
  return OkStatus();
}

}  // namespace reprise::cli
