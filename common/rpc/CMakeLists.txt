reprise_library(reprise_channel
  SOURCES channel.cc library_logs.cc signals.cc
  DEPS reprise_endpoint reprise_grpc)

reprise_library(reprise_rpc
  SOURCES handover.cc server.cc
  DEPS reprise_channel reprise_net gRPC::grpc++_reflection)
