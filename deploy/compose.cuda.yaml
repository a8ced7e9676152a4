# Moves the encoder to a GPU. It needs the NVIDIA Container Toolkit.
#   docker compose -f deploy/compose.yaml -f deploy/compose.cuda.yaml up --build --wait
services:
  lookalike:
    build:
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
