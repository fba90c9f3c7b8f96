reprise_library(reprise_tiers
  SOURCES adoption.cc chunk_folder.cc chunk_kind.cc copy_lane.cc disk_tier.cc host_tier.cc
          lower_tiers.cc page_mover.cc peer_exchange.cc purge_file.cc record_file.cc record_store.cc
          store_file.cc
  DEPS reprise_kernel_contract reprise_kv PkgConfig::xxhash)
set_target_properties(reprise_tiers PROPERTIES UNITY_BUILD ON)
