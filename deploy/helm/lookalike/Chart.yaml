apiVersion: v2
name: lookalike
description: Image search over gRPC, with learned binary codes and exact Hamming ranking
type: application
version: 0.1.0
appVersion: 0.1.0
# gRPC probes are stable from this release on.
kubeVersion: ">=1.27.0-0"
