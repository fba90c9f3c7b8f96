# What needs no gRPC is apart, so that options and policies can use it.
reprise_library(reprise_endpoint SOURCES endpoint.cc signals.cc DEPS reprise_base)

reprise_library(reprise_channel SOURCES channel.cc library_logs.cc DEPS reprise_endpoint reprise_grpc)

reprise_library(reprise_rpc
  SOURCES handover.cc server.cc
  DEPS reprise_channel reprise_net gRPC::grpc++_reflection)
