reprise_library(reprise_cache_layout
  SOURCES block_order.cc cache_layout.cc device_cache.cc
  DEPS reprise_cache reprise_kernel_contract)
set_target_properties(reprise_cache_layout PROPERTIES UNITY_BUILD ON)
