version: v2
lint:
  use:
    - STANDARD
    - COMMENT_MESSAGE
    - COMMENT_RPC
    - COMMENT_SERVICE
  except:
    # The services are named Inference, Admin and Worker.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
