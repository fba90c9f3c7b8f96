// Holds a conversation with a Reprise service, one turn for each message:
//
//   chat 127.0.0.1:50051 "Hello" "Tell me more"
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "reprise/v1/inference.grpc.pb.h"

namespace {

namespace v1 = reprise::v1;

void AddMessage(v1::GenerateRequest& request, const std::string& role, const std::string& content) {
  v1::Message* message = request.mutable_chat()->add_messages();
  message->set_role(role);
  message->set_content(content);
}

// Streams the reply to standard output, and adds it to the request's history.
grpc::Status TakeTurn(v1::Inference::Stub& stub, v1::GenerateRequest& request) {
  grpc::ClientContext context;
  if (const char* key = std::getenv("REPRISE_API_KEY")) {
    context.AddMetadata("authorization", std::string("Bearer ") + key);
  }
  const auto stream = stub.Generate(&context, request);
  std::string reply;
  for (v1::GenerateResponse response; stream->Read(&response);) {
    reply += response.delta().text();
    std::cout << response.delta().text() << std::flush;
    if (response.has_finish()) {
      std::cout << "\n[" << response.finish().cached_tokens() << " tokens cached, digest "
                << response.finish().digest() << "]\n";
    }
  }
  AddMessage(request, "assistant", reply);
  return stream->Finish();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: chat ADDRESS MESSAGE...\n";
    return 1;
  }
  v1::Inference::Stub stub(grpc::CreateChannel(argv[1], grpc::InsecureChannelCredentials()));
  v1::GenerateRequest request;
  request.set_max_tokens(64);
  request.mutable_sampling()->set_seed(1);
  for (int i = 2; i < argc; ++i) {
    // Every request carries the whole history. The service finds what it has cached.
    AddMessage(request, "user", argv[i]);
    if (const grpc::Status status = TakeTurn(stub, request); !status.ok()) {
      std::cerr << "error: " << status.error_message() << '\n';
      return 1;
    }
  }
}
