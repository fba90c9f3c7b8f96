// How declared components become a page, on a device and in its image.
#include "kernels/reference/reference_backend.h"
#include "tests/support/status_matchers.h"
#include "worker/cache/layout/device_cache.h"

namespace reprise {
namespace {

using ::testing::_;
using ::testing::ElementsAre;
using ::testing::FieldsAre;

// Two layers of the first kind around one of the second, and then a drafter's.
CacheLayout MixedLayout() {
  const CacheComponent heads{.name = "heads", .parts = 4, .part_bytes = 8, .held = {1, 3}};
  const CacheComponent window{
      .name = "heads", .kind = WindowRows{32}, .parts = 4, .part_bytes = 8, .held = {1, 3}};
  const CacheComponent elsewhere{.name = "keys", .part_bytes = 6};
  const CacheComponent state{
      .name = "state", .kind = BoundaryState{2}, .part_bytes = 10, .held = {0, 1}};
  CacheLayout layout;
  layout.AddLayer(CacheSection::kModel, std::array{heads, elsewhere});
  layout.AddLayer(CacheSection::kModel, std::array{window});
  layout.AddLayer(CacheSection::kModel, std::array{heads});
  layout.AddLayer(CacheSection::kDrafter, std::array{heads, state});
  return layout;
}

TEST(CacheLayoutTest, AnImageHasEqualComponentsTogetherAndTheDraftersLast) {
  const CacheLayout layout = MixedLayout();
  EXPECT_EQ(layout.PageBytes(16), 16 * 4 + 4 * 16 * 2 * 8 + 2 * 10);
  EXPECT_EQ(layout.WidestRow(), (4 * 8 + 6) / 2);

  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSERT_OK_AND_ASSIGN(const DeviceCache cache, DeviceCache::Allocate(*backend, layout, 16, 3));
  const auto region = [](int row_bytes, int rows, int offset, int stride, bool drafter) {
    return FieldsAre(_, _, row_bytes, rows, 0, _, offset, stride, drafter, false, 0);
  };
  // What this rank does not hold keeps its place in the image.
  EXPECT_THAT(cache.Regions(),
              ElementsAre(region(64, 1, 0, 64, false), region(256, 2, 64 + 128, 512, false),
                          region(256, 1, 64 + 1024 + 96 + 128, 512, false),
                          region(256, 1, 64 + 1024 + 96 + 512 + 128, 512, true),
                          region(10, 1, 64 + 1024 + 96 + 1024, 10, true)));
  // The state that is stored is that of the page's last position.
  EXPECT_EQ(cache.Regions().back().first_page, reinterpret_cast<std::byte*>(cache.Of(3)[1]) + 30);
}

// Every `period`th layer has no window, and takes `full_bytes` for a token.
CacheLayout WindowedLayout(int layers, int period, int full_bytes = 64) {
  CacheLayout layout;
  for (int layer = 1; layer <= layers; ++layer) {
    CacheComponent heads{.name = "heads", .part_bytes = full_bytes, .held = {0, 1}};
    if (layer % period != 0) {
      heads.kind = WindowRows{100};
      heads.part_bytes = 64;
    }
    layout.AddLayer(CacheSection::kModel, std::array{heads});
  }
  layout.Divide();
  return layout;
}

// The stored format depends on this, and on the next two.
TEST(CacheLayoutTest, WindowedLayersFillTablesAsWideAsTheFirst) {
  const CacheLayout gemma = WindowedLayout(62, 6);
  EXPECT_EQ(gemma.windows(), (WindowTables{.tables = 6, .window = 100}));
  EXPECT_EQ(gemma.PageBytes(16), 16 * (4 + 10 * 64));
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSERT_OK_AND_ASSIGN(const DeviceCache cache, DeviceCache::Allocate(*backend, gemma, 16, 3));
  for (const auto [layer, index, table] :
       {std::array{5, 0, 0}, {59, 9, 0}, {0, 0, 1}, {6, 5, 1}, {61, 1, 6}}) {
    EXPECT_EQ(cache.Of(layer).table, table);
    EXPECT_EQ(cache.Of(layer)[0] - cache.Of(5)[0], index * 16 * 32);
    EXPECT_EQ(cache.Of(layer).page_stride, 10 * 16 * 64);
  }

  const CacheLayout mistral = WindowedLayout(32, 99);
  EXPECT_EQ(mistral.windows().tables, 15);
  EXPECT_EQ(mistral.TableOf(1), 0);
  EXPECT_EQ(WindowedLayout(32, 1).windows(), WindowTables{});
}

TEST(CacheLayoutTest, LayersOfUnlikeSizesShareTablesByTheirBytes) {
  // As in the two sizes of Gemma 4. The smaller leaves room in its first table, so that three
  // windowed layers fit each of the others.
  const CacheLayout larger = WindowedLayout(60, 6, 32);
  EXPECT_EQ(larger.windows().tables, 10);
  EXPECT_EQ(larger.PageBytes(32), 32 * (4 + 10 * 32));
  const CacheLayout smaller = WindowedLayout(30, 6, 32);
  EXPECT_EQ(smaller.windows().tables, 9);
  EXPECT_EQ(smaller.PageBytes(32), 32 * (4 + 3 * 64));
  EXPECT_EQ(smaller.TableOf(0), 1);
}

TEST(CacheLayoutTest, EachPageOfAStateHoldsAPieceOfEveryPart) {
  const auto recurrent = [](std::string_view name, auto kind, int bytes) {
    return CacheComponent{
        .name = name, .kind = kind, .parts = 4, .part_bytes = bytes, .held = {2, 4}};
  };
  const std::array linear = {recurrent("matrix", RecurrentState{}, 20'000),
                             recurrent("tail", RecurrentState{}, 100),
                             recurrent("recent", RecentRows{}, 9000)};
  const CacheComponent heads{.name = "heads", .parts = 2, .part_bytes = 2304, .held = {1, 2}};
  CacheLayout layout;
  layout.AddLayer(CacheSection::kModel, linear);
  layout.AddLayer(CacheSection::kModel, std::array{heads});
  layout.AddLayer(CacheSection::kModel, linear);
  layout.AddLayer(CacheSection::kDrafter, std::array{heads});
  layout.Divide();
  EXPECT_EQ(layout.states().PieceBytes(16), 16384);
  EXPECT_EQ(layout.states().Tables(16), (StateTables{.tables = 3, .recent_pages = 2}));
  EXPECT_EQ(layout.states().Tables(64), (StateTables{.tables = 1, .recent_pages = 1}));

  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSERT_OK_AND_ASSIGN(const DeviceCache cache, DeviceCache::Allocate(*backend, layout, 16, 3));
  EXPECT_THAT(cache.Of(2).state_offsets, ElementsAre(20'000, 40'100, 9000));
  constexpr int kBlock = 16 * 2304;
  const auto region = [](int table, int row_bytes, int rows, int offset, int stride) {
    return FieldsAre(_, _, row_bytes, rows, table, _, offset, stride, _, false, _);
  };
  EXPECT_THAT(cache.Regions(),
              ElementsAre(region(0, 64, 1, 0, 64), region(0, kBlock, 1, 64 + kBlock, 2 * kBlock),
                          region(1, 16384, 2, 2 * 16384, 16384),
                          region(2, 16384, 2, 2 * 16384, 16384), region(3, 7432, 2, 2 * 7432, 7432),
                          region(0, kBlock, 1, 64 + 3 * kBlock, 2 * kBlock)));
}

TEST(CacheLayoutTest, RowsAreReadInTheWholeModelsOrderWithZerosForTheRest) {
  const CacheLayout layout = MixedLayout();
  const std::unique_ptr<Backend> backend = MakeReferenceBackend();
  ASSERT_OK_AND_ASSIGN(DeviceCache cache, DeviceCache::Allocate(*backend, layout, 16, 3));
  // Page 1 of layer 2, its second held part, slot 5, element 3.
  cache.Of(2)[0][1 * 128 + 1 * 64 + 5 * 4 + 3] = {7};
  std::vector<Bf16> expected(16 * 19);
  EXPECT_EQ(*cache.ReadRows(0, 1), expected);
  expected[5 * 19 + 2 * 4 + 3] = {7};
  EXPECT_EQ(*cache.ReadRows(2, 1), expected);
}

}  // namespace
}  // namespace reprise
