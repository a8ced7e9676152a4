# One server, reachable from this machine only.
#   export LOOKALIKE_API_KEY=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build --wait
name: lookalike

services:
  lookalike:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: cpu
    environment:
      LOOKALIKE_API_KEY: ${LOOKALIKE_API_KEY:?set it to a secret of 16 characters or more}
      LOOKALIKE_READ_KEY:
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8080:8080
    volumes:
      - data:/var/lib/lookalike
    tmpfs: [/tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, lookalike, collection, list, --server, "http://127.0.0.1:50051"]
      interval: 30s
      start_period: 5m
    # Calls get 20 s to finish, and the log is sealed after that.
    stop_grace_period: 60s
    restart: unless-stopped

volumes:
  data:
