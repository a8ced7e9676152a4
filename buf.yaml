version: v2
modules:
  - path: proto
    # Upstream's file, kept as it is published.
    excludes: [proto/onnx]
lint:
  use: [STANDARD]
  # Google's AIPs lead where they differ: services have plain names, and Get and Create return
  # the resource itself.
  except: [SERVICE_SUFFIX, RPC_REQUEST_RESPONSE_UNIQUE, RPC_RESPONSE_STANDARD_NAME]
