reprise_library(reprise_ranks
  SOURCES group.cc link.cc link_communicator.cc parallel_model.cc processes.cc rank.cc
          remote_pages.cc socket.cc
  DEPS reprise_endpoint reprise_model)
