#include "scheduler/fleet/fleet.h"

#include "common/rpc/server.h"
#include "scheduler/fleet/discovery.h"
#include "scheduler/fleet/served_model.h"
#include "scheduler/tenants/fair_executor.h"
#include "tests/support/status_matchers.h"

namespace reprise {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

TEST(ConversationTable, KeepsTheNewestOfEachAndMakesRoomAtTheLargestTenant) {
  ConversationTable table(2);
  table.Put("a", "x", {.worker = 1, .updated_unix_ms = 20});
  table.Put("a", "x", {.worker = 2, .updated_unix_ms = 10});
  table.Put("b", "x", {.worker = 2});
  EXPECT_EQ(table.Find("a", "x")->worker, 1);
  EXPECT_EQ(table.Find("b", "x")->worker, 2);

  table.Put("a", "x", {.worker = 2, .updated_unix_ms = 30});
  table.Put("a", "y", {.worker = 2});
  EXPECT_EQ(table.Find("a", "x"), nullptr);
  EXPECT_NE(table.Find("b", "x"), nullptr);
  EXPECT_EQ(std::pair(table.CountOn(1), table.CountOn(2)), std::pair(0L, 2L));

  table.EraseTenant("a");
  EXPECT_EQ(table.size(), 1);
  EXPECT_EQ(table.CountOn(2), 1);
}

class FleetTest : public ::testing::Test {
 protected:
  WorkerId Join(const std::string& model, const std::string& fingerprint, int slots = 1,
                int max_context = 100) {
    v1::WorkerDescription description;
    description.set_model(model);
    description.set_fingerprint(fingerprint);
    description.set_slots(slots);
    description.set_max_context(max_context);
    const auto served = std::make_shared<ServedModel>();
    served->max_context = 1000;
    const WorkerId id =
        fleet_.Join(fmt::format("worker:{}", ++joined_), description, nullptr, served);
    fleet_.Apply(id, {});
    return id;
  }

  void Record(WorkerId worker, const std::string& conversation) {
    v1::ConversationRecord record;
    record.set_tenant("a");
    record.set_conversation_id(conversation);
    fleet_.Record(worker, record);
  }

  std::string FingerprintOf(const std::string& conversation) {
    return fleet_
        .Select({.conversation_id = conversation,
                 .tenant = "a",
                 .affinity = [&] { return StableHash(conversation); }})
        .value()
        .fingerprint;
  }

  // The worker that a request gets at once.
  WorkerId WorkerFor(Fleet::LeaseRequest request) {
    request.tenant = std::make_shared<Tenant>(Tenant{.name = "a"});
    request.prompt = std::make_shared<PromptKeys>(PromptKeys{.tokens = 1});
    WorkerId id = 0;
    request.on_lease = [&](std::optional<Fleet::Lease> lease) {
      if (!lease) return;
      id = lease->worker->id;
      fleet_.Release(*std::move(lease), 1);
    };
    fleet_.Submit(fleet_.Targets().at(0), std::move(request));
    return id;
  }

