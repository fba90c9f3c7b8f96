reprise_library(reprise_ranks
  SOURCES group.cc link.cc link_communicator.cc lobby.cc local_peer.cc parallel_model.cc
          processes.cc rank.cc remote_pages.cc socket.cc tls_session.cc trust.cc
  DEPS reprise_endpoint reprise_model OpenSSL::SSL)
