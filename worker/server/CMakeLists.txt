reprise_library(reprise_worker_server
  SOURCES adapter_shelf.cc
          cache_feed.cc chunk_stream.cc dispatcher.cc metrics.cc peer_client.cc wire.cc
          worker_server.cc
  DEPS reprise_adapters
       reprise_checkpoint reprise_engine reprise_rpc reprise_worker_options PkgConfig::prometheus)
# gRPC's headers take longer to compile than these sources do.
set_target_properties(reprise_worker_server PROPERTIES UNITY_BUILD ON)