  absl::Time now_;
  Fleet fleet_{RoutingPolicy::kPrefix, 1000, [this] { return now_; }};
  int joined_ = 0;
};

TEST_F(FleetTest, SaysWhyNoModelFits) {
  EXPECT_THAT(fleet_.Select({.model = "m"}), FailsWith(StatusCode::kUnavailable, "no worker"));
  Join("m", "f1");
  const WorkerId other = Join("n", "f2");
  EXPECT_THAT(fleet_.Select({}), FailsWith(StatusCode::kInvalidArgument, "m, n"));
  EXPECT_THAT(fleet_.Select({.model = "o"}), FailsWith(StatusCode::kNotFound, "\"o\""));
  EXPECT_THAT(fleet_.Select({.model = "m", .fingerprint = "f2"}),
              FailsWith(StatusCode::kFailedPrecondition, "f2"));
  EXPECT_EQ(fleet_.Select({.fingerprint = "f2"})->name, "n");
  fleet_.Leave(other);
  EXPECT_THAT(fleet_.Select({.model = "n"}), FailsWith(StatusCode::kUnavailable, "\"n\""));
}

TEST_F(FleetTest, OffersTheModelsContextWhileAListedWorkerHasYetToReport) {
  fleet_.NoteListed({"worker:1", "worker:2", "worker:3"});
  Join("m", "f", 1, 200);
  Join("m", "f", 1, 200);
  EXPECT_EQ(fleet_.Select({})->max_context, 1000);
  fleet_.NoteListed({"worker:1", "worker:2"});
  EXPECT_EQ(fleet_.Select({})->max_context, 200);
}

TEST_F(FleetTest, OffersTheLargestContextUntilItsWorkerHasBeenUnlistedForLong) {
  const WorkerId largest = Join("m", "f", 1, 300);
  Join("m", "f", 1, 200);
  fleet_.Leave(largest);
  fleet_.NoteListed({"worker:1", "worker:2"});
  now_ += absl::Hours(9);
  fleet_.Tick();
  EXPECT_EQ(fleet_.Select({})->max_context, 300);
  fleet_.NoteListed({"worker:2"});
  for (const auto& [minutes, context] : {std::pair(59, 300), std::pair(1, 200)}) {
    now_ += absl::Minutes(minutes);
    fleet_.Tick();
    EXPECT_EQ(fleet_.Select({})->max_context, context);
  }
}

TEST(PurgeLedger, PassesOnWhatAWorkerLacksUntilItHasBeenCarriedOut) {
  const TenantTag tenant = TagOf("a");
  const absl::Time start;
  PurgeLedger ledger;
  ledger.Track(1);
  EXPECT_EQ(ledger.Order(tenant, 50, start), 50);
  EXPECT_EQ(ledger.Order(tenant, 40, start), 51) << "a clock that is behind must not hide a purge";
  EXPECT_FALSE(ledger.IsBehind(1));
  EXPECT_TRUE(ledger.TakeDue(1, start).empty()) << "the order itself is on its way";
  ledger.Report(1, tenant, 51, /*is_old=*/false, start);
  EXPECT_TRUE(ledger.TakeDue(1, start + absl::Hours(1)).empty());

  ledger.Track(2);
  const PurgeLedger::Purges due = ledger.TakeDue(2, start);
  EXPECT_THAT(due, ElementsAre(std::pair(tenant, 51)));
  EXPECT_TRUE(ledger.TakeDue(2, start).empty());
  ledger.Answered(2, due, Unavailable("no answer"), start);
  EXPECT_TRUE(ledger.IsBehind(2));
  const absl::Time later = start + PurgeLedger::kRetryDelay;
  ledger.Answered(2, ledger.TakeDue(2, later), FailedPrecondition("a read-only disk"), start);
  EXPECT_FALSE(ledger.IsBehind(2));
  EXPECT_EQ(ledger.TakeDue(2, later), due);
}

TEST_F(FleetTest, NewConversationsDivideAmongFingerprintsByTheirSlots) {
  Join("m", "large", 30);
  Join("m", "small", 10);
  int on_large = 0;
  for (int i = 0; i < 2000; ++i) on_large += FingerprintOf(std::to_string(i)) == "large";
  EXPECT_NEAR(on_large, 1500, 75);
}

TEST_F(FleetTest, AConversationKeepsItsFingerprintWhileOneSuchWorkerLives) {
  const WorkerId home = Join("m", "old");
  const WorkerId sibling = Join("m", "old");
  Join("m", "new", 1'000'000);
  ASSERT_EQ(FingerprintOf("x"), "new");
  Record(home, "x");
  EXPECT_EQ(FingerprintOf("x"), "old");
  fleet_.Leave(home);
  EXPECT_EQ(FingerprintOf("x"), "old");
  EXPECT_FALSE(fleet_.FindConversation("a", "x"));
  fleet_.Leave(sibling);
  EXPECT_EQ(FingerprintOf("x"), "new");
}

TEST_F(FleetTest, RecordsAndHintsPickAWorkerAndLostOnesAreAvoided) {
  const std::vector<WorkerId> ids = {Join("m", "f"), Join("m", "f"), Join("m", "f")};
  Record(ids[2], "x");
  EXPECT_EQ(WorkerFor({.conversation_id = "x"}), ids[2]);
  EXPECT_EQ(WorkerFor({.conversation_id = "x", .avoid = {ids[0], ids[2]}}), ids[1]);
  EXPECT_EQ(WorkerFor({.avoid = ids}), 0);

  std::set<WorkerId> hinted;
  for (int hint = 0; hint < 20; ++hint) {
    const WorkerId first = WorkerFor({.routing_hint = std::to_string(hint)});
    EXPECT_EQ(WorkerFor({.routing_hint = std::to_string(hint)}), first);
    hinted.insert(first);
  }
  EXPECT_EQ(hinted.size(), 3);
}

TEST_F(FleetTest, AFreshSnapshotOrAnEventOfItsOwnWorkerDropsARecord) {
  const WorkerId first = Join("m", "f");
  const WorkerId second = Join("m", "f");
  Record(first, "x");
  Record(first, "y");
  v1::WatchResponse message;
  message.set_sequence(1);
  v1::ConversationRecord& forgotten = *message.add_events()->mutable_forgotten();
  forgotten.set_tenant("a");
  forgotten.set_conversation_id("x");

  fleet_.Apply(second, message);
  EXPECT_TRUE(fleet_.FindConversation("a", "x"));
  fleet_.Apply(first, message);
  EXPECT_FALSE(fleet_.FindConversation("a", "x"));
  EXPECT_TRUE(fleet_.FindConversation("a", "y"));
  fleet_.Apply(first, {});
  EXPECT_FALSE(fleet_.FindConversation("a", "y"));
}

TEST_F(FleetTest, DiscoveryFollowsANameAndOutlastsAFailedLookUp) {
  StatusOr<std::vector<std::string>> answer = std::vector<std::string>{"127.0.0.1", "127.0.0.2"};
  FairExecutor executor(1);
  ModelCatalog catalog(executor, {});
  ASSERT_OK_AND_ASSIGN(const auto listener, RpcServer::Start({}, {}));
  ASSERT_OK_AND_ASSIGN(const auto second,
                       RpcServer::Start({.host = "127.0.0.2", .port = listener->port()}, {}));
  ASSERT_OK_AND_ASSIGN(const auto third,
                       RpcServer::Start({.host = "127.0.0.3", .port = listener->port()}, {}));
  const auto at = [&](const char* host) { return fmt::format("{}:{}", host, listener->port()); };
  const DiscoveryOptions options = {.addresses = {at("dns:///workers.test")}};
  Discovery discovery(
      options, [&](const std::string&) { return answer; }, fleet_, catalog, [](const auto&) {});
  const auto addresses = [&] {
    discovery.Refresh();
    std::vector<std::string> found;
    for (const auto& link : discovery.links()) found.push_back(link->address());
    return found;
  };

  ASSERT_OK(discovery.Start());
  EXPECT_THAT(addresses(), ElementsAre(at("127.0.0.1"), at("127.0.0.2")));
  answer = Unavailable("the name server is down");
  EXPECT_THAT(addresses(), ElementsAre(at("127.0.0.1"), at("127.0.0.2")));
  answer = std::vector<std::string>{"127.0.0.2", "127.0.0.3"};
  EXPECT_THAT(addresses(), ElementsAre(at("127.0.0.2"), at("127.0.0.3")));
  discovery.Close();
}

}  // namespace
}  // namespace reprise
