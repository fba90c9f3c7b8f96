reprise_library(reprise_tiers
  SOURCES chunk_folder.cc copy_lane.cc disk_tier.cc host_tier.cc lower_tiers.cc page_mover.cc
          record_codec.cc
  DEPS reprise_kernel_contract reprise_kv PkgConfig::xxhash)
