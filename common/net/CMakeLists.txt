# Apart from the servers, so that options and policies can use it.
reprise_library(reprise_endpoint SOURCES endpoint.cc DEPS reprise_base)

set(boost tcp_server.cc http/request_parser.cc)
reprise_library(reprise_net
  SOURCES ${boost} connection_table.cc descriptors.cc listener.cc status_socket.cc
          http/connection.cc http/rebinding.cc http/server.cc http/status_page.cc
  DEPS reprise_endpoint Boost::headers OpenSSL::SSL)
set_target_properties(reprise_net PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${boost} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
